"""Nearest neighbours, with the distances and weights of MATLAB's fitcknn."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from pydantic import PositiveInt

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    PREDICTION_BATCH_SIZE,
    Classifier,
    Learner,
    Problem,
    Scaling,
)
from classifier_core.classifiers.kernels import VECTOR_MATH
from classifier_core.classifiers.tuning.search_space import Choice, LogRange, SearchSpace
from classifier_core.jit import compile_kernel
from classifier_core.parallel import split_range
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

Distance = Literal[
    "cityblock", "chebychev", "correlation", "cosine", "euclidean", "hamming", "jaccard",
    "mahalanobis", "minkowski", "seuclidean", "spearman",
]  # fmt: skip
VoteWeight = Literal["equal", "inverse", "squared inverse"]

_ANGULAR_DISTANCES = ("correlation", "cosine", "spearman")
_ELEMENTWISE_DISTANCES = ("cityblock", "chebychev", "minkowski", "hamming", "jaccard")


@storable("knn-metric")
@dataclass(frozen=True)
class Metric:
    """A distance, and the transform that reduces it to a Euclidean or elementwise one."""

    distance: Distance
    scaling: Scaling
    whitening: Array | None

    @classmethod
    def fit(cls, X: Array, distance: Distance, standardise: bool) -> Metric:
        scaling = Scaling.fit(X, standardise or distance in ("seuclidean", "mahalanobis"))
        if distance != "mahalanobis":
            return cls(distance, scaling, None)
        scaled = scaling.transform(X)
        variances, axes = np.linalg.eigh(scaled.T @ scaled / max(len(X) - 1, 1))
        nonzero = variances > 1e-8
        return cls(distance, scaling, axes[:, nonzero] / np.sqrt(variances[nonzero]))

    def transform(self, X: Array) -> Array:
        X = self.scaling.transform(X)
        if self.whitening is not None:
            X = X @ self.whitening
        if self.distance == "spearman":
            X = _rank_rows(X)
        if self.distance in ("correlation", "spearman"):
            X = (X - X.mean(axis=1, keepdims=True)) * (np.ptp(X, axis=1, keepdims=True) > 0)
        if self.distance in _ANGULAR_DISTANCES:
            X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
        return np.ascontiguousarray(X, np.float32)


@storable("knn")
@dataclass(frozen=True)
class KnnModel(Classifier):
    metric: Metric
    #: The training rows after ``metric.transform``.
    vectors: Array
    labels: Array
    n_classes: int
    neighbours: int
    weight: VoteWeight

    def find_neighbours(self, X: Array, count: int) -> tuple[Array, Array]:
        """Return the distances and labels of the nearest training rows, each (n_rows, count).

        The lower row index wins a tie.
        """
        distances = self._compute_distances(self.metric.transform(X))
        # Non-negative floats sort as their bit patterns do. With the row index in the low bits, one
        # integer sort orders the distances and breaks ties.
        keys = distances.view(np.uint32).astype(np.uint64) << 32
        keys |= np.arange(len(self.vectors), dtype=np.uint64)
        if count < len(self.vectors):
            keys = np.partition(keys, count - 1, axis=1)[:, :count]
        keys = np.sort(keys, axis=1)
        return (keys >> 32).astype(np.uint32).view(np.float32), self.labels[keys.astype(np.uint32)]

    def _compute_distances(self, queries: Array) -> Array:
        if self.vectors.shape[1:] != queries.shape[1:]:
            raise ValueError(f"Expected {self.vectors.shape[1:]} features, not {queries.shape[1]}.")
        distance = self.metric.distance
        if distance in _ELEMENTWISE_DISTANCES:
            vectors = np.ascontiguousarray(self.vectors, np.float32)
            distances = np.empty((len(queries), len(vectors)), np.float32)
            _compute_elementwise_distances(
                queries, vectors, _ELEMENTWISE_DISTANCES.index(distance), distances
            )
            return np.cbrt(distances) if distance == "minkowski" else distances
        vectors, norms = self._float64_vectors
        queries = queries.astype(np.float64)
        query_norms = np.einsum("ij,ij->i", queries, queries)[:, None]
        norm_sums = query_norms + norms
        squared = norm_sums - 2 * queries @ vectors.T
        squared[squared < 1e-13 * norm_sums] = 0  # Cancel the rounding error of duplicates.
        if distance in _ANGULAR_DISTANCES:
            return np.where((query_norms > 0) & (norms > 0), squared / 2, 1).astype(np.float32)
        return np.sqrt(squared).astype(np.float32)

    @cached_property
    def _float64_vectors(self) -> tuple[Array, Array]:
        vectors = self.vectors.astype(np.float64)
        return vectors, np.einsum("ij,ij->i", vectors, vectors)

    def _score_batch(self, X: Array) -> Array:
        return _count_weighted_votes(
            *self.find_neighbours(X, self.neighbours), self.weight, self.n_classes
        )


class Knn(Learner):
    """k-nearest neighbours. A class's score is its fraction of the weighted vote."""

    neighbours: PositiveInt = 1
    distance: Distance = "euclidean"
    weight: VoteWeight = "equal"
    standardise: bool = False

    def build_search_space(self, problem: Problem) -> SearchSpace:
        return {
            "neighbours": LogRange(1, _compute_max_neighbours(problem), integer=True),
            "distance": Choice(get_args(Distance)),
            "weight": Choice(get_args(VoteWeight)),
            "standardise": Choice((False, True)),
        }

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> KnnModel:
        metric = Metric.fit(X, self.distance, self.standardise)
        labels = labels.astype(np.min_scalar_type(n_classes))
        return KnnModel(
            metric, metric.transform(X), labels, n_classes, self.neighbours, self.weight
        )

    def _score_fold(
        self, problem: Problem, fold: int, train_rows: Array, test_rows: Array, progress: Progress
    ) -> Array:
        if not problem.is_tuning:
            return super()._score_fold(problem, fold, train_rows, test_rows, progress)
        count = max(self.neighbours, _compute_max_neighbours(problem))

        def rank_neighbours() -> tuple[Array, ...]:
            model = self.fit(problem.X[train_rows], problem.labels[train_rows], problem.n_classes)
            parts = [
                model.find_neighbours(problem.X[test_rows[b]], count)
                for b in split_range(len(test_rows), PREDICTION_BATCH_SIZE)
            ]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))

        scaled = self.standardise or self.distance in ("seuclidean", "mahalanobis", "hamming")
        distance = "euclidean" if self.distance == "seuclidean" else self.distance
        distances, labels = problem.get_or_compute(
            ("knn", fold, distance, scaled, count), rank_neighbours
        )
        k = self.neighbours
        return _count_weighted_votes(
            distances[:, :k], labels[:, :k], self.weight, problem.n_classes
        )


