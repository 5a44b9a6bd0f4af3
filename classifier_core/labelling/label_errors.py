"""Rank probable label errors by predictions that never saw the image's group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import fit_kernel_ridge
from classifier_core.evaluation.folds import assign_folds
from classifier_core.evaluation.sampling import sample_weighted
from classifier_core.parallel import limit_blas_threads

_FOLD_COUNT = 10
_MAX_LANDMARKS = 1_536
_RIDGE = 0.2
#: Points without the backbone's part are closer, and their kernel would be too wide for the ridge.
_MIN_MEAN_SQUARED_DISTANCE = 0.6
#: A label is disputed only if the other folds hold this many images of its class.
MIN_TRAINING_IMAGES = 5
_MIN_PROBABILITY = 0.5
#: The standard errors by which the held-out accuracy must exceed chance.
_MIN_Z_SCORE = 3.0


@dataclass(frozen=True)
class LabelError:
    row: int
    suggested_label: str
    #: The held-out probability of ``suggested_label``.
    probability: float


def find_label_errors(
    points: Array, labels: Sequence[str | None], groups: Array, seed: int = 0
) -> list[LabelError]:
    """Return the rows that probably belong to another class, the most probable errors first.

    Parameters
    ----------
    points : float32 ndarray of shape (n_rows, n_dimensions)
        As ``DatasetEmbedding.select_points`` returns them.
    labels : sequence of length n_rows
        None for an unlabelled row.
    groups : ndarray of shape (n_rows,)
        A row is predicted by a model that was fitted without its group.
    """
    rows = np.flatnonzero([label is not None for label in labels])
    names = np.array([label for label in labels if label is not None], str)
    classes, targets = np.unique(names, return_inverse=True)
    if len(classes) < 2 or len(np.unique(groups[rows])) < 2:
        return []
    folds = assign_folds(targets, groups[rows], _FOLD_COUNT, seed)
    scores = _predict_held_out_scores(points[rows], targets, folds, seed)
    counts = np.zeros((folds.max() + 1, len(classes)), np.int64)
    np.add.at(counts, (folds, targets), 1)
    is_learnable = (counts.sum(axis=0) - counts)[folds, targets] >= MIN_TRAINING_IMAGES
    rows, targets, scores = rows[is_learnable], targets[is_learnable], scores[is_learnable]
    predicted = scores.argmax(axis=1)
    if not _exceeds_chance(predicted, targets):
        return []
    probabilities = _calibrate_scores(scores, targets).max(axis=1)
    margins = scores.max(axis=1) - scores[np.arange(len(rows)), targets]
    return [
        LabelError(int(rows[index]), str(classes[predicted[index]]), float(probabilities[index]))
        for index in np.argsort(-margins, kind="stable")
        if margins[index] > 0 and probabilities[index] >= _MIN_PROBABILITY
    ]


def _predict_held_out_scores(points: Array, targets: Array, folds: Array, seed: int) -> Array:
    mean_squared_distance = max(2 * float(points.var(axis=0).sum()), 1e-6)
    points = points * max(1, _MIN_MEAN_SQUARED_DISTANCE / mean_squared_distance) ** 0.5
    # Unweighted, the regression would dispute the labels of rare classes for being rare.
    weights = np.bincount(targets)[targets] ** -0.5
    weights /= weights.mean()
    landmark_rows = sample_weighted(weights, _MAX_LANDMARKS, np.random.default_rng(seed))
    with limit_blas_threads():
        return fit_kernel_ridge(
            points,
            np.eye(targets.max() + 1, dtype=np.float32)[targets],
            weights,
            folds,
            landmarks=points[landmark_rows],
            ridge=_RIDGE,
        )[1]


def _exceeds_chance(predicted: Array, targets: Array) -> bool:
    """Return whether ``predicted`` agrees with ``targets`` more than a permutation of it would."""
    if not len(targets):
        return False
    chance = np.mean(np.bincount(predicted, minlength=targets.max() + 1)[targets]) / len(targets)
    standard_error = np.sqrt(chance * (1 - chance) / len(targets))
    return bool(np.mean(predicted == targets) - chance > _MIN_Z_SCORE * standard_error)


def _calibrate_scores(scores: Array, targets: Array) -> Array:
    """Return the softmax of ``scores`` at the temperature that fits ``targets`` best."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax, softmax

    def compute_loss(scale: float) -> float:
        return -log_softmax(scale * scores, axis=1)[np.arange(len(targets)), targets].mean()

    return softmax(minimize_scalar(compute_loss, bounds=(0, 30)).x * scores, axis=1)
