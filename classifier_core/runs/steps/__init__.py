"""The steps of a run, one module for each. ``stages.py`` orders them."""
