"""Encode boxes as dense target maps, and decode predicted maps to boxes.

Each output cell holds five values: a heatmap value ("heat") that peaks at an object's centre, the x
and y offsets to that centre, and the logarithms of the object's width and height (Zhou et al.,
"Objects as Points", 2019).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from classifier_core.annotations.geometry import (
    compute_centres,
    compute_sizes,
    find_overlapping_pairs,
)
from classifier_core.arrays import Array
from classifier_core.detection.channels import OBJECT_SIDE, apply_symmetry
from classifier_core.detection.network import STRIDE

N_MAPS = 5
OFFSET_UNIT = OBJECT_SIDE / 2
#: Peaks with a lower heat are discarded.
MIN_HEAT = 0.1


def encode_boxes(boxes: Array, width: int, height: int) -> Array:
    """Return target maps of shape (height / STRIDE, width / STRIDE, N_MAPS).

    ``boxes`` has shape (n_boxes, 4). It, ``width`` and ``height`` are in working pixels.
    """
    maps = np.zeros((height // STRIDE, width // STRIDE, N_MAPS), np.float32)
    ys, xs = (_compute_cell_centres(np.arange(count)) for count in maps.shape[:2])
    for (x, y), size in zip(compute_centres(boxes), compute_sizes(boxes), strict=True):
        sigma = np.maximum(0.16 * np.sqrt(size * OBJECT_SIDE), STRIDE / 2)
        cols = np.flatnonzero(np.abs(xs - x) < 3 * sigma[0])
        rows = np.flatnonzero(np.abs(ys - y) < 3 * sigma[1])[:, None]
        dx, dy = x - xs[cols], y - ys[rows]
        heat = np.exp(-((dx / sigma[0]) ** 2 + (dy / sigma[1]) ** 2) / 2)
        heat /= heat.max(initial=1e-9)
        values = heat, dx / OFFSET_UNIT, dy / OFFSET_UNIT, *np.log(size / OBJECT_SIDE)
        new_values, old_values = np.dstack(np.broadcast_arrays(*values)), maps[rows, cols]
        maps[rows, cols] = np.where(
            new_values[..., :1] > old_values[..., :1], new_values, old_values
        )
    return maps


def decode_boxes(maps: Array) -> tuple[Array, Array]:
    """Return the (n_peaks, 4) boxes at the heatmap's local maxima, and their heats.

    Boxes are in working pixels, in order of descending heat.
    """
    heat = maps[..., 0]
    local_maxima = sliding_window_view(np.pad(heat, 1), (3, 3)).max(axis=(2, 3))
    rows, cols = np.nonzero((heat == local_maxima) & (heat > MIN_HEAT))
    order = np.argsort(-heat[rows, cols], kind="stable")
    rows, cols = rows[order], cols[order]
    peaks = maps[rows, cols].astype(float)
    box_centres = _compute_cell_centres(np.column_stack([cols, rows])) + OFFSET_UNIT * peaks[:, 1:3]
    size = OBJECT_SIDE * np.exp(peaks[:, 3:].clip(-4, 4))
    boxes = np.hstack([box_centres - size / 2, box_centres + size / 2])
    is_distinct = _mask_distinct_boxes(boxes)
    return boxes[is_distinct], peaks[is_distinct, 0]


def transform_maps(maps: Array, symmetry: int) -> Array:
    """Apply ``symmetry`` to ``maps``, including the offsets and sizes that they hold."""
    signs = np.array([1, -1 if symmetry & 1 else 1, -1 if symmetry & 2 else 1, 1, 1], np.float32)
    maps = apply_symmetry(maps, symmetry) * signs
    return maps[..., [0, 2, 1, 4, 3]] if symmetry & 4 else maps


def _compute_cell_centres(cells: Array) -> Array:
    return (cells + 0.5) * STRIDE


def _mask_distinct_boxes(boxes: Array) -> Array:
    """Return a mask that excludes each box whose centre is close to an earlier box's."""
    box_centres, size = compute_centres(boxes), compute_sizes(boxes)
    is_distinct = np.ones(len(boxes), bool)
    for a, b in zip(*find_overlapping_pairs(boxes), strict=True):
        if (
            is_distinct[a]
            and (np.abs(box_centres[a] - box_centres[b]) < 0.2 * (size[a] + size[b])).all()
        ):
            is_distinct[b] = False
    return is_distinct
