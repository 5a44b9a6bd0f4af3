"""Domain adaptation: a run that starts from a stored model, and a few labels of a new site."""
