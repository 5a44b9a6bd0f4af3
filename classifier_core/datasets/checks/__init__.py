"""The dataset audit: leaks, confounders and unmatched rows."""
