"""Region covariances of maps of Gaussian derivatives (Tuzel, Porikli and Meer, 2006).

A block is the upper triangle of the matrix logarithm of the maps' second moments. The logarithm
makes Euclidean distance weigh weak and strong responses alike (Arsigny and others, 2006).
"""

from collections.abc import Callable

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.fusion.jet_statistics import (
    GRID_SIDE,
    MAGNITUDE_EPSILON,
    POLAR_GRID,
    compute_radial_derivatives,
)
from classifier_core.features.fusion.jets import compute_magnitude, load_jet
from classifier_core.features.fusion.regions import build_grid_coordinates
from classifier_core.simd.matrix_logarithm import compute_matrix_logarithms
from classifier_core.simd.products import write_dot_products
from classifier_core.simd.vectors import (
    Vectors,
    allocate_vectors,
    compile_vector_kernel,
    copy_to_vectors,
    view_vectors,
)

_X, _Y = build_grid_coordinates(GRID_SIDE)
_RADIUS = np.hypot(_X, _Y)
#: Corners are down-weighted: they change under rotation, and often show neighbouring objects.
_CENTRE_WEIGHTS = np.exp(-(_RADIUS**2) / (2 * 0.6**2))
_SQRT_WEIGHTS = copy_to_vectors(np.sqrt(_CENTRE_WEIGHTS / _CENTRE_WEIGHTS.sum()))
_LAYOUT_COORDINATES = copy_to_vectors(np.stack([_Y, np.abs(_X)]))


def describe_texture(jets: Array, *, centred: bool) -> Array:
    """Return the region covariance of local derivatives, within and between scales.

    It is invariant to rotation and reflection. With ``centred``, it includes the distance and
    direction from the image's centre.
    """
    map_count = jets.shape[1] * (8 + 3 * centred) + centred
    coordinates = _RADIUS[None][: int(centred)]
    return _describe_moments(_write_texture_moments, jets, map_count, coordinates, POLAR_GRID)


def describe_layout(jets: Array) -> Array:
    """Return a region covariance that depends on vertical position, but not on left and right."""
    return _describe_moments(
        _write_layout_moments, jets, jets.shape[1] * 8 + 4, _LAYOUT_COORDINATES
    )


def _describe_moments(
    kernel: Callable[..., None], jets: Array, map_count: int, *grids: Array
) -> Array:
    moments = np.empty((len(jets), map_count, map_count), np.float32)
    kernel(jets, *grids, _SQRT_WEIGHTS, allocate_vectors(map_count, GRID_SIDE**2), moments)
    return compute_matrix_logarithms(moments)


@compile_vector_kernel
def _write_texture_moments(
    jets: Vectors,
    radius: Vectors,
    polar_grid: Vectors,
    weights: Vectors,
    maps: Vectors,
    moments: Array,
) -> None:
    """``radius`` has one row for a centred texture, and otherwise none."""
    jets, radius = view_vectors(jets), view_vectors(radius)
    polar_grid, weights = view_vectors(polar_grid), view_vectors(weights)
    maps = view_vectors(maps)
    is_centred = radius.shape[0]
    for index in range(jets.shape[0]):
        for k in range(len(weights)):
            weight, finer = weights[k], load_jet(jets[index, 0], k)
            maps[0, k], row = weight * 0.5 * finer.value, 1 + is_centred
            if is_centred:
                maps[1, k] = weight * radius[0, k]
            for scale in range(jets.shape[1]):
                jet = load_jet(jets[index, scale], k)
                magnitude = compute_magnitude(jet.dx, jet.dy)
                anisotropy = compute_magnitude(jet.stretch, jet.shear)
                inverse = 1 / (magnitude + MAGNITUDE_EPSILON)
                cos, sin = jet.dx * inverse, jet.dy * inverse
                cos2, sin2 = cos * cos - sin * sin, 2 * cos * sin
                maps[row, k] = weight * magnitude
                maps[row + 1, k] = weight * jet.laplacian
                maps[row + 2, k] = weight * abs(jet.laplacian)
                maps[row + 3, k] = weight * anisotropy
                # The curvature along the gradient, and across it.
                maps[row + 4, k] = weight * (jet.stretch * cos2 + jet.shear * sin2)
                maps[row + 5, k] = weight * abs(jet.shear * cos2 - jet.stretch * sin2)
                row += 6
                if is_centred:
                    radial, _, radial_curvature = compute_radial_derivatives(jet, polar_grid, k)
                    alignment = cos2 * polar_grid[2, k] + sin2 * polar_grid[3, k]
                    maps[row, k] = weight * radial
                    maps[row + 1, k] = weight * magnitude * alignment
                    maps[row + 2, k] = weight * radial_curvature
                    row += 3
                if scale:
                    ridge_alignment = finer.stretch * jet.stretch + finer.shear * jet.shear
                    maps[row, k] = weight * (finer.dx * cos + finer.dy * sin)
                    maps[row + 1, k] = weight * ridge_alignment / (anisotropy + MAGNITUDE_EPSILON)
                    row += 2
                finer = jet
            maps[row, k] = weight * 0.5
        write_dot_products(maps, maps, moments[index], True)


@compile_vector_kernel
def _write_layout_moments(
    jets: Vectors, coordinates: Vectors, weights: Vectors, maps: Vectors, moments: Array
) -> None:
    jets, coordinates = view_vectors(jets), view_vectors(coordinates)
    weights, maps = view_vectors(weights), view_vectors(maps)
    scale_count = jets.shape[1]
    for index in range(jets.shape[0]):
        for k in range(len(weights)):
            weight = weights[k]
            maps[0, k] = weight * jets[index, scale_count - 1, 0, k]
            maps[1, k], maps[2, k] = weight * coordinates[0, k], weight * coordinates[1, k]
            for scale in range(scale_count):
                jet, row = load_jet(jets[index, scale], k), 3 + 8 * scale
                maps[row, k] = weight * jet.dy
                maps[row + 1, k] = weight * jet.laplacian
                maps[row + 2, k] = weight * jet.stretch
                maps[row + 3, k] = weight * abs(jet.dx)
                maps[row + 4, k] = weight * abs(jet.dy)
                maps[row + 5, k] = weight * 0.5 * abs(jet.laplacian + jet.stretch)
                maps[row + 6, k] = weight * 0.5 * abs(jet.laplacian - jet.stretch)
                maps[row + 7, k] = weight * abs(jet.shear)
            maps[3 + 8 * scale_count, k] = weight * 0.5
        write_dot_products(maps, maps, moments[index], True)
