"""Suggest labels, and rank the unlabelled images by how much their labels would teach.

labels -> kernel ridge regression -> margins -> logistic map -> probabilities
                                             -> priorities   -> acquisition order
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import KernelRidge, fit_kernel_ridge
from classifier_core.datasets.dataset import sort_naturally
from classifier_core.evaluation.folds import assign_folds
from classifier_core.evaluation.sampling import sample_weighted
from classifier_core.evaluation.scores import Score
from classifier_core.evaluation.scoring import compute_score
from classifier_core.labelling.acquisition import (
    MAX_CONDITIONING_ROWS,
    NOISE_VARIANCE,
    order_candidates,
)
from classifier_core.parallel import limit_blas_threads

_FOLDS = 5
#: The log odds of a correct suggestion per unit of margin, before any evidence.
_PRIOR_SLOPE = 4.0
#: The prior standard deviations of the calibration's intercept and slope.
_PRIOR_DEVIATIONS = np.array([1.0, 4.0])
#: An image's priority falls with its margin on this scale.
_MARGIN_SCALE = 0.1
#: Added to each class's predicted count, so that a few stray predictions are not a rare class.
_COUNT_SMOOTHING = 10


@dataclass(frozen=True)
class Suggestions:
    classes: list[str]
    #: For each row, the index of its suggested class, or -1 if it has no suggestion.
    class_indices: Array
    #: For each row, the probability that its suggestion is correct, or NaN.
    probabilities: Array
    #: The rows to label next, in acquisition order.
    requested_rows: Array
    #: The suggester's score on the labelled test rows. None until they have two classes.
    test_score: Score | None = None

    def get_label(self, row: int) -> str | None:
        return self.classes[index] if (index := self.class_indices[row]) >= 0 else None


def suggest_labels(
    points: Array,
    labels: Sequence[str | None],
    groups: Array,
    *,
    test_rows: Sequence[int] | Array = (),
    skipped_rows: Sequence[int] | Array = (),
    count: int = 50,
    seed: int = 0,
) -> Suggestions:
    """Suggest a label for each unlabelled row, once two classes have one, and request more.

    Parameters
    ----------
    points : float32 ndarray of shape (n_rows, n_dimensions)
        From ``DatasetEmbedding.select_points``.
    labels : sequence of length n_rows
        None for an unlabelled image.
    groups : int ndarray of shape (n_rows,)
        From ``Dataset.compute_linked_groups``.
    test_rows : sequence of int
        The test sample. It is not trained on, gets no suggestions and is not requested.
    skipped_rows : sequence of int
        Images that are not requested again, such as those that a person could not classify.
    count : int
        The maximum number of rows to request. Exact copies of other requests are omitted.
    """
    rng, rows = np.random.default_rng(seed), np.arange(len(points))
    groups = np.unique(groups, return_inverse=True)[1]
    is_labelled = np.array([label is not None for label in labels], dtype=bool)
    is_test, is_skipped = np.isin(rows, test_rows), np.isin(rows, skipped_rows)
    training, is_open = rows[is_labelled & ~is_test], ~is_labelled & ~is_test
    classes = sort_naturally({str(labels[row]) for row in training})
    pool = _drop_copies(points, is_open & ~is_skipped)
    class_indices, probabilities = np.full(len(rows), -1), np.full(len(rows), np.nan)
    priorities, test_score = None, None

    with limit_blas_threads():
        if len(classes) > 1:
            truth = _encode_labels([labels[row] for row in training], classes)
            scores, confidences = _predict_scores(points, training, truth, groups, rng)
            class_indices[is_open] = scores[is_open].argmax(axis=1)
            probabilities[is_open] = confidences[is_open]
            priorities = _compute_priorities(scores[pool])
            scored = rows[is_labelled & is_test]
            test_score = _score_test_rows(
                [labels[row] for row in scored], classes, scores[scored], groups[scored]
            )
        observed = points[(is_labelled | is_skipped) & ~is_test]
        label_counts = np.bincount(groups[training], minlength=len(rows))
        order = order_candidates(
            points[pool], observed, priorities, groups[pool], label_counts, count, rng
        )
    return Suggestions(classes, class_indices, probabilities, pool[order], test_score)


def _drop_copies(points: Array, is_requestable: Array) -> Array:
    """Return one requestable row for each point that occurs in no other kind of row."""
    first_rows: dict[int, int] = {}
    for row in np.argsort(is_requestable, kind="stable").tolist():
        first_rows.setdefault(hash(points[row].tobytes()), row)
    distinct = np.fromiter(first_rows.values(), np.int64)
    return distinct[is_requestable[distinct]]


def _encode_labels(labels: Sequence[str | None], classes: list[str]) -> Array:
    indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return np.array([indices[label] for label in labels], dtype=np.int64)


def _predict_scores(
    points: Array, training: Array, truth: Array, groups: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the scores (n_rows, n_classes), and the probability that each row's highest is right.

    Both are meaningless for the ``training`` rows, whose class indices are ``truth``.
    """
    class_count, training_groups = int(truth.max()) + 1, groups[training]
    class_sizes = np.bincount(truth)[truth]
    weights, is_single = len(truth) / (class_count * class_sizes), class_sizes == 1
    # The weights keep the rare classes among the landmarks.
    landmarks = sample_weighted(weights, MAX_CONDITIONING_ROWS, rng)

    def fit_regressor(indices: Array, clusters: Array) -> tuple[KernelRidge, Array]:
        regressor, held_out = fit_kernel_ridge(
            points[training[indices]],
            np.eye(class_count, dtype=np.float32)[truth[indices]],
            weights[indices],
            assign_folds(truth[indices], clusters[indices], _FOLDS, seed=0),
            landmarks=points[training[landmarks]],
            ridge=NOISE_VARIANCE,
        )
        is_correct, is_learnable = held_out.argmax(axis=1) == truth[indices], ~is_single[indices]
        margins = _compute_margins(held_out)
        return regressor, _fit_calibration(margins[is_learnable], is_correct[is_learnable])

    clusters = training_groups if np.ptp(training_groups) else training
    regressor, calibration = fit_regressor(np.arange(len(truth)), clusters)
    scores = np.zeros((len(points), class_count))
    others = np.delete(np.arange(len(points)), training)
    if len(others):
        scores[others] = regressor.predict_scores(points[others])
    margins = _compute_margins(scores)
    probabilities = _apply_logistic(calibration, margins)
    # An image is easier if its own group has labels, which folds of single images reproduce.
    if len(rows := others[np.isin(groups[others], training_groups)]):
        probabilities[rows] = _apply_logistic(fit_regressor(landmarks, training)[1], margins[rows])
    # Classes with one label estimate how many images are of classes not yet seen (Good, 1953).
    return scores, probabilities * len(truth) / (len(truth) + is_single.sum() + 1)


