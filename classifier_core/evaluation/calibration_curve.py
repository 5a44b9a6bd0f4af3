"""Calibration of one class's probability: a binned curve, and its logistic slope and intercept."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.clinical_utility import CalibrationFit, fit_calibration
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.scoring import estimate_fraction

_MAX_BINS, _MIN_BIN_ROWS = 10, 20


class CalibrationCurve(BaseModel):
    #: The mean probability and the fraction of positives, in bins of equal size.
    predicted: list[float]
    observed: list[Estimate]
    #: The mean squared error of the probability of the positive class.
    brier: float
    fit: CalibrationFit

    @classmethod
    def from_probabilities(cls, is_positive: Array, probabilities: Array, groups: Array) -> Self:
        """Measure the calibration. All three arguments have shape (n_rows,)."""
        bin_count = int(np.clip(len(groups) // _MIN_BIN_ROWS, 1, _MAX_BINS))
        edges = np.quantile(probabilities, np.linspace(0, 1, bin_count + 1)[1:-1])
        bin_indices = np.searchsorted(edges, probabilities)
        bins = [bin_indices == index for index in np.unique(bin_indices)]
        return cls(
            predicted=[probabilities[rows].mean() for rows in bins],
            observed=[estimate_fraction(is_positive[rows], groups[rows]) for rows in bins],
            brier=float(np.mean((probabilities - is_positive) ** 2)),
            fit=fit_calibration(is_positive, probabilities, groups),
        )
