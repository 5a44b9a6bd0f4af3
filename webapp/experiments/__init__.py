"""Experiments: variants of a run, repeated over seeds on one dataset."""