def _compute_max_neighbours(problem: Problem) -> int:
    return max(2, round(len(problem.labels) / 2))


def _count_weighted_votes(
    distances: Array, labels: Array, weight: VoteWeight, n_classes: int
) -> Array:
    """Return each class's fraction of the neighbours' votes, (n_rows, n_classes)."""
    weights = np.ones(distances.shape)
    if weight != "equal":
        # Weights are relative to the nearest distance. If that is 0, only duplicates vote.
        np.divide(distances[:, :1], distances, out=weights, where=distances > distances[:, :1])
    if weight == "squared inverse":
        weights *= weights
    bin_indices = labels + n_classes * np.arange(len(labels))[:, None]
    votes = np.bincount(bin_indices.ravel(), weights.ravel(), len(labels) * n_classes)
    return votes.reshape(len(labels), n_classes) / weights.sum(axis=1, keepdims=True)


def _rank_rows(X: Array) -> Array:
    """Rank the values within each row, from 1; ties get their mean rank."""
    # Importing scipy.stats for this would cost a prediction most of a second.
    ranks = np.empty(X.shape)
    _fill_ranks(np.ascontiguousarray(X, np.float64), np.ascontiguousarray(np.argsort(X)), ranks)
    return ranks


@compile_kernel()
def _fill_ranks(X: Array, order: Array, ranks: Array) -> None:
    width = X.shape[1]
    for i in range(len(X)):
        start = 0
        for stop in range(1, width + 1):
            if stop == width or X[i, order[i, stop]] != X[i, order[i, start]]:
                for position in range(start, stop):
                    ranks[i, order[i, position]] = (start + stop + 1) / 2
                start = stop


@compile_kernel(fastmath=VECTOR_MATH)
def _compute_elementwise_distances(queries: Array, vectors: Array, kind: int, out: Array) -> None:
    """Write distances of type ``_ELEMENTWISE_DISTANCES[kind]`` to ``out``; Minkowski's cubed."""
    width, zero = queries.shape[1], np.float32(0)
    for j in range(len(vectors)):
        b = vectors[j]
        has_zeros = kind == 4 and np.count_nonzero(b) < width
        for i in range(len(queries)):
            a = queries[i]
            total = np.float32(0)
            if kind == 0:
                for c in range(width):
                    total += abs(a[c] - b[c])
            elif kind == 1:
                bits = np.int32(0)  # A maximum vectorises for integers, not for floats.
                for c in range(width):
                    bits = max(bits, np.float32(abs(a[c] - b[c])).view(np.int32))
                total = np.int32(bits).view(np.float32)
            elif kind == 2:
                for c in range(width):
                    difference = abs(a[c] - b[c])
                    total += difference * difference * difference
            else:
                # Integer counts vectorise better. Hamming divides by all columns, Jaccard by those
                # that are not 0 in both rows.
                unequal_count, zero_count = np.int32(0), np.int32(0)
                for c in range(width):
                    unequal_count = np.int32(unequal_count + (a[c] != b[c]))
                if kind == 4 and has_zeros:
                    for c in range(width):
                        zero_count = np.int32(zero_count + (abs(a[c]) + abs(b[c]) == zero))
                total = np.float32(unequal_count) / np.float32(max(width - zero_count, 1))
            out[i, j] = total
