"""The pages of cases and batches."""
