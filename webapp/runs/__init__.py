"""Training runs, their results, comparisons, and external validations."""
