"""Notifications on the site and by email. Their text never holds patient data."""
