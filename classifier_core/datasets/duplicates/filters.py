"""Separable filters for small views, as matrix products, which are fast over whole batches."""

from functools import cache, lru_cache

import numpy as np

from classifier_core.arrays import Array


def blur_views(views: Array, sigma: float) -> Array:
    """Apply a Gaussian filter to the last two axes of float32 ``views``."""
    rows, cols = (_build_gaussian_matrix(length, sigma) for length in views.shape[-2:])
    return rows @ views @ np.ascontiguousarray(cols.T)


def filter_band(views: Array, fine_sigma: float, coarse_sigma: float) -> Array:
    """Return the difference of two Gaussian filters of square ``views``.

    The views are extended by odd reflection, so a linear gradient gives zero at the border too.
    """
    fine, coarse = (_build_odd_matrix(views.shape[-1], each) for each in (fine_sigma, coarse_sigma))
    return fine @ views @ fine.T.copy() - coarse @ views @ coarse.T.copy()


def resize_view(view: Array, side: int) -> Array:
    """Resize a 2-D array to ``side`` x ``side`` with an antialiased linear filter."""
    rows, cols = (_build_resize_matrix(length, side) for length in view.shape)
    return rows @ view @ cols.T


@cache
def _build_gaussian_matrix(length: int, sigma: float) -> Array:
    distances = np.abs(np.arange(length) - np.arange(length)[:, None]) / sigma
    # The tails are cut because denormal numbers slow every product.
    return _normalize_rows(np.where(distances < 3.5, np.exp(-(distances**2) / 2), 0))


@cache
def _build_odd_matrix(length: int, sigma: float) -> Array:
    radius = int(4 * sigma)
    padding = np.pad(np.eye(length), [(radius, radius), (0, 0)], "reflect", reflect_type="odd")
    gaussian = _build_gaussian_matrix(len(padding), sigma)[radius:-radius]
    return (gaussian @ padding).astype(np.float32)


@lru_cache(maxsize=512)
def _build_resize_matrix(length: int, side: int) -> Array:
    centres = (np.arange(side)[:, None] + 0.5) * length / side
    distances = np.abs(np.arange(length) + 0.5 - centres) / max(1, length / side)
    return _normalize_rows(np.maximum(1 - distances, 0))


def _normalize_rows(weights: Array) -> Array:
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