def _compute_margins(scores: Array) -> Array:
    return np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)[:, 0]


def _apply_logistic(coefficients: Array, margins: Array) -> Array:
    return (1 + np.tanh((coefficients[0] + coefficients[1] * margins) / 2)) / 2


def _fit_calibration(margins: Array, is_correct: Array) -> Array:
    """Return the intercept and slope that map a margin to the log odds of a correct suggestion."""
    from scipy.optimize import minimize

    design = np.column_stack([np.ones(len(margins)), margins])
    prior = np.array([0, _PRIOR_SLOPE])

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        logits, deviations = design @ coefficients, (coefficients - prior) / _PRIOR_DEVIATIONS
        loss = np.logaddexp(0, logits).sum() - logits @ is_correct + deviations @ deviations / 2
        residuals = _apply_logistic(coefficients, margins) - is_correct
        return loss, residuals @ design + deviations / _PRIOR_DEVIATIONS

    return minimize(compute_loss, prior, jac=True, bounds=[(None, None), (0, None)]).x


def _compute_priorities(scores: Array) -> Array:
    """Weigh each row's uncertainty by the rarity of its two most likely classes."""
    counts = np.bincount(scores.argmax(axis=1), minlength=scores.shape[1]) + _COUNT_SMOOTHING
    rarity = (counts[np.argsort(scores, axis=1)[:, -2:]] ** -0.5).mean(axis=1)
    return rarity / (1 + np.exp(_compute_margins(scores) / _MARGIN_SCALE))


def _score_test_rows(
    labels: Sequence[str | None], classes: list[str], scores: Array, groups: Array
) -> Score | None:
    if len(present := set(map(str, labels))) < 2:
        return None
    all_classes = classes + sort_naturally(present - set(classes))
    truth = _encode_labels(labels, all_classes)
    return compute_score(all_classes, truth, scores.argmax(axis=1), groups)
