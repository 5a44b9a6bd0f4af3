"""Score the detector and the classifier together on held-out fields."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from classifier_core.annotations.geometry import match_boxes
from classifier_core.evaluation.intervals import Interval, JackknifeScore
from classifier_core.images.picture import Box


@dataclass(frozen=True)
class FieldOutcome:
    """The annotations and predictions of one held-out field."""

    #: The specimen's name, or the field's own if there is none.
    group: str
    true_boxes: Sequence[Box]
    #: None for a box whose class the model lacks. It counts towards detection scores only.
    true_labels: Sequence[str | None]
    #: In order of descending confidence.
    found_boxes: Sequence[Box]
    #: None where the model abstained.
    found_labels: Sequence[str | None]
    #: An out-of-distribution field has no count, so it is reported but not scored.
    unfamiliar: bool = False


class Detection(BaseModel):
    """Detected boxes against annotated ones. A ratio with a zero denominator is None."""

    true: int
    found: int
    right: int
    precision: float | None
    recall: float | None
    f1: float | None

    @classmethod
    def from_counts(cls, true: int, found: int, right: int) -> "Detection":
        return cls(
            true=true,
            found=found,
            right=right,
            precision=_compute_ratio(right, found),
            recall=_compute_ratio(right, true),
            f1=_compute_ratio(2 * right, true + found),
        )


class SpecimenCount(BaseModel):
    """Numbers of objects by class, summed over one specimen's fields."""

    group: str
    fields: int
    true: dict[str, int]
    counted: dict[str, int]
    unsure: int


class FieldScores(BaseModel):
    #: The numbers of scored fields, and of further fields rejected as out of distribution.
    fields: int
    unfamiliar_fields: int
    #: Detection alone, ignoring labels.
    finding: Detection
    detections_per_box: float | None
    #: Detected and correctly labelled. An abstention is a false negative, but no false positive.
    labelled: Detection
    per_class: dict[str, Detection]
    unsure: int
    specimens: list[SpecimenCount]
    #: 95% intervals of ``labelled``, by specimen. None with too few specimens, and in format 1.
    recall_interval: Interval | None = None
    precision_interval: Interval | None = None


def score_fields(outcomes: Iterable[FieldOutcome], classes: Sequence[str]) -> FieldScores:
    """Score detections and labels, matching boxes one to one by each detection's centre.

    Parameters
    ----------
    outcomes
        One for each field, from a model that was not trained on its group.
    classes
        The model's classes, in the order to report them.
    """
    by_group: dict[str, list[FieldOutcome]] = defaultdict(list)
    correct_counts: Counter[str | None] = Counter()
    correct_by_group: Counter[str] = Counter()
    n_true = n_detected = n_matched = n_ood = 0
    for outcome in outcomes:
        if outcome.unfamiliar:
            n_ood += 1
            continue
        by_group[outcome.group].append(outcome)
        matched_indices = match_boxes(outcome.found_boxes, outcome.true_boxes)
        n_true += len(outcome.true_boxes)
        n_detected += len(matched_indices)
        n_matched += int((matched_indices >= 0).sum())
        correct_labels = [
            label
            for label, matched_index in zip(outcome.found_labels, matched_indices, strict=True)
            if label is not None
            and matched_index >= 0
            and label == outcome.true_labels[matched_index]
        ]
        correct_counts.update(correct_labels)
        correct_by_group[outcome.group] += len(correct_labels)
    specimens = [_count_specimen(group, fields, classes) for group, fields in by_group.items()]
    per_class = {
        name: Detection.from_counts(
            true=sum(specimen.true[name] for specimen in specimens),
            found=sum(specimen.counted[name] for specimen in specimens),
            right=correct_counts[name],
        )
        for name in classes
    }
    correct = [correct_by_group[specimen.group] for specimen in specimens]
    return FieldScores(
        fields=sum(specimen.fields for specimen in specimens),
        unfamiliar_fields=n_ood,
        finding=Detection.from_counts(n_true, n_detected, n_matched),
        detections_per_box=_compute_ratio(n_detected, n_true),
        labelled=Detection.from_counts(
            true=sum(score.true for score in per_class.values()),
            found=sum(score.found for score in per_class.values()),
            right=sum(score.right for score in per_class.values()),
        ),
        per_class=per_class,
        unsure=sum(specimen.unsure for specimen in specimens),
        specimens=specimens,
        recall_interval=_compute_interval(correct, [specimen.true for specimen in specimens]),
        precision_interval=_compute_interval(correct, [specimen.counted for specimen in specimens]),
    )


def count_labels(labels: Iterable[str | None], classes: Sequence[str]) -> dict[str, int]:
    """Return the number of ``labels`` in each of ``classes``, including zeros."""
    counts = Counter(labels)
    return {name: counts[name] for name in classes}


def compute_mean_counts(counts: Sequence[Mapping[str, int]]) -> dict[str, float]:
    """Return the mean count per field of each class, as laboratories report a specimen.

    Pass the counted fields only: an unfamiliar or unconfirmed field is not an empty one.
    """
    names = dict.fromkeys(name for field in counts for name in field)
    return {name: sum(field.get(name, 0) for field in counts) / len(counts) for name in names}


def _count_specimen(
    group: str, fields: Sequence[FieldOutcome], classes: Sequence[str]
) -> SpecimenCount:
    predicted_labels = [label for field in fields for label in field.found_labels]
    return SpecimenCount(
        group=group,
        fields=len(fields),
        true=count_labels((label for field in fields for label in field.true_labels), classes),
        counted=count_labels(predicted_labels, classes),
        unsure=predicted_labels.count(None),
    )


def _compute_interval(
    correct_counts: Sequence[int], class_counts: Sequence[Mapping[str, int]]
) -> Interval | None:
    """Return the 95% interval of the fraction of correct objects, given each specimen's counts."""
    correct = np.array(correct_counts)
    totals = np.array([sum(counts.values()) for counts in class_counts])
    if np.count_nonzero(totals) < 2:
        return None
    without_group = (correct.sum() - correct) / (totals.sum() - totals)
    value = float(correct.sum() / totals.sum())
    return JackknifeScore(value, without_group, totals, int(totals.sum())).compute_interval()


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
