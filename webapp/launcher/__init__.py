"""The management commands that run, back up and restore an installation."""
