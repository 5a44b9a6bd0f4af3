"""The specimen verdict. Validation, the site, the commands and the library apply this one rule."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from classifier_core.arrays import Array

Aggregation = Literal["mean", "max"]
VerdictOutcome = Literal["answered", "mixed", "unsure", "too_few"]

#: The class index of an object that received no label.
NO_LABEL = -1
#: The upper bound of ``VerdictRule.min_count``.
MAX_MIN_COUNT = 5
#: A second pattern needs this many labelled objects, so that one error cannot produce it.
MIN_PATTERN_COUNT = 2
#: The range of ``VerdictRule.mixed_fraction``.
MIN_MIXED_FRACTION, MAX_MIXED_FRACTION = 0.2, 0.4
_SCORE_MARGIN = 1e-3


class Verdict(BaseModel):
    """The result for one specimen."""

    outcome: VerdictOutcome
    label: str | None = Field(default=None, description="Only if answered.")
    probability: float | None = Field(
        default=None, description="That `label` is right. Only if answered."
    )
    patterns: list[str] = Field(
        default=[], description="If mixed: its classes, most frequent first."
    )
    object_count: int = Field(description="The distinct images, or objects in fields, that count.")
    reason: str | None = Field(default=None, description="Why there is no label.")


class VerdictCalibration(BaseModel):
    """A logistic map from a specimen's top score to the probability that its class is right."""

    slope: float
    offset: float

    def predict_probability(self, score: float) -> float:
        return 1 / (1 + math.exp(-self.slope * compute_logit(score) - self.offset))


class VerdictRule(BaseModel):
    """Aggregates the predictions for a specimen's objects into a verdict."""

    classes: list[str]
    aggregation: Aggregation = "mean"
    #: One object with such a label withholds a verdict for any other class. "max" aggregation
    #: maximises their summed probability.
    positive_classes: list[str] = []
    min_count: int
    #: A class with this fraction of the labelled objects is one of the specimen's patterns.
    mixed_fraction: float = MIN_MIXED_FRACTION
    #: The aggregated score that a label needs. None if no score meets the target error.
    threshold: float | None
    #: None for a model that was validated with a majority of labels. Its score is the fraction of
    #: the objects with that label, and its verdicts have no probability.
    calibration: VerdictCalibration | None

    def aggregate_probabilities(self, probabilities: Array) -> Array:
        """Reduce ``probabilities`` of shape (n_objects, n_classes) to the shape (n_classes,)."""
        positives = [self.classes.index(name) for name in self.positive_classes]
        return aggregate_probabilities(probabilities, self.aggregation, positives)

    def decide_verdict(
        self, probabilities: Array, labels: Array, excluded_count: int = 0
    ) -> Verdict:
        """Return the verdict for one specimen's distinct objects.

        Parameters
        ----------
        probabilities : array of shape (n_objects, n_classes)
            Calibrated, including those of abstentions.
        labels : integer array of shape (n_objects,)
            Class indices, with ``NO_LABEL`` for an abstention.
        excluded_count : int
            Further objects that have no probabilities: out of distribution, unreadable, or of none
            of the classes.
        """
        object_count = len(labels)

        def build_abstention(outcome: VerdictOutcome, reason: str) -> Verdict:
            return Verdict(outcome=outcome, object_count=object_count, reason=reason)

        if excluded_count >= max(object_count, self.min_count):
            return build_abstention(
                "unsure",
                f"{excluded_count:,} of its {object_count + excluded_count:,} images or objects "
                "are unfamiliar, unreadable or of none of the classes.",
            )
        if object_count < self.min_count:
            return build_abstention(
                "too_few",
                f"A verdict needs {self.min_count} or more different images or objects that the "
                f"model can assess; this specimen has {object_count}.",
            )
        label_counts = np.bincount(labels[labels != NO_LABEL], minlength=len(self.classes))
        if len(patterns := self._find_patterns(label_counts)) > 1:
            return Verdict(
                outcome="mixed",
                patterns=patterns,
                object_count=object_count,
                reason=f"Each of these classes has at least {self.mixed_fraction:.0%} of the "
                "labelled images or objects.",
            )
        if self.threshold is None:
            return build_abstention("unsure", "In validation, verdicts never met the target error.")
        scores = (
            self.aggregate_probabilities(probabilities)
            if self.calibration
            else label_counts / (object_count + excluded_count)
        )
        if (score := float(scores.max())) < self.threshold:
            return build_abstention(
                "unsure", "Taken together, its images favour no class clearly enough."
            )
        label = self.classes[int(scores.argmax())]
        positive_count = sum(
            label_counts[self.classes.index(name)] for name in self.positive_classes
        )
        if positive_count and label not in self.positive_classes:
            return build_abstention("unsure", f"Screening refers {positive_count:,} of its images.")
        return Verdict(
            outcome="answered",
            label=label,
            probability=self.calibration.predict_probability(score) if self.calibration else None,
            object_count=object_count,
        )

    def _find_patterns(self, label_counts: Array) -> list[str]:
        # Under "max", one positive image among negative ones is expected, and decides.
        if self.aggregation == "max":
            return []
        required_count = max(MIN_PATTERN_COUNT, self.mixed_fraction * label_counts.sum() - 1e-9)
        order = np.argsort(-label_counts, kind="stable")
        return [self.classes[index] for index in order if label_counts[index] >= required_count]


def aggregate_probabilities(
    probabilities: Array, aggregation: Aggregation, positives: Sequence[int] = ()
) -> Array:
    """Reduce one group's ``probabilities``, of shape (n_rows, n_classes), to a distribution.

    "max" returns the row with the highest summed probability of the class indices ``positives``.
    Without ``positives`` it returns each class's maximum, normalised.
    """
    if aggregation == "mean":
        return probabilities.mean(axis=0)
    if positives:
        return probabilities[probabilities[:, list(positives)].sum(axis=1).argmax()]
    maxima = probabilities.max(axis=0)
    return maxima / maxima.sum()


def build_majority_rule(classes: list[str], mean_specimen_size: float) -> VerdictRule:
    """Return the rule of a model that stores none: more than half of the objects share a label."""
    return VerdictRule(
        classes=classes,
        min_count=min(MAX_MIN_COUNT, math.ceil(mean_specimen_size)),
        threshold=math.nextafter(0.5, 1),
        calibration=None,
    )


def compute_logit(score: float) -> float:
    clipped = min(max(score, _SCORE_MARGIN), 1 - _SCORE_MARGIN)
    return math.log(clipped / (1 - clipped))
