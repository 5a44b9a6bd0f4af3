"""Classification metrics. Classes are indices from 0; label arrays have the shape (n_rows,)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from classifier_core.arrays import Array


class ClassCounts(NamedTuple):
    """The true positives, actual rows and predicted rows, each of shape (n_classes,)."""

    correct: Array
    actual: Array
    predicted: Array

    @classmethod
    def from_labels(cls, truth: Array, predicted: Array, n_classes: int = 0) -> ClassCounts:
        size = max(n_classes, int(truth.max()) + 1, int(predicted.max()) + 1)
        rows = truth[truth == predicted], truth, predicted
        return cls(*(np.bincount(classes, minlength=size) for classes in rows))


def compute_confusion_matrix(truth: Array, predicted: Array, n_classes: int) -> Array:
    """Return counts of shape (n_classes, n_classes), with the true classes as rows."""
    cells = np.bincount(truth.astype(np.int64) * n_classes + predicted, minlength=n_classes**2)
    return cells.reshape(n_classes, n_classes)


def divide_or_nan(numerator: Array, denominator: Array) -> Array:
    """Return ``numerator / denominator``, with NaN where the denominator is 0."""
    return np.divide(
        numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0
    )


def compute_recalls(counts: ClassCounts) -> Array:
    return divide_or_nan(counts.correct, counts.actual)


def compute_precisions(counts: ClassCounts) -> Array:
    return divide_or_nan(counts.correct, counts.predicted)


def compute_f1_scores(counts: ClassCounts) -> Array:
    return divide_or_nan(2 * counts.correct, counts.actual + counts.predicted)


def compute_balanced_accuracy(truth: Array, predicted: Array) -> float:
    """Return the mean recall of the classes in ``truth``."""
    counts = ClassCounts.from_labels(truth, predicted)
    return float(np.nansum(compute_recalls(counts)) / np.count_nonzero(counts.actual))


def count_lower_scores(scores: Array, reference_scores: Array) -> Array:
    """Count the ``reference_scores`` below each of ``scores``. A tie counts as 0.5."""
    reference_scores = np.sort(reference_scores)
    return (
        np.searchsorted(reference_scores, scores, "left")
        + np.searchsorted(reference_scores, scores, "right")
    ) / 2


# These two replace scikit-learn's, whose import alone would add 0.6 s to a run of the default
# method. See benchmarks/custom_kernels.py.
def compute_auc(positive: Array, scores: Array) -> float | None:
    """Return the area under the ROC curve, or None if the mask ``positive`` is constant."""
    if positive.all() or not positive.any():
        return None
    # Searching is several times quicker for scores that are in order.
    lower_counts = count_lower_scores(np.sort(scores[positive]), scores[~positive])
    return float(lower_counts.mean() / np.count_nonzero(~positive))


def compute_roc_points(
    positive: Array, scores: Array, max_points: int = 120
) -> tuple[Array, Array]:
    """Return the false and true positive rates of at most ``max_points`` points on the curve."""
    order = np.argsort(-scores)
    last_of_ties = np.append(np.diff(scores[order]) != 0, True)
    true_rates = np.append(0, np.cumsum(positive[order])[last_of_ties]) / positive.sum()
    false_rates = np.append(0, np.cumsum(~positive[order])[last_of_ties]) / (~positive).sum()
    indices = np.unique(
        np.searchsorted(true_rates + false_rates, np.linspace(0, 2, max_points)).clip(
            max=len(true_rates) - 1
        )
    )
    return false_rates[indices], true_rates[indices]
