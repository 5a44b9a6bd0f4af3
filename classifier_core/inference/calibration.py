"""Calibrate a method's scores to probabilities, and choose a cut-off for a target sensitivity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.evaluation.conformal import compute_cut_off
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.methods.base import MethodOutput
from classifier_core.serialization import storable


@storable("calibration-data")
@dataclass(frozen=True)
class CalibrationData:
    """A model's out-of-fold predictions, from which a screening rule is set without the dataset."""

    truth: Array
    #: Arbitrary indices, and not patient ids.
    groups: Array
    folds: Array
    predicted: Array
    #: From the stored calibration, of shape (n_rows, n_classes).
    probabilities: Array
    #: Arbitrary indices of each row's specimen and pixel digest. None if they were not stored.
    specimens: Array | None = None
    digests: Array | None = None

    def to_held_out(self, classes: list[str]) -> HeldOutPredictions:
        return HeldOutPredictions(
            classes, self.truth, self.groups, self.folds, self.predicted, self.probabilities
        )


@dataclass(frozen=True)
class Decisions:
    """Class indices of shape (n_rows,), and probabilities of shape (n_rows, n_classes)."""

    labels: Array
    probabilities: Array


@storable("calibrator")
@dataclass(frozen=True)
class Calibrator:
    """The calibration, and optionally a cut-off that overrides the method's own labels."""

    calibration: LogisticCalibration
    #: The index of the positive class.
    positive: int | None = None
    #: The positive class is chosen from this probability upwards.
    cut_off: float | None = None
    #: Whether the method's own positives stay positive below ``cut_off``. False in format 1.
    keeps_default_positives: bool = False
    #: None for a model that was stored without it.
    data: CalibrationData | None = None

    @classmethod
    def fit(
        cls,
        scores: Array,
        truth: Array,
        positive: int | None,
        sensitivity: float | None,
        groups: Array | None = None,
    ) -> Calibrator:
        """Fit on held-out scores. Without ``groups``, each row is its own group."""
        groups = np.arange(len(truth)) if groups is None else groups
        calibration = LogisticCalibration.fit(scores, truth, groups)
        if positive is None or sensitivity is None:
            return cls(calibration)
        rows = np.flatnonzero(truth == positive)
        probabilities = calibration.predict_probabilities(scores[rows])[:, positive]
        cut_off = compute_cut_off(probabilities, groups[rows], sensitivity)
        return cls(calibration, positive, cut_off, keeps_default_positives=True)

    def predict_labels(self, output: MethodOutput) -> Decisions:
        """Return calibrated probabilities and labels for ``output``, before any abstention."""
        probabilities = self.calibration.predict_probabilities(output.scores)
        if self.positive is None or self.cut_off is None:
            return Decisions(output.labels, probabilities)
        is_positive = probabilities[:, self.positive] >= self.cut_off
        if self.keeps_default_positives:
            is_positive |= output.labels == self.positive
        return Decisions(np.where(is_positive, self.positive, 1 - self.positive), probabilities)
