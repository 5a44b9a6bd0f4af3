"""The functions behind the labelling page and its API endpoints."""
