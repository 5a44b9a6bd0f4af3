"""Compare a new model version with the one in use, before it is approved."""
