"""Predictions for images that the predicting model never saw."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array


@dataclass(frozen=True)
class HeldOutPredictions:
    """Every array has one row per image. Labels are indices into ``classes``."""

    classes: list[str]
    truth: Array
    groups: Array
    #: None for a test set.
    folds: Array | None
    #: The method's own decision.
    predicted: Array
    #: Of shape (n_images, n_classes).
    probabilities: Array
    #: Identifies each image across runs. Only ``compare_runs`` needs it.
    image_keys: Sequence[Hashable] = ()

    def get_folds(self) -> Array:
        """Return each row's fold. A test set is one fold."""
        return np.zeros(len(self.truth), int) if self.folds is None else self.folds

    def iterate_fold_masks(self) -> Iterator[Array]:
        folds = self.get_folds()
        return (folds == fold for fold in np.unique(folds))

    def find_cell_rows(self, true_class: int, predicted_class: int) -> Array:
        """Return the rows in one cell of the confusion matrix, most confident first."""
        return self._sort_by_confidence(
            (self.truth == true_class) & (self.predicted == predicted_class)
        )

    def find_confident_errors(self, limit: int) -> Array:
        """Return at most ``limit`` misclassified rows, most confident first."""
        return self._sort_by_confidence(self.truth != self.predicted)[:limit]

    def _sort_by_confidence(self, mask: Array) -> Array:
        rows = np.flatnonzero(mask)
        return rows[np.argsort(-self.probabilities[rows, self.predicted[rows]], kind="stable")]
