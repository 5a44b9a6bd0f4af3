"""Partition a dataset into training, test and unused images, and check that it is trainable."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from classifier_core.arrays import Array
from classifier_core.datasets.ambiguities import Ambiguity, reject_ambiguities
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.conformal import (
    compute_highest_sensitivity,
    count_required_positives,
)
from classifier_core.identifiers import reject_rounded_ids
from classifier_core.inference.target import Target
from classifier_core.runs.analysis_columns import check_analysis_columns
from classifier_core.runs.cohort import (
    describe_missing_value,
    find_exclusions,
    normalize_value,
    read_column,
)
from classifier_core.runs.label_provenance import find_random_sample
from classifier_core.runs.outer_folds import check_folds
from classifier_core.runs.partition import RunPartition as RunPartition
from classifier_core.runs.settings import MAX_FOLDS, RunSettings
from classifier_core.runs.targets import apply_target, list_finding_keys, resolve_target
from classifier_core.sizes import format_distinct_gigabytes
from classifier_core.text import quote_names

MAX_CLASSES = 200
NO_LABEL = "It has no label."
UNTRAINED_CLASS = "It is a test image of a class that has no training image."
SHARED_WITH_TEST = "It shares a patient, a source file or a copy with the test set."
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Study:
    """A dataset, labelled by a run's target and partitioned."""

    dataset: Dataset
    target: Target | None
    partition: RunPartition


def plan_study(dataset: Dataset, settings: RunSettings) -> Study:
    """Apply the cohort, the target and the test set. Raises ``UntrainableError``."""
    exclusions = find_exclusions(dataset, settings.where)
    rows = [row for row in range(len(dataset.items)) if row not in exclusions]
    if exclusions and not rows:
        raise UntrainableError(f"No image meets the conditions {quote_names(settings.where)}.")
    target = resolve_target(dataset, settings, rows)
    labelled = apply_target(dataset, target)
    in_test = np.array([item.split == "test" for item in dataset.items], dtype=bool)
    in_test |= find_random_sample(dataset, target)
    if settings.test_column:
        column = read_column(dataset, settings.test_column)
        test_values = set(column.match_values(settings.test_values))
        in_test |= np.array([value in test_values for value in column.values], dtype=bool)
    if settings.leave_one_out_by:
        column = read_column(dataset, settings.leave_one_out_by)
        reason = describe_missing_value(column)
        exclusions |= {row: reason for row in rows if not (column.values[row] or in_test[row])}
    if target and not target.keeps_labels:
        reason = "No value of the target."
        exclusions |= {
            row: reason
            for row in rows
            if labelled.items[row].label is None and row not in exclusions
        }
    partition = _partition_dataset(labelled, target, exclusions, in_test, settings.find_objects)
    return Study(labelled, target, partition)


def _partition_dataset(
    dataset: Dataset,
    target: Target | None,
    exclusions: dict[int, str],
    is_test_item: Array,
    find_objects: bool,
) -> RunPartition:
    """Select the test rows, and train on the labelled rows that share no group with them."""
    items, groups = dataset.items, dataset.all_groups
    in_cohort = np.ones(len(items), dtype=bool)
    in_cohort[list(exclusions)] = False
    is_test_field = np.array([field.split == "test" for field in dataset.fields], dtype=bool)
    in_test = np.append(is_test_item & in_cohort, is_test_field)
    touches_test = np.isin(groups, groups[in_test])
    labelled = in_cohort & np.array([item.label is not None for item in items], dtype=bool)
    training = np.flatnonzero(labelled & ~touches_test[: len(items)])

    classes = sort_naturally({str(items[row].label) for row in training})
    if target and target.grades:
        classes.sort(key=target.grades.index)
    class_indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    labels = np.array([class_indices.get(item.label, -1) for item in items], dtype=np.int64)
    test = np.flatnonzero(in_test[: len(items)] & (labels >= 0))

    def describe_exclusion(row: int) -> str:
        if not labelled[row]:
            return NO_LABEL
        return UNTRAINED_CLASS if in_test[row] else SHARED_WITH_TEST

    unused = np.setdiff1d(np.flatnonzero(in_cohort), np.append(training, test))
    reasons = exclusions | {row: describe_exclusion(row) for row in unused}
    left_out = {str(row): reason for row, reason in reasons.items()}
    # The detector would take a field's excluded objects as part of the cohort.
    excluded_files = {items[row].source for row in exclusions}
    is_usable = [find_objects and field.file not in excluded_files for field in dataset.fields]
    fields = np.flatnonzero(~touches_test[len(items) :] & np.array(is_usable, dtype=bool))
    return RunPartition(classes, training, test, left_out, fields, groups, labels)


