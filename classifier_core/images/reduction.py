"""Downscaled copies of large images, from which features are extracted.

A copy depends on the pixel values alone, and stored models depend on it exactly.
"""

from typing import Any

import numpy as np

from classifier_core.arrays import Array

#: The shorter side of a copy is at least this, twice the largest view that Fusion takes.
MIN_REDUCED_SIDE = 448


class ReducedPixels(np.ndarray[Any, Any]):
    """A downscaled image that records the size of its original, as do its copies."""

    original_shape: tuple[int, int]

    def __array_finalize__(self, source: Any) -> None:
        self.original_shape = getattr(source, "original_shape", (0, 0))


def mark_reduced(pixels: Array, original_shape: tuple[int, int]) -> Array:
    """Return a view of ``pixels`` for which ``get_original_shape`` gives ``original_shape``."""
    reduced = pixels.view(ReducedPixels)
    reduced.original_shape = original_shape
    return reduced


def get_original_shape(pixels: Array) -> tuple[int, int]:
    """Return the (rows, cols) of ``pixels`` before any call of ``reduce_pixels``."""
    if isinstance(pixels, ReducedPixels):
        return pixels.original_shape
    return pixels.shape[0], pixels.shape[1]


def compute_reduction_factor(pixels: Array) -> int:
    return max(1, min(pixels.shape[:2]) // MIN_REDUCED_SIDE)


def reduce_pixels(pixels: Array) -> Array:
    """Average square blocks of pixels, down to a shorter side under ``2 * MIN_REDUCED_SIDE``.

    The dtype is kept, and incomplete blocks at the right and bottom are dropped. A smaller image is
    returned as it is, so the function is idempotent.
    """
    factor = compute_reduction_factor(pixels)
    if factor == 1:
        return pixels
    rows, cols = pixels.shape[0] // factor, pixels.shape[1] // factor
    channel_count = pixels[0, 0].size
    bands = pixels[: rows * factor, : cols * factor].reshape(rows, factor, -1)
    # Sums of integers are exact in these types, and so equal on every processor.
    band_type, sum_type = (np.uint16, np.float32) if pixels.dtype == np.uint8 else (float, float)
    band_sums = bands.sum(axis=1, dtype=band_type).astype(sum_type, copy=False)
    # A matrix product is three times faster than a sum along a short, strided axis.
    summation = np.tile(np.eye(channel_count, dtype=sum_type), (factor, 1))
    means = band_sums.reshape(-1, factor * channel_count) @ summation
    means /= factor**2
    if pixels.dtype.kind == "u":
        np.rint(means, out=means)
    reduced = means.astype(pixels.dtype).reshape(rows, cols, *pixels.shape[2:])
    return mark_reduced(reduced, get_original_shape(pixels))
