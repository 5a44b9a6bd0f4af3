"""Swin-LBP and PFP-LHCINCA, two presets of one pipeline. Start at ``pipeline.py``."""
