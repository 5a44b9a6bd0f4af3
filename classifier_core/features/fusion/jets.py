"""Gaussian derivatives of small square views.

A jet is an image's blurred value and derivatives at one scale (Koenderink and van Doorn, 1987).
Blurring, differentiating and subsampling along one axis are together one banded matrix, so a whole
jet is two matrix products. Each image has products of its own: no result depends on its batch.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from classifier_core.arrays import Array
from classifier_core.simd.vectors import (
    LANES,
    Vector,
    Vectors,
    allocate_vectors,
    broadcast,
    compile_vector_function,
    compile_vector_kernel,
    copy_to_vectors,
    sqrt,
    view_vectors,
)


class Jet(NamedTuple):
    """Scale-normalised derivatives at ``LANES`` points. Rows run down the image."""

    value: Vector
    dy: Vector
    dx: Vector
    laplacian: Vector
    #: The traceless Hessian, dxx - dyy and 2 dxy. The pair rotates at twice the image's angle.
    stretch: Vector
    shear: Vector


def compute_jets(views: Array, sigmas: Sequence[float], grid_side: int) -> Array:
    """Return the Gaussian derivatives of square images, up to the second order.

    Parameters
    ----------
    views : float32 ndarray of shape (n_images, side, side)
        Mirrored at their borders. ``side`` is a multiple of ``LANES``.
    sigmas : sequence of float
        The Gaussians' deviations, in pixels. A derivative of order k is multiplied by sigma ** k.
    grid_side : int
        The derivatives are sampled on an even grid of this side, a multiple of ``LANES``.

    Returns
    -------
    jets : float32 ndarray of shape (n_images, n_scales, 6, grid_side ** 2)
        The fields of ``Jet``, each row by row.
    """
    side = views.shape[-1]
    jets = allocate_vectors(len(views), len(sigmas), len(Jet._fields), grid_side**2)
    buffer = allocate_vectors(grid_side, 3, side)
    _filter_views(views, *_build_filter_bank(side, tuple(sigmas), grid_side), buffer, jets)
    return jets


def compute_invariant_maps(jets: Array) -> Array:
    """Return the value, Laplacian, gradient magnitude and anisotropy, as (..., 4, n_points)."""
    value, dy, dx, laplacian, stretch, shear = np.moveaxis(jets, -2, 0)
    magnitudes = np.sqrt(dx * dx + dy * dy), np.sqrt(stretch * stretch + shear * shear)
    return np.stack([value, laplacian, *magnitudes], axis=-2)


@compile_vector_function
def load_jet(jet: Vectors, k: int) -> Jet:
    """Return vector ``k`` of each field of one image's ``jet`` at one scale."""
    return Jet(jet[0, k], jet[1, k], jet[2, k], jet[3, k], jet[4, k], jet[5, k])


@compile_vector_function
def compute_magnitude(first: Vector, second: Vector) -> Vector:
    return sqrt(first * first + second * second)


@compile_vector_kernel
def _filter_views(
    views: Vectors,
    y_filters: Array,
    y_bands: Array,
    x_filters: Vectors,
    x_bands: Array,
    buffer: Array,
    jets: Vectors,
) -> None:
    views, x_filters = view_vectors(views), view_vectors(x_filters)
    jets = view_vectors(jets)
    for index in range(views.shape[0]):
        for scale in range(y_filters.shape[0]):
            _filter_along_y(views[index], y_filters[scale], y_bands[scale], view_vectors(buffer))
            _filter_along_x(buffer, x_filters[scale], x_bands[scale], jets[index, scale])


@compile_vector_function
def _filter_along_y(view: Vectors, filters: Array, bands: Array, filtered: Vectors) -> None:
    for k in range(view.shape[1]):
        for row in range(filtered.shape[0]):
            value = dy = dyy = broadcast(0)
            for tap in range(bands[row, 0], bands[row, 1]):
                pixels = view[tap, k]
                value += filters[row, tap, 0] * pixels
                dy += filters[row, tap, 1] * pixels
                dyy += filters[row, tap, 2] * pixels
            filtered[row, 0, k], filtered[row, 1, k], filtered[row, 2, k] = value, dy, dyy


@compile_vector_function
def _filter_along_x(filtered: Array, filters: Vectors, bands: Array, jet: Vectors) -> None:
    vectors_per_row = filters.shape[0]
    for column in range(vectors_per_row):
        for row in range(filtered.shape[0]):
            value = dy = dx = dxx = dyy = dxy = broadcast(0)
            for tap in range(bands[column, 0], bands[column, 1]):
                blur, first_order = filters[column, tap, 0], filters[column, tap, 1]
                value += filtered[row, 0, tap] * blur
                dy += filtered[row, 1, tap] * blur
                dyy += filtered[row, 2, tap] * blur
                dx += filtered[row, 0, tap] * first_order
                dxy += filtered[row, 1, tap] * first_order
                dxx += filtered[row, 0, tap] * filters[column, tap, 2]
            k = row * vectors_per_row + column
            jet[0, k], jet[1, k], jet[2, k] = value, dy, dx
            jet[3, k], jet[4, k], jet[5, k] = dxx + dyy, dxx - dyy, 2 * dxy


@cache
def _build_filter_bank(side: int, sigmas: tuple[float, ...], grid_side: int) -> tuple[Array, ...]:
    """Return filters and their ranges of nonzero taps, for each row and each vector of columns."""
    filters = np.stack([build_derivative_filters(side, sigma, grid_side) for sigma in sigmas])
    bank = []
    for width in (1, LANES):
        # Of shape (n_scales, grid_side // width, side, 3 * width).
        grouped = filters.reshape(len(sigmas), 3, -1, width, side).transpose(0, 2, 4, 1, 3)
        grouped = grouped.reshape(*grouped.shape[:3], -1)
        is_nonzero = np.abs(grouped).sum(axis=-1) > 0
        bands = [is_nonzero.argmax(axis=-1), side - is_nonzero[..., ::-1].argmax(axis=-1)]
        bank += [copy_to_vectors(grouped), np.stack(bands, axis=-1).astype(np.uint32, order="C")]
    return tuple(bank)


def build_derivative_filters(side: int, sigma: float, grid_side: int) -> Array:
    """Return the filters of order 0, 1 and 2 along one axis, of shape (3, grid_side, side)."""
    radius = int(5 * sigma) + 1
    taps = np.arange(-radius, side + radius)
    u = (taps + 0.5 - (np.arange(grid_side)[:, None] + 0.5) * side / grid_side) / sigma
    # Far tails are cut: they would be denormal in float32, which slows every product.
    gaussian = np.where(np.abs(u) < 5, np.exp(-u * u / 2), 0)
    gaussian /= gaussian.sum(axis=1, keepdims=True)
    second_derivative = (u * u - (u * u * gaussian).sum(axis=1, keepdims=True)) * gaussian
    wrapped = taps % (2 * side)
    mirror = np.eye(side)[np.minimum(wrapped, 2 * side - 1 - wrapped)]
    return (np.stack([gaussian, u * gaussian, second_derivative]) @ mirror).astype(np.float32)
