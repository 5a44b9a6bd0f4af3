"""Admin pages for users, tokens, the audit log, retention and the site's status."""
