"""Active learning beside labelling in random order, and the recall of planted label errors."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from benchmarks.harness import Table, cache_result, choose_size, format_scores
from benchmarks.inputs import DATASETS
from benchmarks.training import (
    SEEDS,
    build_training_set,
    compute_validation_score,
    load_fusion_features,
    load_validation_split,
)
from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import compute_squared_distances
from classifier_core.labelling.embedding import embed_features
from classifier_core.labelling.label_errors import find_label_errors
from classifier_core.labelling.suggestions import suggest_labels

#: The number of labels at which a dataset is scored.
LABEL_BUDGETS = choose_size({"fetal-planes": 200, "blood-cells": 500}, smoke={})
DEFAULT_LABEL_BUDGET, ROUND_SIZE = choose_size((300, 25), smoke=(20, 10))
ERROR_FRACTION = 0.05


def measure_active_learning() -> Table:
    yield "", "Active", "Random order", "All labels"
    for name in DATASETS:
        budget = LABEL_BUDGETS.get(name, DEFAULT_LABEL_BUDGET)
        scores = [
            [*score_labelling(name, budget, seed), compute_validation_score(name, "fusion", seed)]
            for seed in SEEDS
        ]
        yield f"{name}, {budget} labels", *(f"{score:.1%}" for score in np.mean(scores, axis=0))


@cache_result
def score_labelling(name: str, budget: int, seed: int) -> list[float]:
    """Return the balanced accuracies from ``budget`` requested labels, and from random ones.

    Each fold in turn is held out, and the other images are the pool to label.
    """
    items, truth, groups, folds = load_validation_split(name, seed)
    features, method = load_fusion_features(name, items)
    points, rng = np.hstack(embed_features(features, method)), np.random.default_rng(seed)
    predicted = np.empty((2, len(truth)), np.int64)
    for fold in np.unique(folds):
        pool, held_out = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        requested = _request_labels(points[pool], truth[pool], groups[pool], budget, seed)
        for index, rows in enumerate([pool[requested], rng.permutation(pool)[:budget]]):
            classes, labels = np.unique(truth[rows], return_inverse=True)
            training = build_training_set(features.select_rows(rows), labels, groups[rows])
            predictor = method.fit(training).predictor
            assert predictor
            output = predictor.predict(features.select_rows(held_out))
            predicted[index, held_out] = classes[output.labels]
    return [float(balanced_accuracy_score(truth, each)) for each in predicted]


def _request_labels(points: Array, truth: Array, groups: Array, budget: int, seed: int) -> Array:
    """Return the rows that active learning requests, in rounds of ``ROUND_SIZE``."""
    labels: list[str | None] = [None] * len(points)
    for _ in range(budget // ROUND_SIZE):
        suggestions = suggest_labels(points, labels, groups, count=ROUND_SIZE, seed=seed)
        for row in suggestions.requested_rows:
            labels[row] = str(truth[row])
    return np.flatnonzero([label is not None for label in labels])


def measure_label_errors() -> Table:
    yield "", "Any other class", "The most similar class", "Listed, none planted"
    for name in DATASETS:
        items, labels, groups, _ = load_validation_split(name, 0)
        points = np.hstack(embed_features(*load_fusion_features(name, items)))
        recalls = [list(_generate_recalls(points, labels, groups, flag)) for flag in (False, True)]
        listed_count = len(find_label_errors(points, list(map(str, labels)), groups))
        yield name, *map(format_scores, recalls), f"{listed_count / len(points):.1%}"


def _generate_recalls(
    points: Array, labels: Array, groups: Array, is_similar: bool
) -> Iterator[float]:
    """Yield, for each seed, the fraction of the planted errors among as many first entries."""
    class_count, error_count = labels.max() + 1, round(ERROR_FRACTION * len(labels))
    centres = np.array([points[labels == label].mean(axis=0) for label in range(class_count)])
    nearest_classes = compute_squared_distances(centres, centres).argsort(axis=1)[:, 1]
    for seed in SEEDS:
        rng, noisy = np.random.default_rng(seed), labels.copy()
        planted = rng.permutation(len(labels))[:error_count]
        if is_similar:
            noisy[planted] = nearest_classes[labels[planted]]
        else:
            noisy[planted] += rng.integers(1, class_count, error_count)
        errors = find_label_errors(points, list(map(str, noisy % class_count)), groups)
        yield float(np.isin(planted, [error.row for error in errors[:error_count]]).mean())
