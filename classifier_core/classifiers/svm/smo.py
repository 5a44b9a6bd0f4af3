"""Sequential minimal optimisation (SMO) for all folds of one binary SVM at once.

Most rows lie far from the decision boundary, so SMO runs on a working set whose kernel matrix is
gathered once for all folds. Rows that then violate the KKT conditions are added to it.
"""

from dataclasses import dataclass, replace
from threading import BoundedSemaphore

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernels import Kernel
from classifier_core.classifiers.svm.gram import MAX_STORED_ROWS, Gram, LazyGram
from classifier_core.classifiers.svm.smo_steps import (
    MAX_ROUNDS,
    MAX_WORKING_ROWS,
    ROUNDING_FACTOR,
    TOLERANCE,
    compute_steps_per_round,
    compute_violation_and_bias,
    optimise_pairs,
)
from classifier_core.parallel import count_cores
from classifier_core.progress import Progress, ignore_progress

#: Up to this many rows, all of them are the working set.
_MAX_ROWS_WITHOUT_SHRINKING = 1000
#: With more rows, a coarse fit that starts from this many finds those near the boundary.
_INITIAL_WORKING_ROWS = 400
_COARSE_TOLERANCE = 0.3
#: The distance outside the margin within which a row enters the working set: after the coarse fit,
#: and after each round.
_INITIAL_MARGIN_SLACK = 0.25
_MARGIN_SLACK = 0.1
#: Bounds the number of kernel blocks in memory, whatever the number of cores.
_MAX_CONCURRENT_BLOCKS = 8
_block_semaphore = BoundedSemaphore(_MAX_CONCURRENT_BLOCKS)


@dataclass(frozen=True)
class Solution:
    """Several fits of one binary problem. Each array has a row per fit."""

    #: (n_fits, n): the signed dual coefficients, which are 0 except for support vectors.
    weights: Array
    biases: Array
    #: (n_fits, n): decision values without the bias. Only those of held-out rows are valid.
    sums: Array
    converged: bool


def solve_machine(
    gram: Gram,
    kernel: Kernel,
    signs: Array,
    train_masks: Array,
    box: float,
    max_steps: int,
    progress: Progress = ignore_progress,
) -> Solution:
    """Fit one binary SVM for each row of ``train_masks`` (n_fits, n).

    ``signs`` (n,) is +1, -1, or 0 for a row that the machine ignores. ``box`` is the box constraint
    C, and ``max_steps`` limits the SMO steps of each fit.
    """
    working_rows = np.flatnonzero(signs)
    if isinstance(gram, LazyGram) and len(working_rows) < len(signs):
        # The ignored rows' dot products are costly, so compute them once, and not in every round.
        solution = solve_machine(
            gram.select_rows(working_rows), kernel, signs[working_rows],
            train_masks[:, working_rows], box, max_steps, progress,
        )  # fmt: skip
        weights = np.zeros(train_masks.shape)
        weights[:, working_rows] = solution.weights
        support = np.flatnonzero(weights.any(axis=0))
        sums = gram.compute_weighted_sums(
            kernel, support, weights[:, support], lambda _: progress(1)
        )
        return replace(solution, weights=weights, sums=sums)
    if len(working_rows) > _MAX_ROWS_WITHOUT_SHRINKING:
        # Keep only the coarse fit's working set: its weights depend on held-out labels.
        coarse_state = _SolverState(
            gram, kernel, signs, np.atleast_2d(train_masks.any(axis=0)), box, max_steps
        )
        coarse_state.optimise_weights(
            _select_initial_rows(signs), _COARSE_TOLERANCE, lambda _: progress(0)
        )
        working_rows = coarse_state.select_working_set(_INITIAL_MARGIN_SLACK, MAX_WORKING_ROWS)
    state = _SolverState(gram, kernel, signs, train_masks, box, max_steps)
    converged = state.optimise_weights(working_rows, TOLERANCE, lambda _: progress(0.5))
    _, biases = state.check_optimality()
    progress(1)
    return Solution(state.weights, biases, state.sums, converged)


def estimate_solver_memory(n_rows: int) -> int:
    """Estimate the bytes of the Gram matrix and of the solvers on all cores."""
    # Past MAX_STORED_ROWS, the matrix's term allows for each solver's copy of its rows.
    return 4 * min(n_rows, MAX_STORED_ROWS) ** 2 + min(count_cores(), _MAX_CONCURRENT_BLOCKS) * (
        4 * min(n_rows, MAX_WORKING_ROWS) ** 2 + 2000 * n_rows
    )


