"""The detector's second stage: classify heatmap peaks as objects or background."""

from dataclasses import dataclass

import numpy as np

from classifier_core.annotations.geometry import (
    compute_centres,
    compute_side_lengths,
    compute_sizes,
    find_overlapping_pairs,
)
from classifier_core.arrays import Array
from classifier_core.detection.box_maps import MIN_HEAT
from classifier_core.detection.channels import OBJECT_SIDE
from classifier_core.serialization import storable

#: Thresholds whose F1 is within this of the best are equally good.
F1_TOLERANCE = 0.005
THRESHOLDS = np.linspace(-4, 4, 161)


@storable("candidate-filter")
@dataclass(frozen=True)
class CandidateFilter:
    """Logistic regression on ``compute_candidate_features``, with a threshold on the log-odds.

    If the detector has a ``CandidateVerifier``, its score is one more feature, the last.
    """

    weights: Array
    threshold: float

    @classmethod
    def fit(
        cls, features: Array, is_match: Array, row_weights: Array, n_true: int
    ) -> tuple["CandidateFilter", float]:
        """Fit to the candidates of held-out fields, and return the filter with its best F1.

        The fields contain ``n_true`` annotated boxes. ``is_match`` says whether each row of
        ``features`` matched one.
        """
        from sklearn.linear_model import LogisticRegression

        # Two pseudo-observations keep the fit defined when all candidates are of one class.
        box = np.array([[1.0, 1, 2, 2]]) * OBJECT_SIDE
        pseudo_rows = np.vstack(
            [compute_candidate_features(box, np.array([heat]), 99, 99) for heat in (MIN_HEAT, 0.6)]
        )
        padding = (0, features.shape[1] - pseudo_rows.shape[1])
        rows = np.vstack([features, np.pad(pseudo_rows, [(0, 0), padding])])
        is_match = np.append(is_match, [False, True])
        regression = LogisticRegression(fit_intercept=False, solver="newton-cholesky")
        weights = regression.fit(rows, is_match, np.append(row_weights, [1, 1])).coef_[0]
        threshold, f1 = select_threshold(rows @ weights, is_match, n_true + 1)
        return cls(weights, threshold), f1

    def select_indices(self, features: Array) -> Array:
        """Return the indices of the accepted rows of ``features``, by descending log-odds."""
        log_odds = features @ self.weights
        order = np.argsort(-log_odds, kind="stable")
        return order[log_odds[order] >= self.threshold]


def compute_candidate_features(boxes: Array, heats: Array, width: int, height: int) -> Array:
    """Return polynomial features of degree 2, with one row per candidate.

    The base terms are heat, size, elongation, proximity to the edge, and the fraction covered by a
    stronger candidate. ``boxes`` are in working pixels, in order of descending heat.
    """
    stronger, weaker = find_overlapping_pairs(boxes)
    top_left = np.maximum(boxes[stronger, :2], boxes[weaker, :2])
    bottom_right = np.minimum(boxes[stronger, 2:], boxes[weaker, 2:])
    covered_fraction = np.zeros(len(boxes))
    np.maximum.at(
        covered_fraction,
        weaker,
        (bottom_right - top_left).prod(axis=1) / compute_side_lengths(boxes[weaker]) ** 2,
    )
    edge_distance = np.minimum(
        compute_centres(boxes), np.array([width, height]) - compute_centres(boxes)
    ).min(axis=1)
    terms = np.column_stack(
        [
            np.ones(len(boxes)),
            2 * np.log(heats / 0.4),
            2 * np.log(compute_side_lengths(boxes) / OBJECT_SIDE),
            2 * np.abs(np.diff(np.log(compute_sizes(boxes)))),
            np.maximum(1 - edge_distance / OBJECT_SIDE, 0),
            covered_fraction,
        ]
    )
    first, second = np.triu_indices(terms.shape[1])
    # Halving the products regularises them more strongly than the linear terms.
    return terms[:, first] * terms[:, second] * np.where(first > 0, 0.5, 1)


def select_threshold(log_odds: Array, is_match: Array, n_true: int) -> tuple[float, float]:
    """Return a threshold on ``log_odds``, and the best F1 of any threshold.

    Of the thresholds within ``F1_TOLERANCE`` of the best, it is the one that selects closest to
    the estimated number of objects: ``n_true`` annotated boxes, plus the objects that have none.
    A target of ``n_true`` would discard detections that cannot be told from the annotated ones.
    """
    is_selected = log_odds >= THRESHOLDS[:, None]
    n_matched, n_selected = (is_selected & is_match).sum(axis=1), is_selected.sum(axis=1)
    f1 = 2 * n_matched / (n_selected + n_true)
    n_objects = n_true / _estimate_annotated_fraction(log_odds, is_match, n_true)
    count_errors = np.where(f1 >= f1.max() - F1_TOLERANCE, np.abs(n_selected - n_objects), np.inf)
    return float(np.median(THRESHOLDS[count_errors == count_errors.min()])), float(f1.max())


def _estimate_annotated_fraction(log_odds: Array, is_match: Array, n_true: int) -> float:
    """Return the fraction of objects that have a box, in (0, 1].

    The ``n_true // 5`` candidates of highest ``log_odds`` are assumed to be objects, so those
    without a match lack a box. One matched pseudo-observation keeps the fraction positive.
    """
    top_indices = np.argsort(-log_odds, kind="stable")[: n_true // 5]
    return float(np.append(is_match[top_indices], True).mean())
