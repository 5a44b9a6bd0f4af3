"""The Fusion method. Start at ``method.py``."""
