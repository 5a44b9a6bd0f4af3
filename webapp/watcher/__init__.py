"""``patchlens watch``: a client of the API that needs neither Django nor a data directory."""
