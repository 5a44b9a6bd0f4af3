"""The pages under Manage."""
