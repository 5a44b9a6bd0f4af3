"""Screening: refer an image if the positive classes together reach a cut-off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.errors import PatchlensError
from classifier_core.evaluation import conformal
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import GroupedCounts
from classifier_core.evaluation.scores import Estimate
from classifier_core.formatting import format_list

#: The number of patients for which the effect of a rule is stated.
COHORT_SIZE = 1000
#: The target sensitivities that the curve offers.
_CURVE_TARGETS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 0.99, 0.995)


class ScreeningError(PatchlensError, ValueError):
    """The screening settings are invalid, or the validation data cannot support them."""


class ScreeningEffect(BaseModel):
    """The expected counts among ``COHORT_SIZE`` patients with one image each."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int
    positive_predictive_value: float | None
    negative_predictive_value: float | None

    @classmethod
    def from_rates(cls, sensitivity: float, specificity: float, prevalence: float) -> Self:
        positive_count = round(COHORT_SIZE * prevalence)
        true_positives = round(positive_count * sensitivity)
        true_negatives = round((COHORT_SIZE - positive_count) * specificity)
        referred = prevalence * sensitivity + (1 - prevalence) * (1 - specificity)
        cleared = prevalence * (1 - sensitivity) + (1 - prevalence) * specificity
        return cls(
            true_positives=true_positives,
            false_negatives=positive_count - true_positives,
            false_positives=COHORT_SIZE - positive_count - true_negatives,
            true_negatives=true_negatives,
            positive_predictive_value=prevalence * sensitivity / referred if referred else None,
            negative_predictive_value=(1 - prevalence) * specificity / cleared if cleared else None,
        )


class Screening(BaseModel):
    """A screening rule, with its results on folds that did not set the cut-off."""

    positive_classes: list[str]
    target_sensitivity: float
    #: On the summed probability of the positive classes, at ``training_prevalence``.
    cut_off: float
    #: The clinic's fraction of positives. It changes probabilities and ``effect``, but no result.
    prevalence: float
    training_prevalence: float
    sensitivity: Estimate
    specificity: Estimate
    effect: ScreeningEffect

    @property
    def positive_name(self) -> str:
        return format_list(self.positive_classes, "or")

    def decide_labels(self, classes: Sequence[str], labels: Array, probabilities: Array) -> Array:
        """Return ``labels``, with each one on the wrong side of the rule replaced.

        The replacement is the likeliest positive class. A positive label always stays positive.
        """
        is_positive_class = np.isin(classes, self.positive_classes)
        is_referred = probabilities[:, is_positive_class].sum(axis=1) >= self.cut_off
        likeliest_positive = np.where(is_positive_class, probabilities, -1).argmax(axis=1)
        return np.where(is_referred & ~is_positive_class[labels], likeliest_positive, labels)

    def adjust_probability(self, probability: float) -> float:
        """Convert the positive classes' ``probability`` to ``prevalence``, by Bayes' rule."""
        positive = probability * self.prevalence / self.training_prevalence
        negative = max(1 - probability, 0) * (1 - self.prevalence) / (1 - self.training_prevalence)
        return positive / (positive + negative)


def merge_classes(
    held_out: HeldOutPredictions, positive_classes: Sequence[str]
) -> HeldOutPredictions:
    """Return ``held_out`` with two classes: the negative ones (0) and the positive ones (1)."""
    is_positive = np.isin(held_out.classes, positive_classes)
    sides = (~is_positive, is_positive)
    return replace(
        held_out,
        classes=[format_list(np.array(held_out.classes)[side], "or") for side in sides],
        truth=is_positive[held_out.truth].astype(int),
        predicted=is_positive[held_out.predicted].astype(int),
        probabilities=np.stack([held_out.probabilities[:, side].sum(axis=1) for side in sides], 1),
    )


