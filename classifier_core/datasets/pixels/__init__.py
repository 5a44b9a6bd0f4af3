"""Lossless storage of decoded images, addressed by digest."""
