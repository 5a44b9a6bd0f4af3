"""Labelling a dataset on the site, with suggestions from its features."""
