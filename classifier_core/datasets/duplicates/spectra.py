"""Fingerprints from an image's low-frequency Fourier magnitudes, independent of its size.

A shift changes only the phases, so the magnitudes find candidate duplicates quickly.
phase_correlation.py then confirms them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from PIL import Image

from classifier_core.arrays import Array
from classifier_core.images.picture import Picture, apply_orientation, split_row_strips
from classifier_core.images.reduction import get_original_shape

#: The Euclidean norm of a non-zero fingerprint, chosen so that its values fit int8.
FINGERPRINT_NORM = 360
SKETCH_SIDE, THUMBNAIL_SIDE = 16, 128
#: The window that suppresses the edges, where a shift adds and removes pixels: the width of its
#: ramp, and its end's distance from the centre, as fractions of the side length.
TAPER_WIDTH, TAPER_EDGE = 0.3, 0.47

_MAX_CYCLES = 8
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MIN_SIDE = 8


@dataclass(frozen=True)
class Thumbnail:
    """A downsampled greyscale image with values from 0 to 1, and the original's size."""

    #: float32, contiguous.
    grey: Array
    width: int
    height: int

    @classmethod
    def from_image(cls, image: Picture, max_side: int = THUMBNAIL_SIDE) -> "Thumbnail":
        """Convert to greyscale, and downsample each side to at most ``max_side`` pixels."""
        height, width = get_original_shape(image.pixels)
        image = image.reduced.to_composite()
        size = min(image.width, max_side), min(image.height, max_side)
        grey = image.pixels
        if size != (image.width, image.height):
            parts = (grey[rows] for rows in split_row_strips(image.width, image.height))
            resized = Image.fromarray(np.vstack([_compute_native_luma(part) for part in parts]))
            factors = max(1, image.width // size[0] // 2), max(1, image.height // size[1] // 2)
            resized = (resized if factors == (1, 1) else resized.reduce(factors)).convert("F")
            grey = np.asarray(resized.resize(size, Image.Resampling.BILINEAR))
        normalized = (_compute_luma(grey) - image.low) / (image.high - image.low)
        return cls(np.ascontiguousarray(normalized), width, height)

    def apply_orientation(self, orientation: int) -> "Thumbnail":
        """Mirror or rotate by the EXIF ``orientation``, from 1 to 8."""
        size = (self.height, self.width) if orientation > 4 else (self.width, self.height)
        return Thumbnail(np.ascontiguousarray(apply_orientation(self.grey, orientation)), *size)


def compute_sketches(thumbnails: Sequence[Thumbnail]) -> Array:
    """Return each thumbnail's mean brightness on a grid, as float16 of shape (n, 16, 16)."""
    greys = (thumbnail.grey for thumbnail in thumbnails)
    means = [
        _build_averaging_matrix(grey.shape[0]) @ grey @ _build_averaging_matrix(grey.shape[1]).T
        for grey in greys
    ]
    return np.clip(means, -1e4, 1e4).astype(np.float16)


def compute_fingerprints(thumbnails: Sequence[Thumbnail]) -> Array:
    """Return Fourier magnitudes relative to their ring's mean: int8, (n, n_frequencies).

    Phase, brightness, colour and size are discarded. A constant or tiny image gets zeros.
    """
    cycles_y, cycles_x, rings = list_frequencies(_MAX_CYCLES, _MAX_CYCLES).T
    spectra = np.array([_compute_spectrum(thumbnail.grey) for thumbnail in thumbnails])
    magnitudes = np.abs(spectra[:, cycles_y, cycles_x + _MAX_CYCLES])
    is_tiny = [min(thumbnail.grey.shape) < _MIN_SIDE for thumbnail in thumbnails]
    is_featureless = (magnitudes.max(axis=1) < 1e-4) | is_tiny
    magnitudes = magnitudes**0.75 + 1e-9
    same_ring = rings[:, None] == rings
    excess = magnitudes / (magnitudes @ (same_ring / same_ring.sum(axis=0))) - 1
    excess *= FINGERPRINT_NORM / (np.linalg.norm(excess, axis=1, keepdims=True) + 1e-9)
    excess[is_featureless] = 0
    return np.rint(np.clip(excess, -127, 127)).astype(np.int8)


def reorient_fingerprints(fingerprints: Array, orientation: int) -> Array:
    """Permute ``fingerprints`` to those of the images after ``Thumbnail.apply_orientation``."""
    rows, columns, _ = list_frequencies(_MAX_CYCLES, _MAX_CYCLES).T + _MAX_CYCLES
    indices = np.zeros((2 * _MAX_CYCLES + 1,) * 2, int)
    # The magnitude spectrum of a real image is symmetric about the origin.
    indices[rows, columns] = indices[::-1, ::-1][rows, columns] = np.arange(len(rows))
    return fingerprints[:, apply_orientation(indices, orientation)[rows, columns]]


@lru_cache(maxsize=1024)
def list_frequencies(max_cycles_y: int, max_cycles_x: int) -> Array:
    """Return a row (cycles_y, cycles_x, rounded radius) for each frequency in the band.

    The band is a half ellipse, without radii under 2, which mostly encode illumination.
    """
    y, x = np.mgrid[: max_cycles_y + 1, -max_cycles_x : max_cycles_x + 1]
    cycles = np.hypot(y, x)
    inside = (
        (cycles >= 2) & (np.hypot(y / max_cycles_y, x / max_cycles_x) <= 1.03) & ((y > 0) | (x > 0))
    )
    return np.column_stack([y[inside], x[inside], np.rint(cycles[inside]).astype(int)])


def _compute_native_luma(pixels: Array) -> Array:
    """Return the luma, as uint8 for uint8 pixels, which are much faster to downsample."""
    if pixels.dtype == np.uint8 and pixels.ndim == 3:
        return np.asarray(Image.fromarray(pixels).convert("L"))
    return pixels if pixels.dtype == np.uint8 else _compute_luma(pixels)


def _compute_luma(pixels: Array) -> Array:
    values = pixels.astype(np.float32, copy=False)
    return values @ _LUMA if values.ndim == 3 else values


def _compute_spectrum(grey: Array) -> Array:
    """Return the Fourier coefficients for 0 to 8 cycles in y and -8 to 8 in x."""
    (rows, row_taper), (cols, col_taper) = map(_build_fourier_basis, grey.shape)
    return rows[_MAX_CYCLES:] @ (grey - row_taper @ grey @ col_taper) @ cols.T


@cache
def _build_fourier_basis(length: int) -> tuple[Array, Array]:
    positions = (np.arange(length) + 0.5) / length - 0.5
    taper = np.sin(np.clip((TAPER_EDGE - np.abs(positions)) / TAPER_WIDTH, 0, 1) * np.pi / 2) ** 2
    cycles = np.arange(-_MAX_CYCLES, _MAX_CYCLES + 1)
    basis = taper * np.exp(-2j * np.pi * np.outer(cycles, positions))
    return basis.astype(np.complex64), (taper / taper.sum()).astype(np.float32)


@cache
def _build_averaging_matrix(length: int) -> Array:
    """Return each pixel's weight in each sketch cell, of shape (SKETCH_SIDE, length)."""
    overlaps = np.repeat(np.eye(length, dtype=np.float32), SKETCH_SIDE, axis=0)
    return overlaps.reshape(SKETCH_SIDE, length, length).mean(axis=1)