def _select_initial_rows(signs: Array) -> Array:
    members = [np.flatnonzero(signs == side) for side in (1, -1)]
    return np.sort(
        np.concatenate([rows[:: 2 * len(rows) // _INITIAL_WORKING_ROWS + 1] for rows in members])
    )


class _SolverState:
    """The state of several fits that share their working sets. Arrays are (n_fits, n)."""

    def __init__(
        self,
        gram: Gram,
        kernel: Kernel,
        signs: Array,
        train_masks: Array,
        box: float,
        max_steps: int,
    ) -> None:
        self.gram, self.kernel, self.n_rows = gram, kernel, np.count_nonzero(signs)
        self.upper = np.where(train_masks & (signs > 0), box, 0.0)
        self.lower = np.where(train_masks & (signs < 0), -box, 0.0)
        self.weights = np.zeros(train_masks.shape)
        self.signs = signs.astype(np.float32)
        # Stored apart from the signs. Recovered from a residual, a sum would be rounded according
        # to its row's label, and that would decide between tied classes of a held-out row.
        self.sums = np.zeros(train_masks.shape, np.float32)
        self.steps_left = np.full(len(train_masks), max_steps)

    @property
    def residuals(self) -> Array:
        return self.signs - self.sums

    def optimise_weights(self, working_rows: Array, tolerance: float, progress: Progress) -> bool:
        """Optimise all fits, starting from ``working_rows``. Return whether all converged."""
        unfinished = np.arange(len(self.weights))
        # The first working set may be incomplete, so solve it only coarsely.
        round_tolerance = (
            max(tolerance, _COARSE_TOLERANCE) if len(working_rows) < self.n_rows else tolerance
        )
        for _ in range(MAX_ROUNDS):
            with _block_semaphore:
                self._optimise_working_set(unfinished, working_rows, round_tolerance, progress)
            round_tolerance = tolerance
            violated = self.check_optimality()[0] > ROUNDING_FACTOR * tolerance
            unfinished = np.flatnonzero(violated & (self.steps_left > 0))
            if not len(unfinished):
                break
            working_rows = self.select_working_set(
                _MARGIN_SLACK, max(_INITIAL_WORKING_ROWS, len(working_rows))
            )
        return not violated.any()

    def _optimise_working_set(
        self, fits: Array, working_rows: Array, tolerance: float, progress: Progress
    ) -> None:
        block = self.gram.compute_kernel_block(self.kernel, working_rows)
        previous_weights, residuals = self.weights[:, working_rows], self.residuals
        steps = compute_steps_per_round(len(working_rows))
        for fit in fits:
            weights = self.weights[fit, working_rows]
            self.steps_left[fit] -= optimise_pairs(
                block, weights, residuals[fit, working_rows], self.lower[fit, working_rows],
                self.upper[fit, working_rows], tolerance, min(self.steps_left[fit], steps),
            )  # fmt: skip
            self.weights[fit, working_rows] = weights
            progress(0)
        changes = self.weights[:, working_rows] - previous_weights
        changed = changes.any(axis=0)
        self.sums += self.gram.compute_weighted_sums(
            self.kernel, working_rows[changed], changes[:, changed], progress
        )

    def check_optimality(self) -> Array:
        """Return each fit's largest KKT violation and its bias, (2, n_fits)."""
        fits = zip(self.weights, self.residuals, self.lower, self.upper, strict=True)
        return np.transpose([compute_violation_and_bias(*fit) for fit in fits])

    def select_working_set(self, margin_slack: float, max_added_rows: int) -> Array:
        """Return the free support vectors, and the rows with the largest KKT violations."""
        can_rise, can_fall = self.weights < self.upper, self.weights > self.lower
        rise_residuals = np.where(can_rise, self.residuals, -np.inf)
        fall_residuals = np.where(can_fall, self.residuals, np.inf)
        biases = self.check_optimality()[1, :, None].astype(np.float32)
        violation = np.maximum(rise_residuals - biases, biases - fall_residuals).max(axis=0)
        # Each fit's maximal violating pair is always added, so that every round makes progress.
        violation[rise_residuals.argmax(axis=1)] = violation[fall_residuals.argmin(axis=1)] = np.inf
        candidates = np.flatnonzero(violation > -margin_slack)
        candidates = candidates[np.argsort(-violation[candidates], kind="stable")]
        free = np.asarray((can_rise & can_fall)[:, candidates].any(axis=0))
        capacity = max(MAX_WORKING_ROWS - int(free.sum()), MAX_WORKING_ROWS // 4)
        added_rows = candidates[~free][: min(max_added_rows, capacity)]
        return np.sort(
            np.concatenate([added_rows, candidates[free][: MAX_WORKING_ROWS - len(added_rows)]])
        )
