"""Adapt a model version to another lab's images. An adaptation is a run, so it has no table."""
