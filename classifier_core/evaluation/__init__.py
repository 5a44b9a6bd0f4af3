"""Folds, metrics and confidence intervals, computed from arrays of labels and scores."""
