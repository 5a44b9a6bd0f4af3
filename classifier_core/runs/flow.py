"""Account for every exclusion of a run, from the files uploaded to the images scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.patient_ids import count_patients
from classifier_core.errors import UntrainableError
from classifier_core.inference.provenance import Exclusion, FlowStep
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.partition import RunPartition
from classifier_core.runs.plan import NO_LABEL, SHARED_WITH_TEST, UNTRAINED_CLASS, plan_study
from classifier_core.runs.settings import RunSettings
from classifier_core.runs.targets import read_findings

_SHORT_REASONS = {
    NO_LABEL: "No label",
    UNTRAINED_CLASS: "Test images of a class with no training image",
    SHARED_WITH_TEST: "Sharing a patient, a source file or a copy with the test set",
}


class CohortSummary(NamedTuple):
    """What a run with given settings would use."""

    #: The images before any exclusion.
    image_count: int
    cohort: FlowStep
    test_count: int
    #: The name, images and patients of each class, or of each finding.
    classes: list[tuple[str, int, int]]
    has_findings: bool


def summarize_cohort(dataset: Dataset, settings: RunSettings) -> CohortSummary:
    """Raises ``UntrainableError`` if the conditions or the target do not fit ``dataset``."""
    study = plan_study(dataset, settings)
    partition, target = study.partition, study.target
    rows = np.append(partition.training, partition.test)
    if not len(rows):
        raise UntrainableError("No labelled image is left. Choose a column to predict.")
    masks = ((name, partition.labels[rows] == k) for k, name in enumerate(partition.classes))
    if target and target.findings:
        states = read_findings(dataset, target)[rows]
        masks = ((name, states[:, k] == 1) for k, name in enumerate(target.findings))
    classes = [
        (name, int(mask.sum()), count_patients(dataset.items[row] for row in rows[mask]))
        for name, mask in masks
    ]
    steps = {step.stage: step for step in trace_exclusions(dataset, partition)}
    has_findings = bool(target and target.findings)
    return CohortSummary(
        steps["images"].count, steps["cohort"], len(partition.test), classes, has_findings
    )


def build_flow(run: RunDirectory) -> list[FlowStep]:
    return trace_exclusions(run.snapshot, run.partition)


def trace_exclusions(dataset: Dataset, partition: RunPartition) -> list[FlowStep]:
    """Return the steps for ``dataset``, which has its own labels and not a target's."""
    report, images = dataset.import_report, [*dataset.items, *dataset.excluded_items]
    sources = {item.source for item in images} | {field.file for field in dataset.fields}
    file_counts = {
        "Unreadable files": len(dataset.rejected),
        "Ignored files, such as documents and masks": len(dataset.ignored),
        "Label tables, annotations and further channels": report.files_imported - len(sources),
    }
    classes = set(dataset.classes)
    image_counts = Counter(
        f"In the excluded class “{item.label}”"
        if item.label and item.label not in classes
        else "Excluded by the researcher"
        for item in dataset.excluded_items
    )
    reasons = partition.left_out.values()
    image_counts.update(_SHORT_REASONS.get(reason) or reason.rstrip(".") for reason in reasons)
    training = [dataset.items[row] for row in partition.training]
    test = [dataset.items[row] for row in partition.test]
    is_one_to_one = len(sources) == len(images)
    steps = [
        FlowStep(stage="files", title="Files uploaded", count=report.files_seen),
        _build_step(
            "images",
            "Images read" if is_one_to_one else f"Images read from {len(sources):,} files",
            images,
            file_counts,
        ),
        _build_step("cohort", "Images in the study", [*training, *test], image_counts),
        _build_step("validation", "Scored by cross-validation", training, {}),
        _build_step("test", "Scored as a test set", test, {}),
    ]
    return [step for step in steps if step.count or step.exclusions]


def _build_step(
    stage: Literal["images", "cohort", "validation", "test"],
    title: str,
    items: Sequence[Item],
    excluded_counts: Mapping[str, int],
) -> FlowStep:
    return FlowStep(
        stage=stage,
        title=title,
        count=len(items),
        patient_count=count_patients(items) or None,
        exclusions=[
            Exclusion(reason=reason, count=count)
            for reason, count in excluded_counts.items()
            if count > 0
        ],
    )
