"""Subsample rows for algorithms whose cost is superlinear in the number of rows."""

import numpy as np

from classifier_core.arrays import Array


def sample_stratified(labels: Array, size: int, seed: int) -> Array:
    """Return at most ``size`` sorted row indices, with every class present in proportion."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    quantiles = _rank_within_class(labels, seed) / counts[classes]
    return np.sort(np.argsort(quantiles, kind="stable")[:size])


def sample_weighted(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Return at most ``size`` indices, drawn by weight without replacement, in order of drawing."""
    return np.argsort(rng.exponential(size=len(weights)) / weights)[:size]


def _rank_within_class(labels: Array, seed: int) -> Array:
    """Return each row's rank in a random permutation of its class."""
    ranks = np.empty(len(labels))
    rng = np.random.default_rng(seed)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        ranks[rows] = rng.permutation(len(rows))
    return ranks
