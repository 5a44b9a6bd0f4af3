"""Class-conditional conformal prediction sets, calibrated by patient."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.conformal import (
    compute_cut_off,
    compute_separation,
    count_required_positives,
)
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import GroupedCounts
from classifier_core.evaluation.scores import Estimate
from classifier_core.formatting import format_list

TARGET_COVERAGE = 0.95
#: An accurate model has conformal cut-offs near 1, but a class this likely is not "ruled out".
_MAX_CUT_OFF = 0.1
#: The z statistic that a class needs. Chance reaches it for about 1 class in 4,000.
_MIN_SEPARATION = 3.5

InclusionReason = Literal["too_few_groups", "not_separable"]


class ClassCoverage(BaseModel):
    name: str
    #: The class is excluded below this probability.
    cut_off: float
    group_count: int
    #: Why ``cut_off`` is 0, so that the class is never excluded.
    never_excluded: InclusionReason | None
    #: The fraction of the class's images whose set contained it.
    coverage: Estimate


class PredictionSets(BaseModel):
    """The cut-offs from all folds, and their results on folds that did not set them."""

    target_coverage: float
    mean_size: float
    per_class: list[ClassCoverage]

    @classmethod
    def from_held_out(cls, held_out: HeldOutPredictions, labels: Array) -> Self:
        """Calibrate on ``held_out``. ``labels``, of shape (n_rows,), are always in their set."""
        per_class, member_count = [], 0
        likeliest = held_out.probabilities.argmax(axis=1)
        for index, name in enumerate(held_out.classes):
            is_member = (labels == index) | (likeliest == index)
            per_class.append(_calibrate_class(held_out, index, name, is_member))
            member_count += int(np.count_nonzero(is_member))
        return cls(
            target_coverage=TARGET_COVERAGE,
            mean_size=member_count / len(labels),
            per_class=per_class,
        )

    def select_classes(self, probabilities: Array, label: int) -> list[str]:
        """Return the set for one image's ``probabilities``, most likely class first."""
        cut_offs = np.array([row.cut_off for row in self.per_class], probabilities.dtype)
        is_member = probabilities >= cut_offs
        is_member[label] = is_member[probabilities.argmax()] = True
        order = np.argsort(-probabilities, kind="stable")
        return [self.per_class[index].name for index in order[is_member[order]].tolist()]

    def describe_never_excluded(self) -> list[str]:
        """Return sentences that name the classes that are in every set, with the reason."""
        required = count_required_positives(self.target_coverage)
        if all(row.never_excluded == "too_few_groups" for row in self.per_class):
            largest_count = max(row.group_count for row in self.per_class)
            return [
                f"The model never rules out a class: that takes {required} patients or specimens "
                f"of it in training, and none had over {largest_count}."
            ]
        explanations = {
            "too_few_groups": f"that takes {required} patients or specimens of a class in training",
            "not_separable": "validation did not show that the model can recognise {}",
        }
        sentences = []
        for reason, explanation in explanations.items():
            names = [
                f"{row.name} (only {row.group_count})" if reason == "too_few_groups" else row.name
                for row in self.per_class
                if row.never_excluded == reason
            ]
            if names:
                clause = explanation.format("it" if len(names) == 1 else "them")
                sentences.append(f"The model never rules out {format_list(names, 'or')}: {clause}.")
        return sentences


def _calibrate_class(
    held_out: HeldOutPredictions, index: int, name: str, is_member: Array
) -> ClassCoverage:
    """Calibrate class ``index``, and add the rows whose set contains it to ``is_member``."""
    probabilities, groups = held_out.probabilities[:, index], held_out.groups
    is_class = held_out.truth == index
    group_count = len(np.unique(groups[is_class]))
    reason: InclusionReason | None = None
    if group_count < count_required_positives(TARGET_COVERAGE):
        reason = "too_few_groups"
    elif compute_separation(is_class, probabilities, groups) < _MIN_SEPARATION:
        reason = "not_separable"

    def find_cut_off(rows: Array) -> float:
        cut_off = compute_cut_off(probabilities[rows], groups[rows], TARGET_COVERAGE)
        # An image must make a class less likely than its prevalence to exclude it.
        return 0.0 if reason else min(cut_off, _MAX_CUT_OFF, float(is_class.mean()))

    for is_fold in held_out.iterate_fold_masks():
        is_member[is_fold] |= probabilities[is_fold] >= find_cut_off(is_class & ~is_fold)
    coverage = Estimate(value=None, interval=None)
    if group_count:
        is_missed = ~is_member[is_class]
        counts = GroupedCounts(np.zeros(len(is_missed), int), is_missed, groups[is_class], 2)
        score = counts.compute_accuracy()
        coverage = Estimate(value=score.value, interval=score.compute_interval())
    return ClassCoverage(
        name=name,
        cut_off=find_cut_off(is_class),
        group_count=group_count,
        never_excluded=reason,
        coverage=coverage,
    )
