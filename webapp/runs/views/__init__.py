"""The pages of runs, comparisons and external validations."""
