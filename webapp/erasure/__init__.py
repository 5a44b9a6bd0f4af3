"""Permanent erasure of margins and patients from a dataset and its derived data."""
