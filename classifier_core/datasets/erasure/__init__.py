"""Permanent erasure of margins and patients."""
