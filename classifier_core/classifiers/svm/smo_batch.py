"""Many small SVMs in one compiled call.

One-vs-one coding of thirty classes gives 435 machines of a few dozen rows each, and tuning solves
a hundred problems. Selecting working sets in Python would cost more than solving them, so each
machine is solved on all of its rows.
"""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernels import (
    Kernel,
    add_weighted_kernel_rows,
    fill_kernel_block,
    fill_kernel_tile,
)
from classifier_core.classifiers.svm.gram import StoredGram
from classifier_core.classifiers.svm.smo import Solution
from classifier_core.classifiers.svm.smo_steps import (
    MAX_ROUNDS,
    ROUNDING_FACTOR,
    TOLERANCE,
    compute_steps_per_round,
    compute_violation_and_bias,
    optimise_pairs,
)
from classifier_core.jit import compile_kernel


def solve_small_machines(
    gram: StoredGram,
    kernels: Sequence[Kernel],
    signs: Array,
    train_masks: Array,
    box: float,
    max_steps: int,
    tolerance: float = TOLERANCE,
) -> list[Solution]:
    """Do ``smo.solve_machine`` for each row of ``signs``. All ``kernels`` must have one degree."""
    weights = np.zeros((len(signs), *train_masks.shape))
    sums, biases = np.zeros(weights.shape, np.float32), np.zeros(weights.shape[:2])
    gammas = np.array([kernel.gamma for kernel in kernels], np.float32)
    converged = _solve_machines(
        gram.products, gram.norms, kernels[0].degree, gammas, signs, train_masks, float(box),
        max_steps, tolerance, weights, sums, biases,
    )  # fmt: skip
    return list(map(Solution, weights, biases, sums, converged.tolist()))


@compile_kernel()
def _solve_machines(
    products: Array,
    norms: Array,
    degree: int,
    gammas: Array,
    signs: Array,
    train_masks: Array,
    box: float,
    max_steps: int,
    tolerance: float,
    weights: Array,
    sums: Array,
    biases: Array,
) -> Array:
    converged = np.ones(len(signs), np.bool_)
    for machine in range(len(signs)):
        rows, gamma = np.flatnonzero(signs[machine]), gammas[machine]
        has_all_rows = len(rows) == len(norms)
        block = _build_block(products, norms, rows, degree, gamma)
        row_weights = np.empty((len(train_masks), len(rows)), np.float32)
        train_signs = np.empty(len(rows), np.float32)
        for fit in range(len(train_masks)):
            # A held-out row gets the sign 0, so its label cannot reach even the rounding errors.
            for t in range(len(rows)):
                train_signs[t] = signs[machine, rows[t]] * train_masks[fit, rows[t]]
            fit_weights, residuals, violation, bias = _solve_fit(
                block, train_signs, box, max_steps, tolerance
            )
            converged[machine] &= violation <= ROUNDING_FACTOR * tolerance
            biases[machine, fit] = bias
            for t in range(len(rows)):
                weights[machine, fit, rows[t]] = row_weights[fit, t] = fit_weights[t]
                if has_all_rows:
                    sums[machine, fit, t] = -residuals[t]
        if not has_all_rows:
            add_weighted_kernel_rows(
                products, norms, rows, degree, gamma, row_weights, sums[machine]
            )
    return converged


@compile_kernel()
def _build_block(
    products: Array, norms: Array, rows: Array, degree: int, gamma: np.float32
) -> Array:
    """Return the kernel matrix of ``rows``. It may be ``products`` itself."""
    if len(rows) == len(norms) and degree == 1 and gamma == 1:
        return products
    block = np.empty((len(rows), len(rows)), np.float32)
    if len(rows) == len(norms):
        fill_kernel_tile(products, norms, norms, degree, gamma, block)
    else:
        fill_kernel_block(products, norms, rows, degree, gamma, block)
    return block


@compile_kernel()
def _solve_fit(
    block: Array, signs: Array, box: float, steps_left: int, tolerance: float
) -> tuple[Array, Array, float, float]:
    """Return one fit's weights, residuals, largest KKT violation and bias."""
    n = len(signs)
    weights, lower, upper, residuals = np.zeros(n), np.zeros(n), np.zeros(n), signs.copy()
    for t in range(n):
        lower[t], upper[t] = min(box * signs[t], 0.0), max(box * signs[t], 0.0)
    for _ in range(MAX_ROUNDS):
        steps = min(steps_left, compute_steps_per_round(n))
        steps_left -= optimise_pairs(block, weights, residuals, lower, upper, tolerance, steps)
        # The rounding errors of the updates are negligible beside a coarser tolerance.
        if tolerance <= TOLERANCE:
            _recompute_residuals(block, weights, signs, residuals)
        violation, bias = compute_violation_and_bias(weights, residuals, lower, upper)
        if violation <= ROUNDING_FACTOR * tolerance or steps_left <= 0:
            break
    return weights, residuals, violation, bias


@compile_kernel()
def _recompute_residuals(block: Array, weights: Array, signs: Array, residuals: Array) -> None:
    sums = np.zeros(len(signs))
    for u in range(len(signs)):
        weight, row = weights[u], block[u]
        if weight != 0:
            for t in range(len(signs)):
                sums[t] += weight * row[t]
    for t in range(len(signs)):
        residuals[t] = signs[t] - sums[t]