@dataclass(frozen=True)
class ScreeningCurve:
    """The operating points of a model for one choice of positive classes."""

    positive_classes: list[str]
    #: As ``merge_classes`` returns it.
    held_out: HeldOutPredictions

    @classmethod
    def from_held_out(cls, held_out: HeldOutPredictions, positive_classes: Sequence[str]) -> Self:
        """Raise ``ScreeningError`` unless the model can screen for ``positive_classes``."""
        classes = held_out.classes
        if unknown := [f"“{name}”" for name in positive_classes if name not in classes]:
            raise ScreeningError(
                f"The model has no class {format_list(unknown, 'or')}. "
                f"Its classes are {format_list(classes)}."
            )
        names = [name for name in classes if name in positive_classes]
        if not 0 < len(names) < len(classes):
            raise ScreeningError("Name at least one positive class, and leave at least one out.")
        merged = merge_classes(held_out, names)
        separation = conformal.compute_separation(
            merged.truth == 1, merged.probabilities[:, 1], merged.groups
        )
        if separation < conformal.SIGNIFICANT_SEPARATION:
            raise ScreeningError(
                f"Validation did not show that the model tells {merged.classes[1]} from the rest "
                "better than chance, so it cannot screen. Add patients, or try another method."
            )
        return cls(names, merged)

    @property
    def positive_group_count(self) -> int:
        return len(np.unique(self.held_out.groups[self.held_out.truth == 1]))

    def find_point(self, target_sensitivity: float, prevalence: float | None = None) -> Screening:
        """Return the rule for ``target_sensitivity``. Raises ``ScreeningError``.

        Both arguments are fractions. ``prevalence`` defaults to that of the training images.
        """
        held_out, is_positive = self.held_out, self.held_out.truth == 1
        probabilities, training_prevalence = held_out.probabilities[:, 1], float(is_positive.mean())
        prevalence = training_prevalence if prevalence is None else prevalence
        self._check_settings(target_sensitivity, prevalence)

        def find_cut_off(rows: Array) -> float:
            groups = held_out.groups[rows]
            return conformal.compute_cut_off(probabilities[rows], groups, target_sensitivity)

        is_referred = held_out.predicted == 1
        for is_fold in held_out.iterate_fold_masks():
            is_referred[is_fold] |= probabilities[is_fold] >= find_cut_off(is_positive & ~is_fold)
        counts = GroupedCounts(held_out.truth, is_referred, held_out.groups, 2)
        specificity, sensitivity = counts.compute_recalls()
        return Screening(
            positive_classes=self.positive_classes,
            target_sensitivity=target_sensitivity,
            cut_off=find_cut_off(is_positive),
            prevalence=prevalence,
            training_prevalence=training_prevalence,
            sensitivity=Estimate(value=sensitivity.value, interval=sensitivity.compute_interval()),
            specificity=Estimate(value=specificity.value, interval=specificity.compute_interval()),
            effect=ScreeningEffect.from_rates(sensitivity.value, specificity.value, prevalence),
        )

    def list_points(self, prevalence: float | None = None) -> list[Screening]:
        """Return the distinct supported operating points, by ascending target sensitivity."""
        group_count = self.positive_group_count
        points = (
            self.find_point(target, prevalence)
            for target in _CURVE_TARGETS
            if conformal.count_required_positives(target) <= group_count
        )
        return list({(p.sensitivity.value, p.specificity.value): p for p in points}.values())

    def _check_settings(self, target_sensitivity: float, prevalence: float) -> None:
        if not 0.5 <= target_sensitivity < 1:
            raise ScreeningError(
                f"The target sensitivity is {target_sensitivity:g}; it must be at least 0.5 and "
                "below 1."
            )
        if not 0 < prevalence < 1:
            raise ScreeningError(f"The prevalence is {prevalence:g}; it must be between 0 and 1.")
        required = conformal.count_required_positives(target_sensitivity)
        if (group_count := self.positive_group_count) < required:
            highest = conformal.compute_highest_sensitivity(group_count)
            raise ScreeningError(
                f"A target sensitivity of {100 * target_sensitivity:g}% needs {required:,} "
                f"positive patients or specimens, and the model was trained on {group_count:,}. "
                f"Choose {100 * highest:g}% or less."
            )
