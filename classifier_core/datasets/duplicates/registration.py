"""Align two images with an affine transform, and measure how much of their content they share.

A transform has the shape (2, 3), and maps (x, y, 1) in the first image to the second. Both images
span -0.5 to 0.5.
"""

from functools import cache

import numpy as np
from PIL import Image

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.filters import blur_views, filter_band, resize_view
from classifier_core.datasets.duplicates.spectra import Thumbnail
from classifier_core.datasets.duplicates.texture import compute_cosine, has_two_levels

_ALIGNMENT_SIDE = 56
#: Within this many pixels of a border the filters are one-sided, which biases the alignment.
_FILTER_MARGIN = 4
_MAX_ITERATIONS, _MIN_STEP = 10, 0.002
#: Under the final correlation, alignment is abandoned after a step that gains less than this.
_MIN_START_CORRELATION, _MIN_FINAL_CORRELATION, _MIN_STEP_GAIN = 0.25, 0.8, 0.045
_MIN_OVERLAP, _MAX_ESTIMATED_SHIFT = 0.4, 0.12
_MIN_SIDE, _MAX_SIDE = 24, 96
#: As a fraction of an image's value range. Weaker detail is rounding error.
_CONTRAST_FLOOR = 0.0005
#: A pixel under this fraction of its image's mean is black.
_BLACK_FRACTION = 0.1
_INTERIOR_FRACTION = 0.4
#: The fine detail of natural images has a kurtosis of 3 or more, and that of a grid under 2.
_MIN_KURTOSIS = 2.4
#: Edges that reach into the interior of two drawings of one pattern stay under this.
_MIN_TWO_LEVEL_INTERIOR_CORRELATION = 0.92


def estimate_shift(first: Thumbnail, second: Thumbnail) -> Array:
    """Return the translation at which the fine detail of two images correlates best."""
    reference, moving = np.fft.rfft2(_compute_alignment_views(first, second, ignore_black=False))
    correlation = np.fft.irfft2(moving * reference.conj())
    shifts = np.fft.fftfreq(_ALIGNMENT_SIDE)
    is_small = np.abs(shifts) <= _MAX_ESTIMATED_SHIFT
    peak = np.argmax(np.where(is_small[:, None] & is_small, correlation, -np.inf))
    y, x = shifts[list(divmod(peak, _ALIGNMENT_SIDE))]
    return np.array([[1, 0, x], [0, 1, y]])


def refine_transform(first: Thumbnail, second: Thumbnail, transform: Array) -> Array | None:
    """Improve ``transform`` by Gauss-Newton steps. Return None if the images do not align."""
    reference, moving = _compute_alignment_views(first, second, ignore_black=True)
    points = _list_points(_ALIGNMENT_SIDE)
    dy, dx = (each.ravel() * _ALIGNMENT_SIDE for each in np.gradient(reference))
    jacobian = np.vstack([dx * points, dy * points])
    source = Image.fromarray(moving)
    is_inner = _mask_overlap(np.eye(2, 3), _ALIGNMENT_SIDE, _FILTER_MARGIN)
    correlation = _MIN_START_CORRELATION - _MIN_STEP_GAIN
    for _ in range(_MAX_ITERATIONS):
        is_valid = is_inner & _mask_overlap(transform, _ALIGNMENT_SIDE, _FILTER_MARGIN)
        warped = _warp_view(source, transform, _ALIGNMENT_SIDE).ravel() * is_valid
        expected = reference.ravel() * is_valid
        previous, correlation = correlation, compute_cosine(warped, expected)
        if correlation < min(_MIN_FINAL_CORRELATION, previous + _MIN_STEP_GAIN):
            return None
        errors = warped - expected
        # Corners that a rotation filled must not pull the alignment.
        weighted = jacobian * (is_valid / (1 + 4 * errors * errors))
        step = np.linalg.solve(weighted @ jacobian.T + np.eye(6), weighted @ errors).reshape(2, 3)
        transform = transform - 1.3 * transform[:, :2] @ step
        if np.abs(step).max() < _MIN_STEP:
            break
    return transform if _mask_overlap(transform, _ALIGNMENT_SIDE).mean() >= _MIN_OVERLAP else None


