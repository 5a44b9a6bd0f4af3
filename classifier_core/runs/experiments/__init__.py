"""Experiments: variants of a run, each validated with several seeds on the same folds."""
