"""The map of a dataset: its layout, what separates its images, and its probable label errors."""