class AlignedPair:
    """Two images on one grid, without the pixels that are black or saturated in either."""

    def __init__(self, first: Thumbnail, second: Thumbnail, transform: Array) -> None:
        self.side = side = max(min(*first.grey.shape, *second.grey.shape, _MAX_SIDE), _MIN_SIDE)
        moving = Image.fromarray(resize_view(second.grey, side))
        views = np.array([resize_view(first.grey, side), _warp_view(moving, transform, side)])
        is_valid = _mask_overlap(transform, side).reshape(side, side)
        for view in views:
            view -= view[is_valid].min()
            view /= view[is_valid].max() + 1e-9
        self._views = views
        self._is_valid = is_valid & ((views > 0.01) & (views < 0.99)).all(axis=0)
        self._detail = (
            self._blur_valid_pixels(0.6) - self._blur_valid_pixels(1.3)
        ) * self._is_valid
        self._energies = blur_views(self._detail**2, 2.5)
        # Masks, frames and text are edges, so the part with the least contrast holds none.
        energy = self._energies.prod(axis=0)
        valid_energies = np.sort(energy[self._is_valid])
        interior_energies = valid_energies[: int(_INTERIOR_FRACTION * len(valid_energies))]
        self._is_interior = self._is_valid & (energy <= interior_energies.max(initial=-1))

    def correlate_interior(self) -> float:
        """Return the correlation of fine detail away from edges."""
        return compute_cosine(*self._detail[:, self._is_interior])

    def correlate_phases(self) -> float:
        """Return the correlation of fine detail, with all regions and frequencies weighted alike.

        An outline or a periodic pattern occupies few of them, and so has little weight.
        """
        spectra = np.fft.rfft2(self._detail / (np.sqrt(self._energies) + _CONTRAST_FLOOR))
        products = (spectra[0] * spectra[1].conj())[_mask_band(self.side)]
        return float(np.mean(products.real / (np.abs(products) + 1e-9)))

    def is_plain_pattern(self) -> bool:
        """Return whether the first image is a regular or two-level pattern, such as stripes."""
        squares = self._detail[0, self._is_valid].astype(float) ** 2
        kurtosis = len(squares) * (squares @ squares) / (squares.sum() ** 2 + 1e-30)
        return bool(kurtosis < _MIN_KURTOSIS) or (
            has_two_levels(self._views[0, self._is_valid])
            and self.correlate_interior() < _MIN_TWO_LEVEL_INTERIOR_CORRELATION
        )

    def measure_shading_difference(self) -> float:
        """Return the smooth difference away from edges that neither exposure nor noise explains.

        It is a fraction of the value range, and at most 0 if there is none.
        """
        if self._is_interior.sum() < _MIN_SIDE:
            return 0.0
        first, second = self._blur_valid_pixels(2.5)[:, self._is_interior]
        first, second = first - first.mean(), second - second.mean()
        residual = second - first * (first @ second) / (first @ first + 1e-12)
        noise = np.subtract(*self._detail[:, self._is_interior])
        return float(residual.std() - noise.std())

    def _blur_valid_pixels(self, sigma: float) -> Array:
        weights = self._is_valid.astype(np.float32)
        blurred = blur_views(np.array([*(self._views * weights), weights]), sigma)
        return blurred[:2] / (blurred[2] + 1e-6)


@cache
def _mask_band(side: int) -> Array:
    frequencies = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
    return (frequencies > 0.06) & (frequencies < min(0.36, 28 / side))


def _compute_alignment_views(first: Thumbnail, second: Thumbnail, *, ignore_black: bool) -> Array:
    """Return band-pass filtered views, with about the same contrast everywhere.

    With ``ignore_black``, the edge of a mask or of a rotation's corners is left out. It would
    otherwise set the contrast floor, and suppress faint content.
    """
    views = np.array([resize_view(each.grey, _ALIGNMENT_SIDE) for each in (first, second)])
    is_black = views < _BLACK_FRACTION * views.mean(axis=(1, 2), keepdims=True)
    weights = (~_dilate_mask(is_black & ignore_black)).astype(np.float32)
    coverage = blur_views(weights, 3.0) + 1e-6
    if not weights.all():
        views = np.where(weights, views, blur_views(views * weights, 3.0) / coverage)
    detail = filter_band(views, 0.9, 3.0) * weights
    floor = 0.1 * detail.std(axis=(1, 2), keepdims=True) + 1e-6
    return detail / (np.sqrt(blur_views(detail * detail, 3.0) / coverage) + floor)


def _dilate_mask(mask: Array) -> Array:
    """Widen the true regions in the last two axes by about two pixels."""
    return blur_views(mask.astype(np.float32), 0.8) > 0.02 if mask.any() else mask


def _warp_view(source: Image.Image, transform: Array, side: int) -> Array:
    offsets = side * (transform[:, 2] + 0.5 - transform[:, :2].sum(axis=1) / 2)
    coefficients = np.column_stack([transform[:, :2], offsets]).ravel().tolist()
    affine, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
    return np.asarray(source.transform((side, side), affine, coefficients, bilinear))


def _mask_overlap(transform: Array, side: int, margin: int = 1) -> Array:
    """Return a flat mask of the first image's pixels that lie in the second, less ``margin``."""
    x, y = np.abs(transform.astype(np.float32) @ _list_points(side))
    return np.maximum(x, y) < 0.5 - margin / side


@cache
def _list_points(side: int) -> Array:
    """Return (x, y, 1) for each pixel, of shape (3, side ** 2)."""
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) / side - 0.5
    return np.array([x, y, np.ones_like(x)], np.float32)
