"""Quantiles and regional means of Gaussian jets, as float32 of shape (n_images, n_features).

The scales of ``jets`` are ordered from fine to coarse, on one ``GRID_SIDE`` x ``GRID_SIDE`` grid.
"""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.fusion.jets import Jet, compute_magnitude, load_jet
from classifier_core.features.fusion.regions import (
    average_rings,
    build_cell_weights,
    build_grid_coordinates,
)
from classifier_core.simd.quantiles import select_quantiles
from classifier_core.simd.vectors import (
    Vector,
    Vectors,
    allocate_vectors,
    compile_vector_function,
    compile_vector_kernel,
    copy_to_vectors,
    view_vectors,
)

GRID_SIDE = 32
QUANTILES = (0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995)
#: Added to magnitudes before dividing, so that the direction of a weak gradient tends to zero.
MAGNITUDE_EPSILON = 0.02

_X, _Y = build_grid_coordinates(GRID_SIDE)
_RADIUS = np.hypot(_X, _Y)
_COS, _SIN = _X / _RADIUS, _Y / _RADIUS
#: The cosine and sine of each point's polar angle, and of twice that angle.
POLAR_GRID = copy_to_vectors(np.stack([_COS, _SIN, _COS * _COS - _SIN * _SIN, 2 * _COS * _SIN]))
_DISC = np.flatnonzero(_RADIUS < 1)
_STRUCTURE_MAP_COUNT = 9


def describe_structure(jets: Array) -> Array:
    """Return quantiles and radial profiles of brightness, edges, blobs and ridges, per scale.

    They are invariant to rotation and reflection.
    """
    maps = allocate_vectors(*jets.shape[:2], _STRUCTURE_MAP_COUNT, GRID_SIDE**2)
    _write_structure_maps(jets, POLAR_GRID, maps)
    parts = select_quantiles(maps, QUANTILES, _DISC), average_rings(maps, 6, 1.1)
    values = np.concatenate([part.reshape(*jets.shape[:2], -1) for part in parts], axis=2)
    return (values / np.sqrt(np.abs(values) + MAGNITUDE_EPSILON / 2)).reshape(len(jets), -1)


@compile_vector_kernel
def _write_structure_maps(jets: Vectors, polar_grid: Vectors, all_maps: Vectors) -> None:
    jets, polar_grid = view_vectors(jets), view_vectors(polar_grid)
    all_maps = view_vectors(all_maps)
    for index in range(jets.shape[0]):
        for scale in range(jets.shape[1]):
            maps = all_maps[index, scale]
            for k in range(jets.shape[3]):
                jet = load_jet(jets[index, scale], k)
                anisotropy = compute_magnitude(jet.stretch, jet.shear)
                radial, tangential, curvature = compute_radial_derivatives(jet, polar_grid, k)
                maps[0, k], maps[1, k] = jet.value, compute_magnitude(jet.dx, jet.dy)
                maps[2, k], maps[3, k] = anisotropy, jet.laplacian
                maps[4, k], maps[5, k] = jet.laplacian + anisotropy, jet.laplacian - anisotropy
                maps[6, k], maps[7, k], maps[8, k] = radial, abs(tangential), curvature


@compile_vector_function
def compute_radial_derivatives(jet: Jet, grid: Vectors, k: int) -> tuple[Vector, Vector, Vector]:
    """Return the radial and tangential first derivatives, and the radial curvature."""
    cos, sin, cos2, sin2 = grid[0, k], grid[1, k], grid[2, k], grid[3, k]
    radial, tangential = jet.dx * cos + jet.dy * sin, jet.dy * cos - jet.dx * sin
    return radial, tangential, jet.stretch * cos2 + jet.shear * sin2


def describe_position(jet: Array) -> Array:
    """Return rectified responses on a 4 x 4 grid. Only this block distinguishes left from right."""
    value, dy, dx, laplacian = jet.swapaxes(0, 1)[:4]
    signed = np.stack([value / 2, dx, dy, laplacian], axis=1)
    positive, cells = np.maximum(signed, 0), build_cell_weights(GRID_SIDE, 4)
    parts = [maps @ cells.T for maps in (positive, positive - signed)]
    return np.sqrt(concatenate_features(parts))


def concatenate_features(parts: Sequence[Array]) -> Array:
    """Join arrays of shape (n_images, ...) into one row per image."""
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)
