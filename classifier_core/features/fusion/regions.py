"""The regions of a square grid over which maps are averaged."""

import math
from functools import cache

import numpy as np

from classifier_core.arrays import Array
from classifier_core.simd.vectors import (
    copy_to_vectors,
)


def average_rings(maps: Array, count: int, max_radius: float) -> Array:
    """Average ``maps`` (..., grid_side ** 2) over ``count`` rings, to shape (..., count)."""
    grid_side = math.isqrt(maps.shape[-1])
    return maps @ build_ring_weights(grid_side, count, max_radius).T


@cache
def build_grid_coordinates(grid_side: int) -> tuple[Array, Array]:
    """Return the x and y coordinates, in -1..1, of the grid's points in row-major order."""
    line = ((np.arange(grid_side) + 0.5) * 2 / grid_side - 1).astype(np.float32)
    return np.tile(line, grid_side), np.repeat(line, grid_side)


@cache
def build_ring_weights(grid_side: int, count: int, max_radius: float) -> Array:
    """Return (count, grid_side ** 2) weights that average over soft concentric rings."""
    weights = build_linear_weights(
        np.hypot(*build_grid_coordinates(grid_side)), np.linspace(0.15, max_radius, count)
    )
    return copy_to_vectors(weights / weights.sum(axis=1, keepdims=True))


@cache
def build_cell_weights(grid_side: int, count: int) -> Array:
    """Return (count ** 2, grid_side ** 2) weights that average over soft grid cells."""
    line = build_linear_weights(
        (np.arange(grid_side) + 0.5) / grid_side, (np.arange(count) + 0.5) / count
    )
    weights = np.kron(line, line)
    return copy_to_vectors(weights / weights.sum(axis=1, keepdims=True))


def build_linear_weights(positions: Array, centres: Array) -> Array:
    """Return linear interpolation weights, of shape (n_centres, n_positions)."""
    weights = [np.interp(positions, centres, peak) for peak in np.eye(len(centres))]
    return np.array(weights, np.float32)
