"""Support vector machines, combined by error-correcting output codes as in MATLAB's fitcecoc."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain, combinations
from typing import Literal, NamedTuple

import numpy as np
from pydantic import PositiveFloat

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    CrossValidation,
    Learner,
    Problem,
    ProgressAggregator,
    Scaling,
)
from classifier_core.classifiers.kernels import DEGREES, IDENTITY_KERNEL, Kernel
from classifier_core.classifiers.svm.gram import Gram, StoredGram, build_gram
from classifier_core.classifiers.svm.model import (
    Machine,
    SvmModel,
    decode_decisions,
    pool_support_vectors,
)
from classifier_core.classifiers.svm.smo import Solution, solve_machine
from classifier_core.classifiers.svm.smo_batch import solve_small_machines
from classifier_core.classifiers.svm.smo_steps import TOLERANCE
from classifier_core.classifiers.tuning.search_space import Choice, LogRange, SearchSpace
from classifier_core.parallel import batch_by_size, map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress

_SCALE_SAMPLE_SIZE = 100
#: Rows decoded at a time. Each has a decision value for every machine.
_DECODING_BATCH_SIZE = 1024
#: The most rows of a machine that ``solve_small_machines`` takes. Its calls cannot be cancelled, so
#: it takes larger ones only under tuning's step limit.
_MAX_SMALL_MACHINE_ROWS, _MAX_SMALL_TUNING_MACHINE_ROWS = 256, 2048
#: The total rows of the machines in one such call during tuning.
_ROWS_PER_TUNING_CALL = 3000
#: From this many rows, tuning stops at a coarse tolerance, which changes about 1 label in 1,000.
_MIN_COARSE_TUNING_ROWS, _COARSE_TUNING_TOLERANCE = 500, 0.05


class _MachineResult(NamedTuple):
    """The results of one binary machine over all fits (the folds, then the refit)."""

    #: Each row's decision value in the fit that held it out.
    held_out: Array
    #: Fitted on all rows; None without a refit.
    machine: Machine | None
    converged: bool


class Svm(Learner):
    """The defaults are those of MATLAB's "Cubic SVM", coded one-vs-all."""

    kernel: Literal["gaussian", "linear", "quadratic", "cubic"] = "cubic"
    #: The box constraint, C.
    box: PositiveFloat = 1.0
    #: The divisor of the features; None estimates it for each machine.
    scale: PositiveFloat | None = None
    standardise: bool = True
    coding: Literal["one-vs-all", "one-vs-one"] = "one-vs-all"

    def build_search_space(self, problem: Problem) -> SearchSpace:
        space: dict[str, Choice | LogRange] = {
            "kernel": Choice(tuple(DEGREES)),
            "box": LogRange(1e-3, 1e3),
            "scale": LogRange(1e-3, 1e3, only_if=("kernel", "gaussian")),
            "standardise": Choice((False, True)),
        }
        if problem.n_classes > 2:
            space["coding"] = Choice(("one-vs-all", "one-vs-one"))
        return space

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> SvmModel:
        problem = Problem(X, labels, n_classes, np.zeros(len(labels), int), seed)
        return self._fit_folds(problem, [], True, progress)[1]  # type: ignore[return-value]

    def cross_validate(
        self, problem: Problem, refit: bool = False, progress: Progress = ignore_progress
    ) -> CrossValidation:
        """Solve all folds together. They share the z-scores, kernel scales and Gram matrix."""
        return self._fit_folds(problem, list(np.unique(problem.folds)), refit, progress)

    def _fit_folds(
        self, problem: Problem, folds: list[int], refit: bool, progress: Progress
    ) -> CrossValidation:
        labels, n_classes = problem.labels, problem.n_classes
        one_vs_one = self.coding == "one-vs-one" and n_classes > 2
        coding_matrix = _build_coding_matrix(np.unique(labels), n_classes, one_vs_one)
        train_masks = np.array(
            [problem.folds != fold for fold in folds] + [np.ones(len(labels), bool)] * refit
        )
        known_classes = [np.bincount(labels[mask], minlength=n_classes) > 0 for mask in train_masks]
        scaling, X, gram = problem.get_or_compute(
            ("gram", self.standardise, self.kernel == "gaussian"),
            lambda: self._prepare_gram(problem.X, scale_progress(progress, 0, 0.3)),
        )
        results = self._solve_machines(
            problem, X, gram, coding_matrix, train_masks, refit, scale_progress(progress, 0.3, 1)
        )
        converged = all(result.converged for result in results)
        scores = np.zeros((len(labels), n_classes))
        for fit in range(len(folds)):
            test_rows = np.flatnonzero(~train_masks[fit])
            for batch in split_range(len(test_rows), _DECODING_BATCH_SIZE):
                rows = test_rows[batch]
                decisions = np.reshape([r.held_out[rows] for r in results], (-1, len(rows))).T
                scores[rows] = decode_decisions(
                    decisions, coding_matrix, known_classes[fit], one_vs_one
                )
        if not refit:
            return CrossValidation(scores, None, converged)
        vectors, machines = pool_support_vectors(
            X, [result.machine for result in results if result.machine]
        )
        model = SvmModel(
            scaling, vectors, machines, coding_matrix, one_vs_one, known_classes[-1], converged
        )
        return CrossValidation(scores, model, converged)

    def _solve_machines(
        self,
        problem: Problem,
        X: Array,
        gram: Gram,
        coding_matrix: Array,
        train_masks: Array,
        refit: bool,
        progress: Progress,
    ) -> list[_MachineResult]:
        """Fit each machine of ``coding_matrix`` once for each row of ``train_masks``."""
        labels, held_out_fits = problem.labels, train_masks.argmin(axis=0)
        held_out_indices = held_out_fits * len(X) + np.arange(len(X))
        max_steps, tolerance = self._choose_stopping_rule(problem)
        row_counts = np.abs(coding_matrix) @ np.bincount(labels, minlength=problem.n_classes)
        is_small = isinstance(gram, StoredGram) & (
            row_counts
            <= (_MAX_SMALL_TUNING_MACHINE_ROWS if problem.is_tuning else _MAX_SMALL_MACHINE_ROWS)
        )
        chunks = list(
            batch_by_size(
                np.flatnonzero(is_small).tolist(),
                row_counts.item,
                len(row_counts) if problem.is_tuning else 1,
                _ROWS_PER_TUNING_CALL,
            )
        )
        chunks += np.flatnonzero(~is_small)[:, None].tolist()
        aggregator = ProgressAggregator(progress, len(chunks))

        def build_kernel(signs: Array) -> Kernel:
            scale = self.scale or problem.get_or_compute(
                ("scale", self.standardise, signs.tobytes()),
                lambda: estimate_kernel_scale(X, signs[labels], problem.seed),
            )
            return Kernel(DEGREES[self.kernel], scale**-2)

        def summarise_solution(kernel: Kernel, solution: Solution) -> _MachineResult:
            held_out = solution.sums.take(held_out_indices) + solution.biases.take(held_out_fits)
            machine = None
            if refit:
                machine = Machine.from_dense_weights(
                    kernel, solution.weights[-1], solution.biases[-1]
                )
            return _MachineResult(held_out, machine, solution.converged)

        # With a given scale, all machines have one kernel, which tuning evaluates only once.
        kernel_gram = None
        if self.scale and isinstance(gram, StoredGram) and problem.is_tuning and is_small.all():
            kernel_gram = gram.apply_kernel(Kernel(DEGREES[self.kernel], self.scale**-2))

        def solve_chunk(chunk_index: int) -> list[_MachineResult]:
            chunk_codes = coding_matrix[chunks[chunk_index]]
            report = aggregator.create_callback(chunk_index)
            kernels, signs = list(map(build_kernel, chunk_codes)), chunk_codes.take(labels, axis=1)
            if isinstance(gram, StoredGram) and is_small[chunks[chunk_index][0]]:
                solutions = solve_small_machines(
                    kernel_gram or gram,
                    [IDENTITY_KERNEL] * len(kernels) if kernel_gram else kernels,
                    signs, train_masks, self.box, max_steps, tolerance,
                )  # fmt: skip
            else:
                solutions = [
                    solve_machine(
                        gram, kernels[0], signs[0], train_masks, self.box, max_steps, report
                    )
                ]
            report(1)
            return list(map(summarise_solution, kernels, solutions))

        chunk_results = map_in_threads(solve_chunk, range(len(chunks)))
        results = dict(zip(chain(*chunks), chain(*chunk_results), strict=True))
        return [results[index] for index in range(len(coding_matrix))]

    def _choose_stopping_rule(self, problem: Problem) -> tuple[int, float]:
        """Return the step limit and the tolerance of each fit."""
        row_count = len(problem.labels)
        if not problem.is_tuning:
            return 1_000_000 + 20 * row_count, TOLERANCE
        # Tuning tries many badly scaled points, so it gets a lower step limit.
        if row_count < _MIN_COARSE_TUNING_ROWS:
            return 20_000 + 20 * row_count, TOLERANCE
        # Below a box of 1, the decision values shrink with it, and so must the tolerance.
        return 10_000, max(_COARSE_TUNING_TOLERANCE * min(self.box, 1), TOLERANCE)

    def _prepare_gram(self, X: Array, progress: Progress) -> tuple[Scaling, Array, Gram]:
        scaling = Scaling.fit(X, self.standardise)
        if self.kernel == "gaussian":
            # Centring preserves distances, and avoids cancellation in float32 dot products.
            scaling = replace(scaling, centre=X.mean(axis=0, dtype=np.float64))
        scaled = np.ascontiguousarray(scaling.transform(X), np.float32)
        return scaling, scaled, build_gram(scaled, progress)


