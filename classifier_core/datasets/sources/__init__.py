"""Directories and archives, read one file at a time."""
