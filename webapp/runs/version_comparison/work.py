"""The job that compares two versions."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from classifier_core import datasets as core
from classifier_core.progress import Progress, scale_progress
from webapp.datasets.models import Dataset
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.registry.models import ModelVersion
from webapp.registry.services.loading import load_version
from webapp.runs.external_validation.work import compare_with_training_data, read_contents_and_scan
from webapp.runs.models import VersionComparison

if TYPE_CHECKING:
    from classifier_core.runs.version_comparison import HeldOutLabels


class VersionComparisonWork(JobKind[VersionComparison]):
    kind = "comparison"
    task_name = "tasks.training.compare_versions"
    model = VersionComparison

    def plan_stages(self, row: VersionComparison) -> Stages:
        return [[StepPlan("compare", "Classifying the images that both versions held out")]]

    def execute_step(
        self, row: VersionComparison, step: str, output_directory: Path, progress: Progress
    ) -> Any:
        # Imported here, because it loads the compiled kernels.
        from classifier_core.runs.targets import apply_target
        from classifier_core.runs.version_comparison import compare_versions

        contents, scan = row.dataset.read_revision(read_contents_and_scan)
        baseline, candidate = (
            _collect_labels(
                version, row.dataset, contents, scan, scale_progress(progress, start, start + 0.5)
            )
            for version, start in ((row.baseline, 0), (row.candidate, 0.5))
        )
        result = compare_versions(
            apply_target(contents, row.candidate.card.target), baseline, candidate
        )
        return result and result.model_dump(mode="json")

    def commit_step(
        self, row: VersionComparison, step: str, output_directory: Path, result: Any
    ) -> None:
        row.result = result
        row.save(update_fields=["result"])


def _collect_labels(
    version: ModelVersion,
    dataset: Dataset,
    contents: core.Dataset,
    scan: core.Scan,
    progress: Progress,
) -> HeldOutLabels:
    from classifier_core.runs.rescoring import load_scored_images
    from classifier_core.runs.version_comparison import collect_held_out_labels

    scored_sets, class_names, overlap = [], {}, None
    if run := version.run:
        core_run, report = run.core_run, run.read_report()
        scored_sets.append(load_scored_images(core_run, report))
        if report.test:
            scored_sets.append(load_scored_images(core_run, report, test=True))
        if run.dataset_id == dataset.pk:
            class_names = dataset.map_class_names(core_run.snapshot)
    if version.dataset_id != dataset.pk:
        overlap = compare_with_training_data(
            version, contents, scan, scale_progress(progress, 0, 0.4)
        )
    # Equal patient ids denote the same patients, unless a user has said otherwise.
    are_distinct = version.evaluations.filter(dataset=dataset, ids_are_shared=False).exists()
    return collect_held_out_labels(
        load_version(version),
        contents,
        scored_sets,
        class_names=class_names,
        overlap=overlap,
        ids_are_shared=not are_distinct,
        progress=scale_progress(progress, 0.4, 1),
    )