def estimate_kernel_scale(X: Array, signs: Array, seed: int) -> float:
    """Estimate MATLAB's automatic kernel scale from a sample of ``X`` (n_rows, n_features).

    It is the median distance from a row whose sign is +1 to the nearest whose sign is -1, corrected
    for the sampling.
    """
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(signs == side) for side in (1, -1)]
    positive, negative = (X[rng.permutation(rows)[:_SCALE_SAMPLE_SIZE]] for rows in members)
    squared = np.array([np.square(negative - row).sum(axis=1) for row in positive])
    nearest = squared.min(axis=1, where=squared > 0, initial=np.inf)
    if np.isinf(nearest).all():
        return 1.0
    sampled = len(positive) * len(negative) / (len(members[0]) * len(members[1]))
    return float(np.median(np.sqrt(nearest[nearest < np.inf])) * sampled ** (0.5 / X.shape[1]))


def _build_coding_matrix(present_classes: Array, n_classes: int, one_vs_one: bool) -> Array:
    """Return the output codes (n_machines, n_classes). Two classes need one machine."""
    unit = np.eye(n_classes, dtype=np.int8)
    if one_vs_one or len(present_classes) <= 2:
        rows = [unit[second] - unit[first] for first, second in combinations(present_classes, 2)]
    else:
        rows = [2 * unit[label] - unit[present_classes].sum(axis=0) for label in present_classes]
    return np.array(rows, np.int8).reshape(-1, n_classes)
