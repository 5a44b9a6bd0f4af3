"""Submit, classify, review and delete cases."""
