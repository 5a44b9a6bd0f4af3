"""Order statistics of many rows, by a sorting network that runs on one row in each lane."""

from functools import cache

import numpy as np

from classifier_core.arrays import Array
from classifier_core.simd.vectors import (
    LANES,
    allocate_vectors,
    compile_vector_kernel,
    maximum,
    minimum,
    view_vectors,
)


def select_quantiles(
    values: Array, quantiles: tuple[float, ...], columns: Array | None = None
) -> Array:
    """Return the elements of rank ``int(quantile * n)`` in each row of ``values[..., columns]``."""
    rows = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
    columns = np.arange(rows.shape[1]) if columns is None else columns
    ranks, comparators = _build_network(len(columns), quantiles)
    buffer = allocate_vectors(len(columns) * LANES)
    selected = np.empty((len(rows), len(ranks)), np.float32)
    _run_network(rows, columns.astype(np.uint32), comparators, ranks, buffer, selected)
    return selected.reshape(*values.shape[:-1], len(ranks))


@cache
def _build_network(count: int, quantiles: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the ranks, and the comparators of Batcher's odd-even merge sort that affect them."""
    ranks = (np.array(quantiles) * count).astype(np.uint32)
    is_needed = np.zeros(count, bool)
    is_needed[ranks] = True
    layers = []
    # From the last layer to the first. A stage merges pairs of sorted runs of 2 ** stage elements.
    for stage in reversed(range((count - 1).bit_length())):
        for level in range(stage + 1):
            low = np.arange(count - 2**level)
            high, run = low + 2**level, low >> (stage + 1)
            is_used = (run == high >> (stage + 1)) & ((low >> level) & 1 == (level < stage))
            is_used &= is_needed[low] | is_needed[high]
            layers.append(np.stack([low, high, (run + 1) << (stage + 1)])[:, is_used])
            is_needed[layers[-1][:2]] = True
    low, high, run_ends = np.hstack(layers[::-1])
    # Finishing each run before the next keeps its elements in the L1 cache.
    order = np.argsort(run_ends, kind="stable")
    return ranks, np.column_stack([low[order], high[order]]).astype(np.uint32)


@compile_vector_kernel
def _run_network(
    rows: Array,
    columns: Array,
    comparators: Array,
    ranks: Array,
    lanes: Array,
    selected: Array,
) -> None:
    vectors = view_vectors(lanes)
    for first_row in range(0, rows.shape[0], LANES):
        lane_count = min(LANES, rows.shape[0] - first_row)
        # More than eight rows at once would evict each other from the L1 cache.
        for first_lane in range(0, lane_count, 8):
            for index in range(len(columns)):
                column = columns[index]
                for lane in range(8):
                    row = np.uintp(min(first_row + first_lane + lane, rows.shape[0] - 1))
                    lanes[np.uintp(index * LANES + first_lane + lane)] = rows[row, column]
        for index in range(comparators.shape[0]):
            low, high = comparators[index, 0], comparators[index, 1]
            first, second = vectors[low], vectors[high]
            vectors[low], vectors[high] = minimum(first, second), maximum(first, second)
        for lane in range(lane_count):
            for index in range(len(ranks)):
                selected[first_row + lane, index] = lanes[ranks[index] * LANES + lane]
