"""Classifier interfaces: a ``Learner`` holds hyperparameters and fits a ``Classifier``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from classifier_core.arrays import Array
from classifier_core.classifiers.tuning.search_space import SearchSpace
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.serialization import storable

T = TypeVar("T")

#: Rows scored at a time, which bounds the memory of a prediction.
PREDICTION_BATCH_SIZE = 128


@storable("classifier-output")
@dataclass(frozen=True)
class ClassifierOutput:
    """Labels (n_rows,) and optional scores (n_rows, n_classes) of a classifier or a vote."""

    labels: Array
    scores: Array | None = None

    @classmethod
    def from_scores(cls, scores: Array) -> ClassifierOutput:
        """Label each row with its highest-scoring class; the lowest index wins a tie."""
        return cls(scores.argmax(axis=1), scores)


class Tuning(BaseModel):
    """The hyperparameters that a classifier used, and the search that chose them."""

    settings: dict[str, Any]
    #: The lowest error so far, after each evaluation; empty if tuning was off.
    trace: list[float] = []
    #: How many rows the search used.
    rows: int = 0


@dataclass(frozen=True)
class Problem:
    """A cross-validation problem: features ``X`` (n_rows, n_features), labels and folds."""

    X: Array
    #: Class indices, 0..n_classes - 1. A class may have no rows.
    labels: Array
    n_classes: int
    #: The fold in which each row is held out. There are at least two.
    folds: Array
    seed: int = 0
    #: Intermediate results that the trials of one hyperparameter search reuse; None outside one.
    cache: dict[Hashable, Any] | None = field(default=None, repr=False)

    @property
    def is_tuning(self) -> bool:
        """Whether this problem belongs to a hyperparameter search."""
        return self.cache is not None

    def split_folds(self) -> list[tuple[Array, Array]]:
        """Return the (training, held-out) row indices of each fold."""
        return [
            (np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold))
            for fold in np.unique(self.folds)
        ]

    def select_rows(self, rows: Array) -> Problem:
        """Return the problem restricted to ``rows``, without the cache."""
        return Problem(self.X[rows], self.labels[rows], self.n_classes, self.folds[rows], self.seed)

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return ``compute()``, memoised under ``key`` during a search."""
        if self.cache is None:
            return compute()
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]


class Classifier(ABC):
    """A fitted classifier. Its arrays may come from a corrupt file: bounds-check all indexing."""

    def predict_scores(self, X: Array, progress: Progress = ignore_progress) -> Array:
        """Score ``X`` (n_rows, n_features) as (n_rows, n_classes), in -3..3; higher is likelier."""
        X = np.asarray(X, dtype=np.float64)
        batches = [X[rows] for rows in split_range(len(X), PREDICTION_BATCH_SIZE)] or [X]
        return np.concatenate(map_in_threads(self._score_batch, batches, progress))

    def predict_output(self, X: Array) -> ClassifierOutput:
        """Return the scores and labels for ``X`` (n_rows, n_features)."""
        return ClassifierOutput.from_scores(self.predict_scores(X))

    @abstractmethod
    def _score_batch(self, X: Array) -> Array: ...


class LikelihoodClassifier(Classifier):
    """A classifier that models each class's density.

    Posteriors over hundreds of features round to 0 or 1, which would leave nothing to calibrate
    or to rank. A class's score is therefore its log-odds against the best other class, compressed
    into -3..3 by arcsinh.
    """

    @abstractmethod
    def compute_log_joint(self, X: Array) -> Array:
        """Return log prior + log density, (n_rows, n_classes), up to a constant for each row.

        A class that had no training rows gets -inf.
        """

    def _score_batch(self, X: Array) -> Array:
        joint = self.compute_log_joint(X)
        if joint.shape[1] == 1:
            return np.ones_like(joint)
        second, best = np.sort(joint, axis=1)[:, -2:].T[:, :, None]
        return np.clip(np.arcsinh(joint - np.where(joint == best, second, best)) / 4, -3, 3)


