"""The abstention rule for a target error, and its error rate and coverage in validation."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.conformal import find_uninformative_classes
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import Interval, compute_exact_interval
from classifier_core.evaluation.label_thresholds import THRESHOLDS, ConfidenceCounts, find_levels


class ErrorCounts(BaseModel):
    """The number of held-out images that got a label, and the errors among them."""

    answered_count: int
    wrong_count: int
    #: The error rate and its 95% interval. None if nothing was answered.
    error: float | None
    error_interval: Interval | None


class ClassPoint(ErrorCounts):
    """The coverage (``answered``) and error rate of one true class at an operating point."""

    name: str
    answered: float


class LabelPoint(ErrorCounts):
    """The threshold and error rate of one predicted class at an operating point."""

    name: str
    threshold: float | None


class AbstentionRule(BaseModel):
    target_error: float
    #: The confidence that each class needs to be given as a label. None if none is enough.
    thresholds: list[float | None]


class OperatingPoint(AbstentionRule, ErrorCounts):
    """A rule with the coverage and error rate that it had in validation."""

    #: False if no threshold meets the target, in which case the model always abstains.
    reachable: bool
    image_count: int
    answered: float
    per_class: list[ClassPoint]
    #: Empty for a model with one threshold, whose counts come from the images that set it.
    per_label: list[LabelPoint]


class Abstention(BaseModel):
    """Counts of held-out images, from which the rule for any target error follows."""

    target_error: float
    classes: list[str]
    images: list[int]
    thresholds: list[float]
    #: By true class, with one threshold for all labels. Of shape (n_thresholds, n_classes).
    answered: list[list[int]]
    wrong: list[list[int]]
    #: The error's 95% interval at each threshold, if a model with one threshold stored them.
    error_intervals: list[Interval | None] = []
    #: The number of independent groups among the images. None in format 1.
    group_count: int | None = None
    #: The same for each class. Empty in format 1.
    class_group_counts: list[int] = []
    #: None for a model that was validated with one threshold for all labels, which it keeps.
    counts: ConfidenceCounts | None = None

    @classmethod
    def from_held_out(
        cls, held_out: HeldOutPredictions, labels: Array, target_error: float
    ) -> Self:
        """Count the decisions ``labels``, of shape (n_rows,), by their probability."""
        truth, groups, class_count = held_out.truth, held_out.groups, len(held_out.classes)
        confidence = held_out.probabilities[np.arange(len(labels)), labels]

        def count_by_class(rows: Array) -> list[int]:
            return np.bincount(truth[rows], minlength=class_count).tolist()

        is_error = labels != truth
        usable_confidence = np.where(find_uninformative_classes(held_out)[labels], 0, confidence)
        return cls(
            target_error=target_error,
            classes=held_out.classes,
            images=np.bincount(truth, minlength=class_count).tolist(),
            thresholds=list(THRESHOLDS),
            answered=[count_by_class(confidence >= threshold) for threshold in THRESHOLDS],
            wrong=[
                count_by_class((confidence >= threshold) & is_error) for threshold in THRESHOLDS
            ],
            group_count=len(np.unique(groups)),
            class_group_counts=[
                len(np.unique(groups[truth == index])) for index in range(class_count)
            ],
            counts=ConfidenceCounts.from_predictions(
                truth, labels, usable_confidence, groups, held_out.get_folds()
            ),
        )

    @property
    def operating_point(self) -> OperatingPoint:
        return self.find_operating_point(None)

    def find_rule(self, target_error: float | None = None) -> AbstentionRule:
        """Return the lowest thresholds that meet ``target_error`` (None: the stored target).

        Prediction uses this and not the operating point, whose intervals load scipy.
        """
        target = self.target_error if target_error is None else target_error
        if self.counts:
            levels = self.counts.select_levels(len(self.classes), target).tolist()
        else:
            levels = [self._find_common_level(target)] * len(self.classes)
        candidates = [*self.thresholds, None]
        return AbstentionRule(target_error=target, thresholds=[candidates[k] for k in levels])

    def find_answered_rows(self, held_out: HeldOutPredictions, labels: Array) -> Array:
        """Return a mask of the rows of ``from_held_out`` that the operating point answers."""
        levels = find_levels(held_out.probabilities[np.arange(len(labels)), labels])
        if self.counts is None:
            return levels >= self._find_common_level(self.target_error)
        folds = held_out.get_folds()
        required = self.counts.select_fold_levels(
            len(self.classes), self.target_error, folds.max() + 1
        )
        return (levels >= required[folds, labels]) & any(self.find_rule().thresholds)

    def find_operating_point(self, target_error: float | None) -> OperatingPoint:
        """Return ``find_rule(target_error)``, measured on folds that did not set its thresholds."""
        rule = self.find_rule(target_error)
        reachable, interval = any(rule.thresholds), None
        per_label: list[LabelPoint] = []
        answered = wrong = [0] * len(self.classes)
        group_count = self.group_count
        if self.counts:
            answered, wrong, per_label, label_group_count = self._cross_validate(self.counts, rule)
            group_count = min(label_group_count, group_count or label_group_count)
        elif reachable:
            level = self._find_common_level(rule.target_error)
            answered, wrong = self.answered[level], self.wrong[level]
            interval = self.error_intervals[level] if self.error_intervals else None
        total = _count_errors(sum(wrong), sum(answered), group_count)
        total.error_interval = interval or total.error_interval
        return OperatingPoint(
            **dict(rule),
            **dict(total),
            reachable=reachable,
            image_count=sum(self.images),
            answered=sum(answered) / sum(self.images),
            per_class=[
                ClassPoint(
                    name=self.classes[k],
                    answered=answered[k] / max(self.images[k], 1),
                    **dict(_count_errors(wrong[k], answered[k], class_group_count)),
                )
                for k, class_group_count in enumerate(self.class_group_counts or self.images)
            ],
            per_label=per_label,
        )

    def _cross_validate(
        self, counts: ConfidenceCounts, rule: AbstentionRule
    ) -> tuple[list[int], list[int], list[LabelPoint], int]:
        """Return the answers and errors by true class, each label's point, and a group count."""
        labels, truth = np.array(counts.labels, int), np.array(counts.truth, int)
        is_answered = counts.find_answered_cells(len(self.classes), rule.target_error)
        is_answered &= any(rule.thresholds)
        answered = is_answered * np.array(counts.image_counts, int)
        wrong = answered * (labels != truth)

        def sum_by_class(indices: Array, values: Array) -> list[int]:
            return np.bincount(indices, values, len(self.classes)).astype(int).tolist()

        group_counts = sum_by_class(labels, is_answered * np.array(counts.group_counts, int))
        errors = map(
            _count_errors, sum_by_class(labels, wrong), sum_by_class(labels, answered), group_counts
        )
        per_label = [
            LabelPoint(name=name, threshold=threshold, **dict(error))
            for name, threshold, error in zip(self.classes, rule.thresholds, errors, strict=True)
        ]
        return (
            sum_by_class(truth, answered),
            sum_by_class(truth, wrong),
            per_label,
            sum(group_counts),
        )

    def _find_common_level(self, target_error: float) -> int:
        """Return the index of the one threshold for all labels, or ``len(thresholds)``."""
        for level, (answered, wrong) in enumerate(zip(self.answered, self.wrong, strict=True)):
            # One pseudo-error is added, so that a small error-free sample does not meet the target.
            if sum(wrong) + 1 <= target_error * (sum(answered) + 1):
                return level
        return len(self.thresholds)


def _count_errors(wrong_count: int, answered_count: int, group_count: int | None) -> ErrorCounts:
    """Add an exact interval in which each group counts as one trial, which is conservative."""
    error = interval = None
    if answered_count:
        trials = min(answered_count, group_count or answered_count)
        error = wrong_count / answered_count
        interval = compute_exact_interval(wrong_count * trials / answered_count, trials)
    return ErrorCounts(
        answered_count=answered_count, wrong_count=wrong_count, error=error, error_interval=interval
    )
