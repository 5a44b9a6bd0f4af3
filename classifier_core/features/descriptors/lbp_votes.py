"""Weighted histograms of the patches of up to eight grids, from one pass over the pixels.

The patch borders of all grids cut the image into strips, and inside a strip each grid's patch is
fixed. So a strip keeps one histogram whose counters have a lane for each grid, and a pixel casts
all of its votes with one vector instruction.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel

LANES = 8
BINS = 59
#: The largest region, in pixels, that one float32 counter accumulates before it is flushed.
STRIP_WIDTH, STRIP_HEIGHT = 40, 120

Shape = tuple[int, int]


class VoteLayout(NamedTuple):
    #: (n_rows, LANES): each image row's weight in each grid.
    row_weights: Array
    #: The interior columns, interleaved between strips so that consecutive equal codes do not stall
    #: on one counter; the first counter of each column's strip; and the columns' weights.
    columns: Array
    counters: Array
    column_weights: Array
    #: (n_grids, n_rows) and (n_grids, n_strips). Their sum is a patch's index among all grids.
    row_patch_offsets: Array
    strip_patch_offsets: Array


def compute_weighted_histograms(
    codes: Array, bin_lookup: Array, n_images: int, patch_shapes: tuple[Shape, ...]
) -> list[Array]:
    """Return unit-length histograms of shape (n_images, n_patches, BINS), for each patch shape.

    ``codes`` are the LBP codes of the interior pixels of the vertically stacked images.
    """
    layout, ends = _build_layout(((len(codes) + 2) // n_images, codes.shape[1] + 2), patch_shapes)
    histograms = np.zeros((n_images, ends[-1], BINS), np.float32)
    _accumulate_votes(codes, bin_lookup, *layout, histograms)
    histograms /= np.sqrt(np.einsum("nij,nij->ni", histograms, histograms))[..., None] + 2.0**-23
    return np.split(histograms, ends[:-1], axis=1)


@lru_cache(maxsize=64)
def _build_layout(
    image_shape: Shape, patch_shapes: tuple[Shape, ...]
) -> tuple[VoteLayout, list[int]]:
    heights, widths = np.array(patch_shapes).T[:, :, None]
    rows, columns = np.arange(image_shape[0]), np.arange(image_shape[1])
    starts = np.flatnonzero((columns % widths == 0).any(axis=0) | (columns % STRIP_WIDTH == 0))
    strip = np.searchsorted(starts, columns, side="right") - 1
    order = 1 + np.argsort((columns - starts[strip])[1:-1], kind="stable")
    counts = image_shape[0] // heights * (image_shape[1] // widths)
    ends = np.cumsum(counts)
    layout = VoteLayout(
        row_weights=_build_tent_weights(rows, heights),
        columns=(order - 1).astype(np.uint32),
        counters=(strip[order] * BINS).astype(np.uint32),
        column_weights=_build_tent_weights(order, widths),
        row_patch_offsets=ends[:, None] - counts + rows // heights * (image_shape[1] // widths),
        strip_patch_offsets=starts // widths,
    )
    return layout, ends.tolist()


def _build_tent_weights(pixels: Array, lengths: Array) -> Array:
    """Return weights along one axis: 1 at a patch's centre, 1/2 near its border, and 0 on it."""
    offset = pixels % lengths
    tent = np.where(
        (offset > 0) & (offset < lengths - 1), 1 - abs((offset + 0.5) / lengths - 0.5), 0
    )
    weights = np.zeros((len(pixels), LANES), np.float32)
    weights[:, : len(lengths)] = tent.T
    return weights


@intrinsic
def _add_product(context: Any, total: Any, t: Any, left: Any, i: Any, right: Any, j: Any) -> Any:
    """``total[t] += left[i] * right[j]`` for (n, LANES) float32 arrays, as vector instructions.

    Numba would unroll a loop this short into scalar code. Indices are not checked.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        rows = []
        for n in (0, 2, 4):
            array = context.make_array(signature.args[n])(context, builder, values[n])
            rows.append(builder.gep(builder.bitcast(array.data, vector), [values[n + 1]]))
        old, a, b = (builder.load(row, align=4) for row in rows)
        builder.store(builder.fadd(old, builder.fmul(a, b)), rows[0], align=4)

    return types.void(total, types.int64, left, types.int64, right, types.int64), generate_code


@compile_kernel()
def _accumulate_votes(
    codes: Array,
    bin_lookup: Array,
    row_weights: Array,
    columns: Array,
    counters: Array,
    column_weights: Array,
    row_patch_offsets: Array,
    strip_patch_offsets: Array,
    histograms: Array,
) -> None:
    n_grids, n_strips = strip_patch_offsets.shape
    votes = np.zeros((n_strips * BINS, LANES), np.float32)
    targets = np.empty(len(columns), np.uint32)
    for code_row in range(len(codes)):
        image, i = divmod(code_row + 1, len(row_weights))
        if i == 0 or i == len(row_weights) - 1:
            continue
        line = codes[code_row]
        for j in range(len(columns)):
            targets[j] = counters[j] + bin_lookup[line[columns[j]]]
        # In one loop with the above, each vote would wait for the address of the one before.
        for j in range(len(columns)):
            _add_product(votes, targets[j], row_weights, i, column_weights, j)  # type: ignore[call-arg]
        for grid in range(n_grids):
            # A row of patches ends where a border, which has no weight, comes next.
            if row_weights[i, grid] and (not row_weights[i + 1, grid] or i % STRIP_HEIGHT == 0):
                for strip in range(n_strips):
                    patch = row_patch_offsets[grid, i] + strip_patch_offsets[grid, strip]
                    for b in range(BINS):
                        histograms[image, patch, b] += votes[strip * BINS + b, grid]
                        votes[strip * BINS + b, grid] = 0
