"""The compiled steps of sequential minimal optimisation, for one fit.

A row's weight is its Lagrange multiplier times its sign (+1 or -1), and its residual is its sign
minus the weighted sum of its kernel values. A fold holds a row out by fixing its weight at 0. The
KKT conditions hold when no row whose weight can rise has a larger residual than one whose weight
can fall.

Pairs are chosen as in Fan, Chen and Lin, "Working set selection using second order information for
training support vector machines", JMLR 6, 1889-1918 (2005).
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernels import VECTOR_MATH
from classifier_core.jit import compile_kernel

#: At this size, a working set's kernel matrix takes 268 MB. It must be a power of two.
MAX_WORKING_ROWS = 8192
_ROW_INDEX_MASK = MAX_WORKING_ROWS - 1
#: The largest violation that counts as optimal, as in LIBSVM.
TOLERANCE = 1e-3
#: The factor by which rounding may raise a violation when the residuals are recomputed.
ROUNDING_FACTOR = 1.2
MAX_ROUNDS = 400


@compile_kernel()
def compute_steps_per_round(n_rows: int) -> int:
    """Return the number of steps after which the residuals and working set are recomputed."""
    return 2000 + 20 * n_rows


@compile_kernel()
def compute_violation_and_bias(
    weights: Array, residuals: Array, lower: Array, upper: Array
) -> tuple[float, float]:
    """Return the largest KKT violation and the bias of one fit."""
    max_residual, min_residual, total, n_free = -np.inf, np.inf, 0.0, 0
    for t in range(len(weights)):
        can_rise, can_fall = weights[t] < upper[t], weights[t] > lower[t]
        if can_rise:
            max_residual = max(max_residual, residuals[t])
        if can_fall:
            min_residual = min(min_residual, residuals[t])
        if can_rise and can_fall:
            total += residuals[t]
            n_free += 1
    if n_free:
        return max_residual - min_residual, total / n_free
    # If one sign has no training rows, one bound is infinite and the fit predicts the other sign.
    middle = (
        min_residual
        if max_residual == -np.inf
        else max_residual
        if min_residual == np.inf
        else (max_residual + min_residual) / 2
    )
    return max_residual - min_residual, middle


@compile_kernel(fastmath=VECTOR_MATH, error_model="numpy")
def optimise_pairs(
    block: Array,
    weights: Array,
    residuals: Array,
    lower: Array,
    upper: Array,
    tolerance: float,
    max_steps: int,
) -> int:
    """Run SMO steps, updating ``weights`` and ``residuals`` in place. Return the step count.

    An argmax does not vectorise, but an integer maximum does. Each float is therefore reinterpreted
    as an int32, which preserves the order of positive values, with its row index in the lowest
    bits. Rows at a bound are masked by adding a large negative number.
    """
    n = len(weights)
    masked, zero, min_curvature = np.float32(-1e30), np.float32(0), np.float32(1e-12)
    diagonal, rise_mask, fall_mask = (
        np.empty(n, np.float32),
        np.empty(n, np.float32),
        np.empty(n, np.float32),
    )
    i = np.int64(0)
    for t in range(n):
        diagonal[t] = block[t, t]
        rise_mask[t] = zero if weights[t] < upper[t] else masked
        fall_mask[t] = zero if weights[t] > lower[t] else masked
        if residuals[t] + rise_mask[t] > residuals[i] + rise_mask[i]:
            i = np.int64(t)

    for step in range(max_steps):
        row_i, max_residual, diagonal_i = block[i], residuals[i] + rise_mask[i], diagonal[i]
        best, max_gap = np.int32(0), np.int32(0)
        for t in range(n):
            gap = max(max_residual - residuals[t] + fall_mask[t], zero)
            gain = gap * gap / max(diagonal_i + diagonal[t] - row_i[t] - row_i[t], min_curvature)
            best = max(best, np.int32(np.float32(gain).view(np.int32) & ~_ROW_INDEX_MASK | t))
            max_gap = max(max_gap, np.float32(gap).view(np.int32))
        if np.int32(max_gap).view(np.float32) < tolerance:
            return step

        j = np.int64(best & _ROW_INDEX_MASK)
        row_j = block[j]
        slack_i, slack_j = upper[i] - weights[i], weights[j] - lower[j]
        curvature = max(diagonal_i + diagonal[j] - row_i[j] - row_i[j], min_curvature)
        delta = min(np.float64((max_residual - residuals[j]) / curvature), slack_i, slack_j)
        weights[i] = upper[i] if delta == slack_i else weights[i] + delta
        weights[j] = lower[j] if delta == slack_j else weights[j] - delta
        for updated in (i, j):
            rise_mask[updated] = zero if weights[updated] < upper[updated] else masked
            fall_mask[updated] = zero if weights[updated] > lower[updated] else masked

        change = np.float32(delta)
        # Row j can now rise, so subtracting just under its residual makes the maximum positive.
        floor = residuals[j] - change * (row_i[j] - row_j[j]) - np.float32(tolerance)
        best = np.int32(j)
        for t in range(n):
            residual = residuals[t] - change * (row_i[t] - row_j[t])
            residuals[t] = residual
            shifted = np.float32(residual - floor + rise_mask[t])
            best = max(best, np.int32(shifted.view(np.int32) & ~_ROW_INDEX_MASK | t))
        i = np.int64(best & _ROW_INDEX_MASK)
    return max_steps
