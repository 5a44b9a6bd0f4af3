"""Classification trees, grown best-first, so that a smaller tree is a prefix of a larger one."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from pydantic import PositiveInt

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Classifier, Learner, Problem
from classifier_core.classifiers.tuning.search_space import Choice, LogRange, SearchSpace
from classifier_core.jit import compile_kernel
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

Criterion = Literal["gini", "deviance", "twoing"]

_MIN_PARENT_SIZE = 10


@storable("tree")
@dataclass(frozen=True)
class TreeModel(Classifier):
    """A tree as arrays indexed by node. Split s created the nodes 2s + 1 and 2s + 2."""

    #: The left child, which takes the values below the threshold; 0 for a leaf.
    children: Array
    columns: Array
    thresholds: Array
    #: (n_nodes, n_classes): the number of training rows in each node.
    counts: Array

    def prune_splits(self, n_splits: int) -> TreeModel:
        """Keep the first ``n_splits``, then merge sibling leaves that do not reduce the errors."""
        prefix = slice(2 * n_splits + 1)
        children = np.where(self.children[prefix] < prefix.stop, self.children[prefix], 0)
        correct_counts = self.counts[prefix].max(axis=1)
        while True:
            parents = np.flatnonzero(children)
            left = children[parents]
            has_two_leaves = (children[left] == 0) & (children[left + 1] == 0)
            redundant = parents[
                has_two_leaves
                & (correct_counts[left] + correct_counts[left + 1] <= correct_counts[parents])
            ]
            if not len(redundant):
                break
            children[redundant] = 0
        return TreeModel(
            children, self.columns[prefix], self.thresholds[prefix], self.counts[prefix]
        )

    def find_leaves(self, X: Array) -> Array:
        """Return the index of the leaf for each row of ``X`` (n_rows, n_features)."""
        nodes, rows = np.zeros(len(X), np.intp), np.arange(len(X))
        # A child's index exceeds its parent's. Requiring that ends the loop for a corrupt tree too.
        while len(rows := rows[self.children[nodes[rows]] > nodes[rows]]):
            current_nodes = nodes[rows]
            values = X[rows, self.columns[current_nodes]].astype(np.float32)
            nodes[rows] = self.children[current_nodes] + (values >= self.thresholds[current_nodes])
        return nodes

    def _score_batch(self, X: Array) -> Array:
        counts = self.counts[self.find_leaves(X)]
        return counts / counts.sum(axis=1, keepdims=True)


class Tree(Learner):
    """A classification tree. Its scores are the class frequencies in a leaf."""

    #: The maximum number of splits; None sets no limit.
    splits: PositiveInt | None = None
    criterion: Criterion = "gini"
    smallest_leaf: PositiveInt = 1

    def build_search_space(self, problem: Problem) -> SearchSpace:
        return {
            "splits": LogRange(1, max(2, len(problem.labels) - 1), integer=True),
            "criterion": Choice(get_args(Criterion)[: 3 if problem.n_classes > 2 else 2]),
        }

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> TreeModel:
        n_splits = self.splits or len(X)
        return self._grow_tree(X, labels, n_classes, n_splits, progress).prune_splits(n_splits)

    def _score_fold(
        self, problem: Problem, fold: int, train_rows: Array, test_rows: Array, progress: Progress
    ) -> Array:
        if not problem.is_tuning:
            return super()._score_fold(problem, fold, train_rows, test_rows, progress)

        def grow_full_tree() -> tuple[TreeModel, Array]:
            X, labels = problem.X[train_rows], problem.labels[train_rows]
            return self._grow_tree(X, labels, problem.n_classes, len(X), progress), problem.X[
                test_rows
            ]

        tree, held_out = problem.get_or_compute(
            ("tree", fold, self.criterion, self.smallest_leaf), grow_full_tree
        )
        return tree.prune_splits(self.splits or len(train_rows))._score_batch(held_out)

    def _grow_tree(
        self, X: Array, labels: Array, n_classes: int, n_splits: int, progress: Progress
    ) -> TreeModel:
        n, labels = len(X), labels.astype(np.uint32)
        values = np.ascontiguousarray(X.T, np.float32)
        # Each column is sorted once. A node owns the same range start:stop of every column's order.
        order = np.argsort(values).astype(np.uint32)
        row_counts = np.arange(n + 1.0)
        terms = (
            row_counts * np.log(np.maximum(row_counts, 1))
            if self.criterion == "deviance"
            else row_counts**2
        )
        criterion = get_args(Criterion).index(self.criterion)
        size = 2 * min(n_splits, n) + 1
        children, columns = np.zeros(size, np.int32), np.zeros(size, np.int32)
        thresholds = np.zeros(size)
        counts: list[Array] = []
        split_heap: list[tuple[float, int, int, int, int, int]] = []

        def add_node(start: int, stop: int) -> None:
            class_counts = np.bincount(labels[order[0, start:stop]], minlength=n_classes)
            if stop - start >= max(
                _MIN_PARENT_SIZE, 2 * self.smallest_leaf, class_counts.max() + 1
            ):
                gain, column, cut = _find_best_split(
                    values,
                    order,
                    start,
                    stop,
                    labels,
                    class_counts,
                    criterion,
                    terms,
                    self.smallest_leaf,
                )
                if cut:
                    heapq.heappush(
                        split_heap, (-gain, len(counts), column, start, start + cut, stop)
                    )
            counts.append(class_counts)

        add_node(0, n)
        while split_heap and len(counts) < size:
            _, node, column, start, cut, stop = heapq.heappop(split_heap)
            children[node], columns[node] = len(counts), column
            thresholds[node] = values[column, order[column, cut - 1 : cut + 1]].mean(dtype=float)
            _partition_rows(order, start, cut, stop, column)
            add_node(start, cut)
            add_node(cut, stop)
            progress(len(counts) / size)
        used = slice(len(counts))
        return TreeModel(children[used], columns[used], thresholds[used], np.array(counts))


@compile_kernel(error_model="numpy")
def _find_best_split(
    values: Array,
    order: Array,
    start: int,
    stop: int,
    labels: Array,
    counts: Array,
    criterion: int,
    terms: Array,
    min_leaf_size: int,
) -> tuple[float, int, int]:
    """Return the best split's gain, column and left row count; the count is 0 if none gains.

    ``terms[c]`` is c squared for Gini and c log c for deviance. Both impurities follow from its sum
    over the classes, of which one term changes when a row moves to the left child.
    """
    n = stop - start
    parent_sum = 0.0
    for count in counts:
        parent_sum += terms[count]
    best_gain, best_column, best_cut = 1e-9, 0, 0
    left = np.empty(len(counts), np.int64)
    for column in range(len(values)):
        rows, column_values = order[column, start:stop], values[column]
        if column_values[rows[0]] == column_values[rows[n - 1]]:
            continue
        for k in range(len(left)):
            left[k] = 0
        left_sum, right_sum = 0.0, parent_sum
        for cut in range(1, n - min_leaf_size + 1):
            label = labels[rows[cut - 1]]
            left_count, right_count = left[label], counts[label] - left[label]
            left[label] = left_count + 1
            left_sum += terms[left_count + 1] - terms[left_count]
            right_sum += terms[right_count - 1] - terms[right_count]
            if cut < min_leaf_size or column_values[rows[cut - 1]] == column_values[rows[cut]]:
                continue
            if criterion == 0:
                gain = left_sum / cut + right_sum / (n - cut) - parent_sum / n
            elif criterion == 1:
                gain = left_sum - terms[cut] + right_sum - terms[n - cut] - parent_sum + terms[n]
            else:
                difference = 0
                for k in range(len(left)):
                    difference += abs(left[k] * n - counts[k] * cut)
                gain = float(difference) ** 2 / (float(n) * cut * (n - cut))
            if gain > best_gain + 1e-9:
                best_gain, best_column, best_cut = gain, column, cut
    return best_gain, best_column, best_cut


@compile_kernel()
def _partition_rows(order: Array, start: int, cut: int, stop: int, split_column: int) -> None:
    """Stably partition each column's ``order[start:stop]`` as ``cut`` divides ``split_column``."""
    goes_left = np.zeros(order.shape[1], np.uint8)
    for row in order[split_column, start:cut]:
        goes_left[row] = 1
    right = np.empty(stop - start, np.uint32)
    for column in range(len(order)):
        rows = order[column, start:stop]
        n_left = 0
        for t in range(len(rows)):
            row = rows[t]
            rows[n_left] = right[t - n_left] = row  # Branchless: write to both sides.
            n_left += goes_left[row]
        for t in range(n_left, len(rows)):
            rows[t] = right[t - n_left]
