"""Subgroups, readers and baselines, chosen after a run or an external validation."""
