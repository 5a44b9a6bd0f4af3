"""Scores of a validation that is repeated with several seeds on the same images.

Every seed scores the same patients, so seeds are not independent samples. Each group's
contribution is averaged over the seeds before the groups are resampled, and the variance between
seeds is added: more seeds remove the noise of the folds, but never that of the patients.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation.intervals import Interval, JackknifeScore


class RepeatedScore:
    """One score for each seed, all on the same groups."""

    def __init__(self, scores: Sequence[JackknifeScore]) -> None:
        self._values = np.array([score.value for score in scores])
        self._mean = replace(
            scores[0],
            value=float(self._values.mean()),
            without_group=np.mean([score.without_group for score in scores], axis=0),
        )

    def compute_interval(self) -> Interval | None:
        """Return the 95% interval of the mean over seeds."""
        return self._mean.compute_interval(_compute_variance_of_mean(self._values))

    def compute_difference(
        self, other: "RepeatedScore", comparison_count: int
    ) -> tuple[float, Interval | None]:
        """Return this mean minus that of ``other``, and its interval, paired by group and seed."""
        gaps = self._values - other._values
        return float(gaps.mean()), self._mean.compute_difference_interval(
            other._mean, comparison_count, _compute_variance_of_mean(gaps)
        )


def _compute_variance_of_mean(values: Array) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0
