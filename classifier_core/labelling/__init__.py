"""Active learning: which images to label next, and what their labels probably are."""
