"""Choose a confidence threshold for each predicted class, from counts of held-out images."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array

#: The candidate confidence thresholds. Below 0.5, a prediction is more likely wrong than right.
THRESHOLDS = (*(step / 100 for step in range(50, 100)), 0.995, 0.998, 0.999)
#: The level of a class that has no threshold.
NO_LEVEL = len(THRESHOLDS)
#: The calibrated error probability at the middle of each level.
_ERROR_PROBABILITIES = 1 - (np.array(THRESHOLDS) + np.array([*THRESHOLDS[1:], 1])) / 2
#: The weight of the calibration's expected error against a label's observed error, in groups.
_PRIOR_GROUP_COUNT = 40


def find_levels(confidence: Array) -> Array:
    """Return the index of the highest of ``THRESHOLDS`` that each value reaches, or -1."""
    return np.searchsorted(THRESHOLDS, confidence, side="right") - 1


class ConfidenceCounts(BaseModel):
    """A sparse histogram of the held-out images that reach a threshold. The lists are columns."""

    folds: list[int]
    labels: list[int]
    truth: list[int]
    #: Indices into ``THRESHOLDS``.
    levels: list[int]
    image_counts: list[int]
    #: For each label, a group is counted once, in the cell of its most confident image.
    group_counts: list[int]

    @classmethod
    def from_predictions(
        cls, truth: Array, labels: Array, confidence: Array, groups: Array, folds: Array
    ) -> Self:
        """Count the rows. Every argument has the shape (n_rows,)."""
        levels = find_levels(confidence)
        rows = np.argsort(-levels, kind="stable")[: np.count_nonzero(levels >= 0)]
        keys = np.stack([folds, labels, truth, levels])[:, rows]
        cells, cell_of_row = np.unique(keys, axis=1, return_inverse=True)
        first_rows = np.unique(np.stack([labels, groups])[:, rows], axis=1, return_index=True)[1]
        cell_of_row = cell_of_row.ravel()
        return cls(
            **dict(zip(("folds", "labels", "truth", "levels"), cells.tolist(), strict=True)),
            image_counts=np.bincount(cell_of_row).tolist(),
            group_counts=np.bincount(cell_of_row[first_rows], minlength=cells.shape[1]).tolist(),
        )

    def select_levels(self, class_count: int, target_error: float) -> Array:
        """Return each class's threshold level, of shape (n_classes,), from all folds."""
        return _select_levels(self._count_by_fold(class_count, 1)[:, 0], target_error)

    def select_fold_levels(self, class_count: int, target_error: float, fold_count: int) -> Array:
        """Return levels of shape (fold_count, n_classes), each row from the other folds."""
        counts = self._count_by_fold(class_count, fold_count)
        return _select_levels(counts.sum(axis=1, keepdims=True) - counts, target_error)

    def find_answered_cells(self, class_count: int, target_error: float) -> Array:
        """Return a mask of the cells that reach the threshold that the other folds set."""
        levels = self.select_fold_levels(class_count, target_error, max(self.folds, default=0) + 1)
        return np.array(self.levels) >= levels[self.folds, self.labels]

    def _count_by_fold(self, class_count: int, fold_count: int) -> Array:
        """Return image, error and group counts, of shape (3, fold_count, n_classes, n_levels).

        With a ``fold_count`` of 1, the folds are summed.
        """
        shape = (fold_count, class_count, NO_LEVEL)
        labels, image_counts = np.array(self.labels, int), np.array(self.image_counts, int)
        folds = np.array(self.folds, int) % fold_count
        cells = np.ravel_multi_index((folds, labels, np.array(self.levels, int)), shape)
        weights = (image_counts, image_counts * (labels != self.truth), self.group_counts)
        return np.stack([np.bincount(cells, w, np.prod(shape)).reshape(shape) for w in weights])


def _select_levels(counts: Array, target_error: float) -> Array:
    """Return the lowest level at which each label meets ``target_error``, or ``NO_LEVEL``.

    ``counts`` holds image, error and group counts, of shape (3, ..., n_classes, n_levels).
    """
    answered, wrong, group_counts, expected_wrong = (
        np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]
        for values in (*counts, counts[0] * _ERROR_PROBABILITIES)
    )
    # The expectation is scaled up where the labels together are overconfident. It is scaled down
    # only where they have no error, since a small sample caps the calibrated probabilities.
    total_wrong = wrong.sum(axis=-2, keepdims=True)
    scale = (total_wrong + 1) / (expected_wrong.sum(axis=-2, keepdims=True) + 1)
    expected_wrong = expected_wrong * np.maximum(scale, total_wrong > 0)
    # The errors of a few groups are noisy, so an excess is shrunk towards the expectation. A
    # deficit is ignored, so that a lucky sample cannot lower a threshold.
    observed_weight = group_counts / (group_counts + _PRIOR_GROUP_COUNT)
    estimated_wrong = expected_wrong + observed_weight * np.maximum(wrong - expected_wrong, 0)
    meets_target = estimated_wrong <= target_error * answered
    # An underconfident label qualifies by its errors alone, with each group as one trial. The
    # left side is at least the one-sided 95% Poisson bound.
    wrong_groups = wrong * group_counts / np.maximum(answered, 1)
    meets_target |= wrong_groups + 2 * np.sqrt(wrong_groups) + 3 <= target_error * group_counts
    meets_target &= answered > 0
    # The labels together must have enough answers to meet the target with one pseudo-error.
    total = (answered * meets_target).max(axis=-1).sum(axis=-1)
    meets_target &= (target_error * (total + 1) >= 1)[..., None, None]
    return np.where(meets_target.any(axis=-1), meets_target.argmax(axis=-1), NO_LEVEL)
