"""Feature weights by neighbourhood component analysis, as MATLAB's ``fscnca`` finds them.

Yang, Wang and Zuo (2012), doi:10.4304/jcp.7.1.161-168.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from classifier_core.arrays import Array
from classifier_core.parallel import split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.selection.nca_objective import compute_nca_objective

Solver = Literal["budget", "full"]

EPOCHS = 5
MIN_BATCH_SIZE = 10
#: A learning rate is trained on this many anchors, and scored on a second sample of this size.
TRIAL_ANCHORS = 100
MAX_TRIALS = 20
INITIAL_LEARNING_RATE = 0.1


@dataclass(frozen=True)
class NcaBudget:
    """The sample sizes of stochastic gradient descent. Anchors are the rows being classified."""

    #: Anchors in one epoch, and in one mini-batch.
    anchor_count: int
    batch_size: int
    #: Rows that the anchors of a step are compared with.
    reference_count: int
    #: See ``compute_nca_objective``.
    gradient_threshold: float

    @classmethod
    def for_solver(cls, solver: Solver, n_rows: int) -> "NcaBudget":
        """Return all pairs of rows for "full", and samples of bounded size for "budget"."""
        if solver == "full":
            return cls(n_rows, MIN_BATCH_SIZE, n_rows, gradient_threshold=1e-5)
        anchors = min(n_rows, 1280)
        return cls(
            anchors, max(MIN_BATCH_SIZE, anchors // 20), min(n_rows, 256), gradient_threshold=0.02
        )

    def __str__(self) -> str:
        return (
            f"{EPOCHS} passes over {self.anchor_count:,} images, in steps of {self.batch_size}, "
            f"each compared with {self.reference_count:,}"
        )


def fit_nca_weights(
    X: Array,
    labels: Array,
    solver: Solver = "budget",
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> Array:
    """Fit feature weights that maximise the leave-one-out accuracy of a stochastic 1-NN.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        With its columns scaled to about 0..1.
    labels : ndarray of shape (n_rows,)
    solver : {"budget", "full"}
        The full solver compares every row with every other, in each of five passes. The budget
        samples both, so that its cost stops growing with the number of rows.
    seed : int
    progress : callable

    Returns
    -------
    weights : ndarray of shape (n_features,)
        Non-negative; 0 for a constant column.
    """
    if len(X) < 2:
        raise ValueError(f"NCA compares rows with each other, but got {len(X)} sample.")
    optimiser = NcaOptimiser(X, labels, NcaBudget.for_solver(solver, len(X)), seed)
    search = optimiser.search_rate if solver == "full" else optimiser.search_rate_locally
    rate = search(scale_progress(progress, 0, 0.2))
    weights = optimiser.optimise_weights(rate, scale_progress(progress, 0.2, 1))
    return np.where(X.max(axis=0) > X.min(axis=0), np.abs(weights), 0.0)


def rank_by_weight(weights: Array) -> Array:
    """Return column indices by decreasing weight; ties keep their order."""
    return np.argsort(-weights, kind="stable")


class NcaOptimiser:
    """Minimise ``penalty * sum(weights ** 2) - mean leave-one-out accuracy``, from unit weights.

    It stops early on purpose: at the optimum most weights are 0, and cannot be ranked.
    """

    def __init__(self, X: Array, labels: Array, budget: NcaBudget, seed: int) -> None:
        self.X = np.ascontiguousarray(X, np.float32)
        self.labels = labels
        self.budget = budget
        self.penalty = 1 / budget.anchor_count
        self.rng = np.random.default_rng(seed)
        self.trial_anchors = self._sample_rows(TRIAL_ANCHORS)
        self.scoring_anchors = self._sample_rows(TRIAL_ANCHORS)
        self.trial_references = self._sample_references()

    def optimise_weights(self, rate: float, progress: Progress) -> Array:
        weights = np.ones(self.X.shape[1])
        batches = split_range(self.budget.anchor_count, self.budget.batch_size)
        for epoch in range(EPOCHS):
            anchors = self._sample_rows(self.budget.anchor_count)
            for step, batch in enumerate(batches):
                references = self._sample_references()
                weights -= (
                    rate / (epoch + 1) * self.compute_gradient(weights, anchors[batch], references)
                )
                progress((epoch + (step + 1) / len(batches)) / EPOCHS)
        return weights

    def compute_objective(self, weights: Array) -> float:
        anchors = self.scoring_anchors
        total, _ = compute_nca_objective(
            self.X, self.labels, weights, anchors, self.trial_references, np.inf
        )
        return float(self.penalty * np.square(weights).sum() - total / len(anchors))

    def compute_gradient(self, weights: Array, anchors: Array, references: Array) -> Array:
        _, gradient = compute_nca_objective(
            self.X, self.labels, weights, anchors, references, self.budget.gradient_threshold
        )
        return 2 * self.penalty * weights - gradient / len(anchors)

    def evaluate_rate(self, rate: float) -> float:
        """Return the objective after one short epoch at ``rate``; infinite if it diverges."""
        weights = np.ones(self.X.shape[1])
        anchors = self.rng.permutation(self.trial_anchors)
        with np.errstate(over="ignore", invalid="ignore"):
            for batch in split_range(len(anchors), MIN_BATCH_SIZE):
                weights -= rate * self.compute_gradient(
                    weights, anchors[batch], self.trial_references
                )
            return float(np.nan_to_num(self.compute_objective(weights), nan=np.inf))

    def search_rate(self, progress: Progress) -> float:
        """MATLAB's learning-rate search: halve or double a pair of rates towards the better one."""
        lower, higher = (
            (self.evaluate_rate(rate), rate)
            for rate in (INITIAL_LEARNING_RATE, 2 * INITIAL_LEARNING_RATE)
        )
        best = min(lower, higher)
        for trial_index in range(MAX_TRIALS):
            if lower[0] < higher[0]:
                lower, higher = (self.evaluate_rate(lower[1] / 2), lower[1] / 2), lower
            else:
                lower, higher = higher, (self.evaluate_rate(higher[1] * 2), higher[1] * 2)
            best = min(best, lower, higher)
            progress((trial_index + 1) / MAX_TRIALS)
        return best[1]

    def search_rate_locally(self, progress: Progress) -> float:
        """Halve or double the rate from a heuristic start, and stop at the first local minimum."""
        rate = INITIAL_LEARNING_RATE * 2.0 ** round(math.log2(self.budget.anchor_count / 5))
        tried: dict[float, float] = {}
        while len(tried) < MAX_TRIALS:
            for neighbour in (rate / 2, rate, rate * 2):
                if neighbour not in tried:
                    tried[neighbour] = self.evaluate_rate(neighbour)
                    progress(min(1, len(tried) / MAX_TRIALS))
            best = min(tried, key=tried.__getitem__)
            if best == rate:
                break
            rate = best
        return rate

    def _sample_rows(self, count: int) -> Array:
        return self.rng.choice(len(self.X), min(count, len(self.X)), replace=False)

    def _sample_references(self) -> Array:
        return np.sort(self._sample_rows(self.budget.reference_count))
