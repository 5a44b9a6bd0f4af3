"""Score a stored model on another dataset."""
