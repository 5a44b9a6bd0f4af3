"""Feature extraction: pure functions from an image to vectors, which never use labels."""