def check_trainable(dataset: Dataset, settings: RunSettings) -> Study:
    """Return ``plan_study``, or raise ``UntrainableError`` with the cause and the remedy."""
    reject_rounded_ids((item.group for item in dataset.items), "the patient column")
    reject_ambiguities(_list_open_ambiguities(dataset, settings))
    study = plan_study(dataset, settings)
    partition = study.partition
    _check_classes(partition)
    check_analysis_columns(study.dataset, settings)
    n_groups = len(np.unique(partition.groups[partition.training]))
    if settings.leave_one_group_out and n_groups > MAX_FOLDS:
        raise UntrainableError(
            f"Leaving out one group at a time needs {n_groups:,} folds, and the limit is "
            f"{MAX_FOLDS}. Set a number of folds instead."
        )
    positive = get_positive_class(study.target, settings)
    if positive is not None and positive not in partition.classes:
        raise UntrainableError(f"No training image is of the positive class “{positive}”.")
    if settings.leave_one_out_by or (study.target and study.target.findings):
        check_folds(study.dataset, study.target, partition, settings)
    _check_target_sensitivity(partition, positive, settings.target_sensitivity)
    method = settings.build_method()
    method.check_dependencies()
    # Looked up by name, because importing the patch methods would load their compiled kernels.
    if problem := getattr(method, "describe_voting_problem", str)():
        raise UntrainableError(problem)
    required_bytes, available_bytes = (
        method.estimate_memory(len(partition.training), len(partition.classes)),
        _get_memory_limit(),
    )
    if required_bytes > available_bytes:
        required, available = format_distinct_gigabytes(required_bytes, available_bytes)
        raise UntrainableError(
            f"{method.title} needs about {required} of memory for {len(partition.training):,} "
            f"images, and this machine has {available}. Use fewer images or another method."
        )
    return study


def _list_open_ambiguities(dataset: Dataset, settings: RunSettings) -> list[Ambiguity]:
    """Omit the question of where the classes come from, if the target's settings resolve it."""
    listed = list_finding_keys(dataset.classes) if settings.multi_label else set()

    def is_resolved(ambiguity: Ambiguity) -> bool:
        # The importer offers each finding that the labels list as a column of its own.
        sources = (option.choices.get("label_from", "") for option in ambiguity.options[1:])
        others = {normalize_value(source.removeprefix("column:")) for source in sources}
        return bool(settings.target_column or settings.findings) or bool(
            listed and others <= listed
        )

    return [each for each in dataset.ambiguities if each.kind != "label" or not is_resolved(each)]


def get_positive_class(target: Target | None, settings: RunSettings) -> str | None:
    """Return the run's class that is positive, which may be several of the dataset's, merged."""
    return (target and target.positive_class) or next(iter(settings.positive_classes), None)


def _check_classes(partition: RunPartition) -> None:
    if not partition.classes:
        raise UntrainableError(
            "No labelled image is left to train on. Put the images in one folder per class, or "
            "add a label table, and keep some patients out of the test set."
        )
    if len(partition.classes) == 1:
        raise UntrainableError(
            f"All training images are “{partition.classes[0]}”, and training needs two classes or "
            "more. Add images of another class."
        )
    if len(partition.classes) > MAX_CLASSES:
        raise UntrainableError(
            f"There are {len(partition.classes):,} classes, and the limit is {MAX_CLASSES}. Check "
            "that the labels are not file names or patient ids."
        )
    labels, groups = partition.labels[partition.training], partition.groups[partition.training]
    single_group_classes = [
        name for k, name in enumerate(partition.classes) if np.ptp(groups[labels == k]) == 0
    ]
    if single_group_classes:
        subject = "The class" if len(single_group_classes) == 1 else "Each of the classes"
        raise UntrainableError(
            f"{subject} {_format_class_names(single_group_classes)} comes from a single patient, "
            "specimen or picture, so it cannot be tested on a new one. Add another, "
            "merge the class, or leave it out."
        )


def _check_target_sensitivity(
    partition: RunPartition, positive: str | None, target: float | None
) -> None:
    if target is None or positive is None:
        return
    rows = partition.training[
        partition.labels[partition.training] == partition.classes.index(positive)
    ]
    group_count, required = len(np.unique(partition.groups[rows])), count_required_positives(target)
    if group_count < required:
        highest_target = compute_highest_sensitivity(group_count)
        raise UntrainableError(
            f"A target sensitivity of {target:g} needs “{positive}” images from at least "
            f"{required:,} patients or specimens, and the training images come from "
            f"{group_count:,}. Add more, or set the target to {highest_target:g} or less."
        )


def _format_class_names(names: list[str]) -> str:
    return ", ".join(f"“{name}”" for name in names[:8]) + (" and more" if len(names) > 8 else "")


def _get_memory_limit() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdigit() else total
