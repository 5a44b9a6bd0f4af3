"""The MSCS method. Start at ``method.py``."""
