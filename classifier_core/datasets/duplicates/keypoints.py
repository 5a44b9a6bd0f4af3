"""Keypoints whose descriptors survive rotation, mirroring, cropping and changes of brightness.

A keypoint is a maximum of the Hessian's determinant, which ignores straight and curved edges. Its
descriptor is built from the circular harmonics of concentric rings around it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.filters import blur_views, resize_view
from classifier_core.datasets.duplicates.spectra import Thumbnail

#: A descriptor's first dimensions are unchanged by mirroring. The others change their sign.
EVEN_DIMENSIONS, _ODD_DIMENSIONS = 28, 20

#: For each view of an image.
_KEYPOINT_COUNT = 24
_PATCH_RADIUS, _BORDER = 10, 8
_RING_RADII = (2, 3.5, 5, 7, 9)
_HARMONIC_COUNT = 8


@dataclass(frozen=True)
class Keypoints:
    """The keypoints of several images."""

    #: x + iy of shape (n_images, n_keypoints), with the image spanning -0.5 to 0.5.
    positions: Array
    #: (n_images, n_keypoints, n_dimensions).
    descriptors: Array

    @classmethod
    def from_thumbnails(cls, thumbnails: Sequence[Thumbnail], side: int) -> Keypoints:
        """Detect keypoints in views of ``side`` x ``side`` pixels."""
        views = np.array([resize_view(each.grey, side) for each in thumbnails])
        detail = blur_views(views, 0.66) - blur_views(views, 2.75)
        # Equal contrast everywhere stops a mask or a caption from attracting all keypoints.
        floor = 0.3 * detail.std(axis=(1, 2), keepdims=True) + 1e-5
        detail /= np.sqrt(blur_views(detail * detail, 3.3)) + floor
        rows, cols = _find_blobs(blur_views(detail, 0.88))
        padded = np.pad(detail, [(0, 0), *[(_PATCH_RADIUS, _PATCH_RADIUS)] * 2])
        windows = sliding_window_view(padded, (2 * _PATCH_RADIUS + 1,) * 2, (1, 2))
        patches = windows[np.arange(len(views))[:, None], rows, cols].reshape(rows.size, -1)
        positions = (cols + 1j * rows + 0.5 + 0.5j) / side - (0.5 + 0.5j)
        descriptors = _describe_patches(patches).reshape(*rows.shape, -1)
        return cls(positions.astype(np.complex64), descriptors)

    @classmethod
    def concatenate(cls, parts: Sequence[Keypoints], axis: int = 0) -> Keypoints:
        """Join other images along ``axis`` 0, or further keypoints of the same images along 1."""
        return cls(
            np.concatenate([part.positions for part in parts], axis),
            np.concatenate([part.descriptors for part in parts], axis),
        )


@dataclass(frozen=True)
class DescriptorProjection:
    """Centres and partly whitens descriptors, so that what all images share has little weight."""

    mean: Array
    basis: Array

    @classmethod
    def fit(cls, keypoints: Keypoints) -> DescriptorProjection:
        rows = keypoints.descriptors.reshape(-1, keypoints.descriptors.shape[-1])
        rows = rows[:: len(rows) // 5_000 + 1]
        even_count = rows.shape[1] - (2 * len(_RING_RADII) - 3) * (_HARMONIC_COUNT - 1)
        mean = rows.mean(axis=0) * (np.arange(rows.shape[1]) < even_count)
        basis = np.zeros((rows.shape[1], EVEN_DIMENSIONS + _ODD_DIMENSIONS), np.float32)
        for inputs, outputs in (
            (slice(even_count), slice(EVEN_DIMENSIONS)),
            (slice(even_count, None), slice(EVEN_DIMENSIONS, None)),
        ):
            centred, count = (rows - mean)[:, inputs], basis[:, outputs].shape[1]
            variances, directions = np.linalg.eigh(centred.T @ centred / len(rows))
            basis[inputs, outputs] = directions[:, -count:] / (variances[-count:] + 1e-5) ** 0.25
        return cls(mean, basis)

    def transform(self, keypoints: Keypoints) -> Keypoints:
        """Return ``keypoints`` with short descriptors of norm 1."""
        projected = (keypoints.descriptors - self.mean) @ self.basis
        projected /= np.linalg.norm(projected, axis=-1, keepdims=True) + 1e-9
        return Keypoints(keypoints.positions, projected)


def _find_blobs(views: Array) -> tuple[Array, Array]:
    """Return the rows and the columns of the strongest blobs, each (n_views, n_keypoints)."""
    inner = views[:, _BORDER - 2 : 2 - _BORDER, _BORDER - 2 : 2 - _BORDER]
    doubled, dx = 2 * inner[:, 1:-1, 1:-1], inner[:, :, 2:] - inner[:, :, :-2]
    xx = inner[:, 1:-1, 2:] + inner[:, 1:-1, :-2] - doubled
    yy = inner[:, 2:, 1:-1] + inner[:, :-2, 1:-1] - doubled
    response = xx * yy - ((dx[:, 2:] - dx[:, :-2]) / 4) ** 2
    peaks = np.maximum(np.maximum(response[:, 2:], response[:, :-2]), response[:, 1:-1])
    peaks = np.maximum(np.maximum(peaks[..., 2:], peaks[..., :-2]), peaks[..., 1:-1])
    response = response[:, 1:-1, 1:-1]
    costs = np.where(response >= peaks, -response, 1).reshape(len(views), -1)
    strongest = np.argpartition(costs, _KEYPOINT_COUNT)[:, :_KEYPOINT_COUNT]
    rows, cols = np.divmod(strongest, response.shape[-1])
    return rows + _BORDER, cols + _BORDER


def _describe_patches(patches: Array) -> Array:
    """Return the harmonics' magnitudes, then their phases relative to those of nearby rings."""
    coefficients = (patches @ _build_harmonic_basis()).view(np.complex64)
    coefficients = coefficients.reshape(len(patches), len(_RING_RADII), _HARMONIC_COUNT)
    magnitudes = np.abs(coefficients[..., 1:])
    roots = coefficients[..., 1:] * (1 / np.sqrt(magnitudes + 1e-6))
    products = np.hstack([roots[:, step:] * roots[:, :-step].conj() for step in (1, 2)])
    parts = (1.5 * coefficients[..., 0].real, 1.5 * magnitudes, products.real, products.imag)
    return np.hstack([part.reshape(len(patches), -1) for part in parts])


@cache
def _build_harmonic_basis() -> Array:
    """Return (n_patch_pixels, 2 * n_rings * n_harmonics), real and imaginary parts alternating."""
    y, x = np.mgrid[-_PATCH_RADIUS : _PATCH_RADIUS + 1, -_PATCH_RADIUS : _PATCH_RADIUS + 1]
    points = (x + 1j * y).reshape(-1, 1, 1)
    distances, radii = np.abs(points), np.array(_RING_RADII)[:, None]
    deviations = np.abs(distances - radii) / (0.6 + 0.17 * radii)
    is_inside = (distances <= _PATCH_RADIUS + 0.5) & (deviations < 4)
    weights = np.exp(-(deviations**2) / 2) * is_inside
    phases = (points / np.maximum(distances, 1)) ** np.arange(_HARMONIC_COUNT)
    basis = weights / weights.sum(axis=0) * phases
    return basis.astype(np.complex64).reshape(len(points), -1).view(np.float32)
