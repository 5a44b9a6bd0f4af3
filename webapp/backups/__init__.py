"""Backup and restore, and the database checks that precede start-up."""
