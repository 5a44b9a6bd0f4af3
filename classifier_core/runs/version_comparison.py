"""Score two models on the images of a dataset that both of them held out."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from classifier_core.datasets.checks.overlap import Overlap
from classifier_core.datasets.dataset import Dataset, Item, sort_naturally
from classifier_core.datasets.patient_ids import count_patients, has_patient_ids
from classifier_core.errors import DatasetError, PatchlensError
from classifier_core.evaluation.class_mapping import match_classes
from classifier_core.evaluation.intervals import GroupedCounts, JackknifeScore
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.scoring import estimate_fraction, to_estimate
from classifier_core.inference.model import Model
from classifier_core.progress import Progress, ignore_progress
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.runs.external_validation import evaluate_model

MAX_LISTED_DISAGREEMENTS = 1_000


class HeldOutLabel(NamedTuple):
    #: The model's decision before any abstention.
    label: str
    has_label: bool
    #: Whether it comes from a fold's model, and not from the stored one.
    is_cross_validated: bool = False


@dataclass(frozen=True)
class HeldOutLabels:
    """One model's predictions, with the dataset's names for its classes."""

    classes: list[str]
    by_image_id: dict[str, HeldOutLabel]


class VersionScore(BaseModel):
    balanced_accuracy: Estimate
    #: In the order of ``VersionComparison.classes``.
    sensitivities: list[Estimate]
    labelled_fraction: Estimate
    #: The fraction of the labelled images whose label is wrong.
    error: Estimate
    #: The other images were classified by the stored model.
    cross_validated_count: int


class Disagreement(BaseModel):
    image_id: str
    label: str
    baseline: str
    candidate: str


class VersionComparison(BaseModel):
    """It holds no file name and no patient id."""

    image_count: int
    #: None unless every image has a patient id.
    patient_count: int | None
    #: The labelled images that are not compared, because a model did not hold them out.
    omitted_count: int
    #: The classes that only one of the models has, or neither. Their images are not compared.
    omitted_classes: list[str]
    #: The images whose label is a model's suggestion that a person accepted.
    accepted_label_count: int
    classes: list[str]
    class_counts: list[int]
    baseline: VersionScore
    candidate: VersionScore
    #: The candidate's balanced accuracy minus the baseline's, paired by group.
    difference: Estimate
    disagreement_count: int
    #: The images that only the candidate, and only the baseline, gets right.
    improved_count: int
    regressed_count: int
    #: Regressions first, and at most ``MAX_LISTED_DISAGREEMENTS``.
    disagreements: list[Disagreement]


def select_own_predictions(
    dataset: Dataset, scored_sets: Sequence[ScoredImages]
) -> dict[str, HeldOutLabel]:
    """Return by image id a run's validation and test predictions that ``dataset`` also holds out.

    A group that the run spread over several folds is dropped: the run may predate its patient ids.
    """
    predictions = {}
    for scored in scored_sets:
        folds = scored.folds or [-1] * len(scored.digests)
        rows = zip(scored.digests, scored.deployed, scored.outcomes, folds, strict=True)
        for digest, index, outcome, fold in rows:
            label = HeldOutLabel(scored.classes[index], outcome == "answered", fold >= 0)
            predictions[digest] = label, fold
    pairs = zip(dataset.items, dataset.compute_linked_groups().tolist(), strict=True)
    known = [(item, group) for item, group in pairs if item.digest in predictions]
    validation_folds: dict[int, set[int]] = defaultdict(set)
    for item, group in known:
        validation_folds[group] |= {predictions[item.digest][1]} - {-1}
    return {
        item.id: predictions[item.digest][0]
        for item, group in known
        if validation_folds[group] <= {predictions[item.digest][1]}
    }


def collect_held_out_labels(
    model: Model,
    dataset: Dataset,
    scored_sets: Sequence[ScoredImages] = (),
    *,
    class_names: Mapping[str, str] | None = None,
    overlap: Overlap | None = None,
    ids_are_shared: bool = True,
    progress: Progress = ignore_progress,
) -> HeldOutLabels:
    """Return the model's own held-out predictions, and new ones for patients that it never saw.

    Parameters
    ----------
    scored_sets : sequence of ScoredImages
        The validation and test predictions of the run that trained ``model``.
    class_names : mapping, optional
        The name in ``dataset`` of each of the model's classes that was renamed or merged.
    overlap, ids_are_shared
        As for ``evaluate_model``.
    """
    matches = match_classes(model.classes, dataset.classes)
    names = {name: name for name in model.classes}
    names |= {model.classes[index]: name for name, index in matches.items() if name}
    names |= {old: new for old, new in (class_names or {}).items() if old in names and old != new}
    model_names: dict[str | None, str] = {new: old for old, new in names.items()}
    labels = select_own_predictions(dataset, scored_sets)
    # Images without a label are not classified, but still link a patient to the training data.
    items = [
        replace(item, label=None if item.id in labels else model_names.get(item.label, item.label))
        for item in dataset.items
    ]
    linking_items = [replace(item, label=None) for item in dataset.excluded_items]
    try:
        scored = evaluate_model(
            model,
            replace(dataset, items=items + linking_items),
            progress,
            overlap=overlap,
            ids_are_shared=ids_are_shared,
        ).scored_images
    except DatasetError:
        raise
    except PatchlensError:
        scored = None  # No other image is new to the model.
    if scored:
        rows = zip(scored.image_ids, scored.deployed, scored.outcomes, strict=True)
        for image_id, index, outcome in rows:
            labels.setdefault(image_id, HeldOutLabel(scored.classes[index], outcome == "answered"))
    return HeldOutLabels(
        list(names.values()),
        {key: each._replace(label=names[each.label]) for key, each in labels.items()},
    )


def compare_versions(
    dataset: Dataset, baseline: HeldOutLabels, candidate: HeldOutLabels
) -> VersionComparison | None:
    """Score both against the labels of ``dataset``. None if they have no image in common."""
    common_classes = set(baseline.classes) & set(candidate.classes)
    labelled = [item for item in dataset.items if item.label in common_classes]
    common_ids = baseline.by_image_id.keys() & candidate.by_image_id.keys()
    if not (items := [item for item in labelled if item.id in common_ids]):
        return None
    class_counts = Counter(item.label or "" for item in items)
    classes = sort_naturally(class_counts)
    # The last index stands for a predicted class without images.
    indices = defaultdict(lambda: len(classes), {name: k for k, name in enumerate(classes)})
    truth = np.array([indices[item.label or ""] for item in items])
    groups = dataset.compute_linked_groups(items)

    def score_model(labels: HeldOutLabels) -> tuple[JackknifeScore, VersionScore]:
        rows = [labels.by_image_id[item.id] for item in items]
        predicted = np.array([indices[row.label] for row in rows])
        has_label, is_right = np.array([row.has_label for row in rows]), predicted == truth
        counts = GroupedCounts(truth, predicted, groups, len(classes) + 1)
        score = counts.compute_balanced_accuracy()
        return score, VersionScore(
            balanced_accuracy=to_estimate(score),
            sensitivities=[
                estimate_fraction(is_right[truth == k], groups[truth == k])
                for k in range(len(classes))
            ],
            labelled_fraction=estimate_fraction(has_label, groups),
            error=estimate_fraction(~is_right[has_label], groups[has_label]),
            cross_validated_count=sum(row.is_cross_validated for row in rows),
        )

    (old, baseline_score), (new, candidate_score) = score_model(baseline), score_model(candidate)
    disagreements = _list_disagreements(items, baseline, candidate)
    return VersionComparison(
        image_count=len(items),
        patient_count=count_patients(items) if has_patient_ids(items) else None,
        omitted_count=len(labelled) - len(items),
        omitted_classes=[name for name in dataset.classes if name not in common_classes],
        accepted_label_count=sum(item.provenance == "accepted" for item in items),
        classes=classes,
        class_counts=[class_counts[name] for name in classes],
        baseline=baseline_score,
        candidate=candidate_score,
        difference=Estimate(
            value=new.value - old.value, interval=new.compute_difference_interval(old)
        ),
        disagreement_count=len(disagreements),
        improved_count=sum(each.candidate == each.label for each in disagreements),
        regressed_count=sum(each.baseline == each.label for each in disagreements),
        disagreements=disagreements[:MAX_LISTED_DISAGREEMENTS],
    )


def _list_disagreements(
    items: Sequence[Item], baseline: HeldOutLabels, candidate: HeldOutLabels
) -> list[Disagreement]:
    disagreements = []
    for item in items:
        old, new = baseline.by_image_id[item.id].label, candidate.by_image_id[item.id].label
        if item.label and old != new:
            disagreements.append(
                Disagreement(image_id=item.id, label=item.label, baseline=old, candidate=new)
            )
    return sorted(
        disagreements,
        key=lambda each: (each.baseline != each.label, each.candidate != each.label, each.label),
    )
