"""The method of an adapted model: a correction of another model, from a few local labels."""
