"""Summarise a dataset's labels for an adaptation, and start it."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from classifier_core.datasets import Dataset as CoreDataset
from classifier_core.datasets.patient_ids import count_patients
from classifier_core.errors import DatasetError, ModelFileError
from classifier_core.runs.adaptation.plan import (
    AdaptationPlan,
    apply_model_classes,
    plan_adaptation,
)
from classifier_core.runs.plan import check_trainable
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing, labels
from webapp.datasets.services.concurrency import detect_deletion
from webapp.jobs import disk
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run
from webapp.runs.services import training

#: The labels for each class that the pages ask for.
SUGGESTED_LABEL_COUNT = 10


class ClassLabels(NamedTuple):
    name: str
    image_count: int
    patient_count: int
    #: The sets of linked images. Validation needs two.
    group_count: int
    is_new: bool


def count_labels(version: ModelVersion, dataset: Dataset) -> list[ClassLabels]:
    """Count the labels of each class of ``version``, and then of the dataset's other classes."""
    contents = apply_model_classes(version.card, _read_labelled_contents(dataset))
    groups, rows_by_class = contents.compute_linked_groups(), defaultdict(list)
    for row, item in enumerate(contents.items):
        rows_by_class[item.label].append(row)
    return [
        ClassLabels(
            name,
            len(rows := rows_by_class[name]),
            count_patients(contents.items[row] for row in rows),
            len(set(groups[rows])),
            name not in version.classes,
        )
        for name in dict.fromkeys([*version.classes, *contents.classes])
    ]


def add_model_classes(user: User, version: ModelVersion, dataset: Dataset) -> None:
    """Add those classes of ``version`` that the dataset lacks, in any spelling."""
    present = apply_model_classes(version.card, _read_labelled_contents(dataset)).classes
    if missing := [name for name in version.classes if name not in present]:
        labels.add_classes(user, dataset, missing)


def start_adaptation(
    user: User, version: ModelVersion, dataset: Dataset, pretrained: bool | None = None
) -> Run:
    """Enqueue a run whose model becomes the next draft of ``version.model``.

    Raises PatchlensError if the labels do not suffice.
    """
    disk.require_free_space()
    if dataset.synthetic and not version.is_synthetic:
        raise DatasetError("A real model cannot be adapted to synthetic images.")
    if not version.path.exists():
        raise ModelFileError(f"The file of {version} is missing. Restore it from a backup.")

    def build_plan() -> AdaptationPlan:
        contents = training.read_contents(dataset)
        return plan_adaptation(version.path, version.card, contents, pretrained=pretrained)

    with detect_deletion(dataset):
        editing.check_ready(dataset)
        plan = build_plan()
        if dataset.table_expires_at:
            # Validate first, so that a rejected run deletes no columns.
            check_trainable(plan.dataset, plan.settings)
            training.delete_unused_columns(dataset)
            plan = build_plan()
        origin = training.AdaptationOrigin(version, plan)
        run = training.enqueue_runs(user, dataset, [plan.settings], adaptation=origin)[0]
    record_event(user, "model.adapted", version, dataset=dataset, run=run)
    return run


def _read_labelled_contents(dataset: Dataset) -> CoreDataset:
    state = labels.read_label_state(dataset)
    return replace(state.contents, items=state.items)
