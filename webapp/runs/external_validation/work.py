"""The job that runs an external validation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from classifier_core import datasets as core
from classifier_core.datasets.checks.overlap import Overlap, find_overlap
from classifier_core.errors import DatasetError
from classifier_core.progress import Progress, scale_progress
from webapp.datasets.revisions import Revision, derive_patient_key
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.registry.models import ModelVersion
from webapp.registry.services import loading
from webapp.runs.external_validation.files import save_result
from webapp.runs.external_validation.results import serialize_report
from webapp.runs.external_validation.summary import has_most_training_images
from webapp.runs.models import Evaluation

_TRAINING_DATASET_ERROR = (
    "This is the dataset that the model was trained on, or a copy of it, so a score on it would "
    "not be external. Use a dataset of other patients."
)


class ExternalValidationWork(JobKind[Evaluation]):
    kind = "evaluation"
    task_name = "tasks.training.validate_externally"
    model = Evaluation

    def plan_stages(self, row: Evaluation) -> Stages:
        return [[StepPlan("evaluate", "Checking and classifying the images")]]

    def execute_step(
        self, row: Evaluation, step: str, output_directory: Path, progress: Progress
    ) -> Any:
        # Imported here, because it loads the compiled kernels.
        from classifier_core.runs.external_validation import AmbiguousIdsError, evaluate_model

        version = row.version
        if row.dataset is None:
            raise DatasetError("The dataset was deleted. Test the model on another one.")
        if row.dataset_id == version.dataset_id:
            raise DatasetError(_TRAINING_DATASET_ERROR)
        contents, scan = row.dataset.read_revision(read_contents_and_scan)
        overlap = compare_with_training_data(
            version, contents, scan, scale_progress(progress, 0, 0.4)
        )
        try:
            report = evaluate_model(
                loading.load_version(version),
                contents,
                scale_progress(progress, 0.4, 1),
                overlap=overlap,
                ids_are_shared=row.ids_are_shared,
            )
        except AmbiguousIdsError as error:
            return {"equal_ids": error.ids, "equal_id_count": len(error.ids)}
        if overlap is None and has_most_training_images(version, len(report.seen_in_training)):
            raise DatasetError(_TRAINING_DATASET_ERROR)
        return serialize_report(report) | {
            "target_error": version.target_error,
            "training_data_compared": overlap is not None,
            "shared_patient_image_count": len(report.shared_patient_files),
        }

    def commit_step(self, row: Evaluation, step: str, output_directory: Path, result: Any) -> None:
        # The dataset may have been deleted while the step ran.
        row.refresh_from_db(fields=["dataset", "details_name"])
        row.seen_count = len(result.get("seen_in_training", []))
        save_result(row, result)


def read_contents_and_scan(revision: Revision) -> tuple[core.Dataset, core.Scan]:
    return revision.read_contents(), revision.read_inputs()[0]


def compare_with_training_data(
    version: ModelVersion, contents: core.Dataset, scan: core.Scan, progress: Progress
) -> Overlap | None:
    """Return the overlap with the data of ``version``, or None if the site no longer has it."""
    training_dataset = version.dataset
    if training_dataset is None:
        return None
    reference, reference_scan = training_dataset.read_revision(read_contents_and_scan)
    if version.run:
        # The run's snapshot is unaffected by later edits. Its test set is not external either.
        run = version.run.core_run
        indices = np.concatenate([run.partition.training, run.partition.test])
        reference = replace(run.dataset, items=run.get_items(indices))
    else:
        # Images that are excluded now may have been in the training data.
        reference = replace(reference, items=[*reference.items, *reference.excluded_items])
    return find_overlap(reference, reference_scan, contents, scan, derive_patient_key(), progress)
