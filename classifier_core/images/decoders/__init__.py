"""Decoders for the formats that need more than Pillow."""
