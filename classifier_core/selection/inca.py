"""Iterative NCA (INCA): choose the number of ranked features by the error of a 1-NN classifier."""

from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress

#: The query rows and reference rows whose distances are updated together, within the L1 cache.
ROWS_PER_BLOCK, REFERENCES_PER_TILE = 4, 1024
#: Rows in one thread-pool task.
ROWS_PER_TASK = 64


@dataclass(frozen=True)
class SizeSweep:
    """The cross-validated error for each number of features."""

    sizes: Array
    errors: Array

    @property
    def best_size(self) -> int:
        """The size with the lowest error; the smallest, on a tie."""
        return int(self.sizes[self.errors.round(12).argmin()])


def sweep_sizes(
    ranked: Array,
    labels: Array,
    folds: Array,
    min_size: int = 1,
    balanced: bool = False,
    progress: Progress = ignore_progress,
) -> SizeSweep:
    """Cross-validate a Euclidean 1-NN classifier on the first ``k`` columns, for every ``k``.

    Parameters
    ----------
    ranked : ndarray of shape (n_rows, n_features)
        Scaled features, best first.
    labels, folds : ndarray of shape (n_rows,)
        A row's neighbour is sought in the other folds.
    min_size : int
        The first ``k``, capped at the number of columns.
    balanced : bool
        Whether classes, rather than rows, count equally in the error.
    progress : callable

    Returns
    -------
    sweep : SizeSweep
    """
    ranked = np.ascontiguousarray(ranked, np.float32)
    sizes = np.arange(min(min_size, ranked.shape[1]), ranked.shape[1] + 1)
    _, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    is_wrong = np.ones((len(labels), len(sizes)), bool)

    def validate_fold(fold: int, report: Progress) -> None:
        test_rows, train_rows = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        columns, train_classes = ranked.T.take(train_rows, axis=1), class_indices[train_rows]

        def classify_rows(batch: slice) -> None:
            rows = test_rows[batch]
            nearest = _find_nearest_by_size(ranked[rows], columns, len(sizes))
            is_wrong[rows] = train_classes[nearest] != class_indices[rows, None]

        if len(train_rows):
            map_in_threads(classify_rows, split_range(len(test_rows), ROWS_PER_TASK), report)

    fold_values = np.unique(folds)
    bounds = np.linspace(0, 1, len(fold_values) + 1)
    for index, fold in enumerate(fold_values):
        validate_fold(fold, scale_progress(progress, bounds[index], bounds[index + 1]))
    error_counts = np.array(
        [is_wrong[class_indices == index].sum(axis=0) for index in range(len(class_sizes))]
    )
    if balanced:
        return SizeSweep(sizes, (error_counts / class_sizes[:, None]).mean(axis=0))
    return SizeSweep(sizes, error_counts.sum(axis=0) / len(labels))


@compile_kernel(fastmath={"contract"})
def _find_nearest_by_size(queries: Array, columns: Array, size_count: int) -> Array:
    """Return each query's nearest reference on the first ``k`` features, for the last sizes ``k``.

    ``queries`` is (n_queries, n_features), and ``columns`` is (n_features, n_references). The
    result is (n_queries, size_count).
    """
    skipped = len(columns) - size_count
    nearest = np.zeros((len(queries), size_count), np.int32)
    # Distances are compared as int32, in the same order: only an integer minimum vectorises.
    max_bits = np.int32(2**31 - 1)
    nearest_bits = np.full((len(queries), size_count), max_bits, np.int32)
    for left in range(0, columns.shape[1], REFERENCES_PER_TILE):
        width = min(REFERENCES_PER_TILE, columns.shape[1] - left)
        for start in range(0, len(queries), ROWS_PER_BLOCK):
            distances = np.zeros((min(ROWS_PER_BLOCK, len(queries) - start), width), np.float32)
            bits, tile_nearest = distances.view(np.int32), np.zeros(len(distances), np.int64)
            for k in range(len(columns)):
                column = columns[k, left : left + width]
                for i in range(len(distances)):
                    value, min_bits = queries[start + i, k], max_bits
                    for j in range(width):
                        difference = column[j] - value
                        distance = distances[i, j] + difference * difference
                        distances[i, j] = distance
                        min_bits = min(min_bits, np.float32(distance).view(np.int32))
                    if k < skipped or min_bits >= nearest_bits[start + i, k - skipped]:
                        continue
                    # One more column seldom changes the neighbour, so the search is seldom needed.
                    if bits[i, tile_nearest[i]] != min_bits:
                        tile_nearest[i] = 0
                        while bits[i, tile_nearest[i]] != min_bits:
                            tile_nearest[i] += 1
                    nearest_bits[start + i, k - skipped] = min_bits
                    nearest[start + i, k - skipped] = left + tile_nearest[i]
    return nearest