class CrossValidation(NamedTuple):
    #: Out-of-fold scores, (n_rows, n_classes).
    scores: Array
    #: Fitted on all rows; None if ``refit`` was false.
    classifier: Classifier | None
    #: False if the solver stopped at its step limit in any fit.
    converged: bool = True


class Learner(BaseModel, ABC):
    """A classification algorithm. Its fields are its hyperparameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @abstractmethod
    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> Classifier:
        """Fit a classifier to ``X`` (n_rows, n_features) and class indices ``labels`` (n_rows,)."""

    @abstractmethod
    def build_search_space(self, problem: Problem) -> SearchSpace:
        """Return the hyperparameter ranges to search for ``problem``."""

    def cross_validate(
        self, problem: Problem, refit: bool = False, progress: Progress = ignore_progress
    ) -> CrossValidation:
        """Return out-of-fold scores (n_rows, n_classes), and a fit on all rows if ``refit``."""
        splits = problem.split_folds()
        scores = np.empty((len(problem.labels), problem.n_classes))
        aggregator = ProgressAggregator(progress, len(splits) + refit)

        def run_fit(fold: int) -> Classifier | None:
            if fold == len(splits):
                return self._fit_rows(problem, slice(None), aggregator.create_callback(fold))
            train_rows, test_rows = splits[fold]
            scores[test_rows] = self._score_fold(
                problem, fold, train_rows, test_rows, aggregator.create_callback(fold)
            )
            return None

        return CrossValidation(scores, map_in_threads(run_fit, range(len(splits) + refit))[-1])

    def _score_fold(
        self, problem: Problem, fold: int, train_rows: Array, test_rows: Array, progress: Progress
    ) -> Array:
        classifier = self._fit_rows(problem, train_rows, scale_progress(progress, 0, 0.5))
        return classifier.predict_scores(problem.X[test_rows], scale_progress(progress, 0.5, 1))

    def _fit_rows(self, problem: Problem, rows: Array | slice, progress: Progress) -> Classifier:
        X, labels = problem.X[rows], problem.labels[rows]
        return self.fit(X, labels, problem.n_classes, problem.seed, progress)


class ProgressAggregator:
    """Report the mean progress of ``n_parts`` equal tasks, which may run concurrently."""

    def __init__(self, progress: Progress, n_parts: int) -> None:
        self._progress = progress
        self._fractions = [0.0] * n_parts

    def create_callback(self, index: int) -> Progress:
        def report_fraction(fraction: float) -> None:
            self._fractions[index] = fraction
            self._progress(sum(self._fractions) / len(self._fractions))

        return report_fraction


@storable("scaling")
@dataclass(frozen=True)
class Scaling:
    """An affine transform of each column: ``(X - centre) / divisor``."""

    centre: Array
    divisor: Array

    @classmethod
    def fit(cls, X: Array, standardise: bool = True) -> Scaling:
        """Fit z-scores (ddof=1), or the identity if not ``standardise``.

        A constant column is divided by 1.
        """
        if not standardise:
            return cls(np.zeros(X.shape[1]), np.ones(X.shape[1]))
        deviation = X.std(axis=0, ddof=min(1, len(X) - 1), dtype=np.float64)
        varies = (np.ptp(X, axis=0) > 0) & (deviation > 0)
        return cls(X.mean(axis=0, dtype=np.float64), np.where(varies, deviation, 1.0))

    def transform(self, X: Array) -> Array:
        scaled = X - self.centre
        scaled /= self.divisor
        return scaled


def compute_log_priors(labels: Array, n_classes: int) -> Array:
    """Return the log frequency of each class, (n_classes,); -inf for a class with no rows."""
    with np.errstate(divide="ignore"):
        return np.log(np.bincount(labels, minlength=n_classes) / len(labels))
