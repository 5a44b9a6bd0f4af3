"""Inference of each image's label, group and split."""
