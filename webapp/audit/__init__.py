"""The append-only audit log. It imports no other app."""
