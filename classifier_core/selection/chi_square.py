"""Ranking features by a chi-square test of independence, as MATLAB's ``fscchi2`` does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel
from classifier_core.parallel import map_in_threads, split_range

BIN_COUNT = 10
#: The columns in one task, and in one histogram pass, whose counters then fit the CPU cache. Powers
#: of two would cause cache conflict misses between a tile's rows.
TILE_WIDTH, STRIP_WIDTH = 496, 124


@dataclass(frozen=True)
class ChiSquareResult:
    """Pearson's statistic and its degrees of freedom, for each column."""

    statistics: Array
    degrees_of_freedom: Array

    @classmethod
    def concatenate(cls, parts: Sequence[ChiSquareResult]) -> ChiSquareResult:
        """Join the results for consecutive ranges of columns."""
        statistics = np.concatenate([part.statistics for part in parts])
        return cls(statistics, np.concatenate([part.degrees_of_freedom for part in parts]))

    def compute_scores(self) -> Array:
        """Return ``-ln p``: 0 for a constant column, and infinite where ``p`` underflows."""
        from scipy.special import chdtrc  # Slow to import, and a prediction never needs it.

        p_values = chdtrc(np.maximum(self.degrees_of_freedom, 1), self.statistics)
        with np.errstate(divide="ignore"):
            return np.where(self.degrees_of_freedom > 0, np.abs(np.log(p_values)), 0.0)

    def select_best(self, count: int) -> Array:
        """Return the indices of the ``count`` highest-scoring columns, best first.

        The statistic orders infinite scores; other ties keep the column order.
        """
        # P-values are slow, so first shortlist by the statistic, within each degree of freedom.
        shortlisted = np.zeros(len(self.statistics), bool)
        for degrees in np.flatnonzero(np.bincount(self.degrees_of_freedom)):
            mask = self.degrees_of_freedom == degrees
            statistics = self.statistics[mask]
            cutoff_index = max(len(statistics) - count, 0)
            shortlisted[mask] = statistics >= np.partition(statistics, cutoff_index)[cutoff_index]
        columns = np.flatnonzero(shortlisted)
        shortlist = ChiSquareResult(self.statistics[columns], self.degrees_of_freedom[columns])
        scores = shortlist.compute_scores()
        return columns[np.lexsort((-shortlist.statistics * np.isinf(scores), -scores))[:count]]


def compute_chi_square(X: Array, labels: Array) -> ChiSquareResult:
    """Test each column, discretised into at most ten quantile bins, against the classes.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
        Only the order of a column's values matters, so it needs no scaling.
    labels : ndarray of shape (n_rows,)

    Returns
    -------
    result : ChiSquareResult
    """
    class_indices = np.unique(labels, return_inverse=True)[1]
    tiles = [X[:, columns] for columns in split_range(X.shape[1], TILE_WIDTH)]
    return ChiSquareResult.concatenate(
        map_in_threads(lambda tile: _compute_tile_statistics(tile, class_indices), tiles)
    )


def _compute_tile_statistics(X: Array, class_indices: Array) -> ChiSquareResult:
    # Each bin is closed on the right, at the value with this rank.
    ranks = -(-np.arange(1, BIN_COUNT + 1) * len(X) // BIN_COUNT)
    class_sizes = np.bincount(class_indices)
    # For each class, edge and column: how many rows lie at or below that edge.
    cumulative = np.zeros((len(class_sizes), BIN_COUNT + 1, X.shape[1]), np.int32)
    if X.dtype == np.uint8:
        _count_bytes(np.ascontiguousarray(X), class_indices, ranks, cumulative)
    else:
        X = np.ascontiguousarray(X, np.result_type(X.dtype, np.float32))
        ordered = X.T.copy()
        ordered.sort()
        _count_up_to_edges(X, class_indices, ordered[:, ranks - 1].T.copy(), cumulative)
    statistics, filled_bins = np.zeros(X.shape[1]), np.zeros(X.shape[1], np.int64)
    _add_pearson_terms(cumulative, class_sizes / len(X), statistics, filled_bins)
    return ChiSquareResult(statistics, (filled_bins - 1) * (len(class_sizes) - 1))


@compile_kernel()
def _count_bytes(X: Array, class_indices: Array, ranks: Array, cumulative: Array) -> None:
    """Fill ``cumulative`` for uint8 columns from their histograms, which avoids sorting."""
    histogram = np.zeros((256, len(cumulative), STRIP_WIDTH), np.int32)
    for left in range(0, X.shape[1], STRIP_WIDTH):
        width = min(STRIP_WIDTH, X.shape[1] - left)
        for i in range(len(X)):
            row, label = X[i, left:], np.uint64(class_indices[i])
            for j in range(width):
                histogram[row[j], label, j] += 1
        for j in range(width):
            value = row_count = 0
            for edge in range(BIN_COUNT):
                for c in range(len(cumulative)):
                    cumulative[c, edge + 1, left + j] = cumulative[c, edge, left + j]
                while row_count < ranks[edge]:
                    for c in range(len(cumulative)):
                        row_count += histogram[value, c, j]
                        cumulative[c, edge + 1, left + j] += histogram[value, c, j]
                        histogram[value, c, j] = 0
                    value += 1


@compile_kernel()
def _count_up_to_edges(X: Array, class_indices: Array, edges: Array, cumulative: Array) -> None:
    for i in range(len(X)):
        for edge in range(len(edges)):
            counts = cumulative[class_indices[i], edge + 1]
            for j in range(X.shape[1]):
                counts[j] += X[i, j] <= edges[edge, j]


@compile_kernel(error_model="numpy")
def _add_pearson_terms(
    cumulative: Array, class_fractions: Array, statistics: Array, filled: Array
) -> None:
    sizes = np.zeros(len(statistics), np.int32)
    for b in range(BIN_COUNT):
        for c in range(len(class_fractions)):
            for j in range(len(sizes)):
                sizes[j] += cumulative[c, b + 1, j] - cumulative[c, b, j]
        for c in range(len(class_fractions)):
            for j in range(len(sizes)):
                expected = class_fractions[c] * sizes[j]
                excess = cumulative[c, b + 1, j] - cumulative[c, b, j] - expected
                statistics[j] += excess * excess / expected if sizes[j] else 0.0
        for j in range(len(sizes)):
            filled[j] += sizes[j] > 0
            sizes[j] = 0
