"""The feature blocks of the Fusion method."""
