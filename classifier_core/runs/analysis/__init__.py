"""Analyses of held-out predictions, shared by runs and external validations."""
