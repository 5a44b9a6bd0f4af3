"""The erasure job. Both steps are idempotent, so that a crash at any point loses nothing.

The first step publishes a revision that does not refer to the erased data, and deletes the runs
that do. The second removes whatever nothing refers to, and only then do the packs change.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from django.db import transaction

from classifier_core.datasets.erasure import pixels as core_erasure
from classifier_core.datasets.erasure.patients import PatientSelection, erase_patient
from classifier_core.errors import DatasetError
from classifier_core.progress import Progress, scale_progress
from webapp import storage
from webapp.audit.services import record_event
from webapp.datasets.catalogue import Catalogue, write_catalogue
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision, derive_patient_key
from webapp.datasets.services.editing import publish_step_revision
from webapp.erasure.impact import (
    ErasureImpact,
    assess_margin_erasure,
    assess_patient_erasure,
    list_runs_and_experiments,
)
from webapp.erasure.models import Erasure
from webapp.erasure.services import check_idle, enqueue_erasure
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.registry.models import ModelVersion
from webapp.runs.external_validation.files import redact_external_validations
from webapp.runs.models import Download
from webapp.runs.services.training import get_first_result_path

_UNLINK = StepPlan("unlink", "Erasing: updating the dataset and its runs")
_PURGE = StepPlan("purge", "Erasing: rewriting the stored images")
#: A subdirectory of a step's output, whose files replace those at the same path in the dataset.
_REPLACEMENTS = "replacements"


class ErasureWork(JobKind[Dataset]):
    kind = "erasure"
    task_name = "tasks.datasets.erase_dataset_data"
    model = Dataset

    def plan_stages(self, row: Dataset) -> Stages:
        is_requested = _get_pending_erasure(row).state == Erasure.State.REQUESTED
        return [[_UNLINK], [_PURGE]] if is_requested else [[_PURGE]]

    def execute_step(
        self, row: Dataset, step: str, output_directory: Path, progress: Progress
    ) -> ErasureImpact | None:
        erasure = _get_pending_erasure(row)
        if step == _PURGE.name:
            _write_packs(erasure, output_directory, progress)
            return None
        if erasure.kind == Erasure.Kind.PATIENT:
            return _write_without_patient(erasure, output_directory, progress)
        return _write_without_margins(row, output_directory, progress)

    def commit_step(
        self, row: Dataset, step: str, output_directory: Path, result: ErasureImpact | None
    ) -> None:
        erasure = _get_pending_erasure(row)
        _move_replacements(output_directory / _REPLACEMENTS, row.directory)
        if erasure.kind == Erasure.Kind.PATIENT:
            redact_external_validations(row)
        if result is None:
            _delete_derived_files(erasure)
            erasure.state = Erasure.State.PURGED
            record_event(erasure.user, f"dataset.{erasure.kind}_erased", row)
        else:
            erasure.versions.add(*_filter_existing_versions(result.trained_versions))
            erasure.unchecked_versions.add(*_filter_existing_versions(result.unchecked_versions))
            for run in result.deleted_runs:
                type(run).objects.filter(pk=run.pk).delete()
            publish_step_revision(row, output_directory / "revision", None)
            _delete_orphaned_confirmations(row)
            erasure.state = Erasure.State.UNLINKED
        erasure.save(update_fields=["state"])

    def can_retry(self, row: Dataset) -> bool:
        """Return False: ``resume_erasures`` enqueues a new job once the dataset is idle."""
        return False


def resume_erasures() -> None:
    """Start a new job for each erasure whose job failed or was cancelled."""
    pending = Erasure.objects.exclude(state=Erasure.State.PURGED)
    for dataset_id in pending.values_list("dataset", flat=True):
        # A dataset with an active job is retried at the next invocation.
        with suppress(DatasetError), transaction.atomic():
            dataset = Dataset.objects.select_for_update().filter(pk=dataset_id).first()
            if dataset and Erasure.find_pending(dataset):
                check_idle(dataset)
                enqueue_erasure(dataset)


def _get_pending_erasure(dataset: Dataset) -> Erasure:
    erasure = Erasure.find_pending(dataset)
    assert erasure is not None
    return erasure


def _delete_orphaned_confirmations(dataset: Dataset) -> None:
    if image_ids := set(dataset.kept_labels.values_list("image_id", flat=True)):
        entries = dataset.revision.catalogue.filter_by_image_ids(image_ids)[:]
        dataset.kept_labels.exclude(image_id__in=[entry.image_id for entry in entries]).delete()


def _filter_existing_versions(versions: list[ModelVersion]) -> list[ModelVersion]:
    return list(ModelVersion.objects.filter(pk__in=[version.pk for version in versions]))


def _write_without_margins(
    dataset: Dataset, output_directory: Path, progress: Progress
) -> ErasureImpact:
    store = dataset.store
    scan, choices = dataset.read_revision(Revision.read_inputs)
    margins = store.read_erased_margins()
    impact = assess_margin_erasure(dataset, scan, margins)
    scan = core_erasure.recompute_sketches(scan, store, margins, scale_progress(progress, 0.1, 0.9))
    Revision(output_directory / "revision", store).write(scan, choices, keep_table=False)
    return impact


def _write_without_patient(
    erasure: Erasure, output_directory: Path, progress: Progress
) -> ErasureImpact:
    dataset = erasure.dataset
    selection = PatientSelection.model_validate_json(erasure.selection_path.read_bytes())
    scan, choices = dataset.read_revision(Revision.read_inputs)
    impact = assess_patient_erasure(dataset, scan, selection)
    progress(0.4)

    def prepare_replacement(path: Path) -> Path:
        replacement = output_directory / _REPLACEMENTS / path.relative_to(dataset.directory)
        replacement.parent.mkdir(parents=True, exist_ok=True)
        return replacement

    contents = dataset.read_revision(Revision.read_contents)
    scan, choices, redactor = erase_patient(
        scan, choices, contents, selection, key=derive_patient_key()
    )
    # The removed tables are gone, and their file names could identify the patient.
    choices = choices.replace_fields(removed_tables=[])
    for run in set(list_runs_and_experiments(dataset)) - set(impact.deleted_runs):
        snapshot = run.core_run.dataset
        if (redacted := redactor.redact_snapshot(snapshot)) != snapshot:
            redacted.save(prepare_replacement(run.directory / "dataset.json"))
    if (first_result := get_first_result_path(dataset)).exists():
        files = selection.all_files
        entries = [
            entry._replace(group="")
            for entry in Catalogue(first_result)[:]
            if files.isdisjoint((entry.file, entry.file.rpartition("#")[0]))
        ]
        write_catalogue(prepare_replacement(first_result), entries)
    progress(0.7)
    Revision(output_directory / "revision", dataset.store).write(scan, choices, keep_table=False)
    return impact


def _write_packs(erasure: Erasure, output_directory: Path, progress: Progress) -> None:
    dataset = erasure.dataset
    store = dataset.store
    items = core_erasure.list_scan_items(dataset.read_revision(Revision.read_scan))
    distinct_items = {(item.source, item.digest, item.box): item for item in items}
    for run in list_runs_and_experiments(dataset):
        for item in core_erasure.list_snapshot_items(run.core_run.dataset):
            distinct_items.setdefault((item.source, item.digest, item.box), item)
    margins = store.read_erased_margins()
    core_erasure.rewrite_packs(
        store,
        output_directory / _REPLACEMENTS / store.directory.relative_to(dataset.directory),
        core_erasure.compute_retained_boxes([*distinct_items.values()], margins),
        erase_pixels=erasure.kind == Erasure.Kind.MARGINS,
        progress=progress,
    )


def _move_replacements(source_directory: Path, target_directory: Path) -> None:
    for path in sorted(filter(Path.is_file, source_directory.rglob("*"))):
        target = target_directory / path.relative_to(source_directory)
        # The directory of a run that was deleted meanwhile is gone.
        if target.parent.is_dir():
            path.replace(target)
            storage.sync_directory(target.parent)


def _delete_derived_files(erasure: Erasure) -> None:
    """Delete before the commit, not after it, so that a crash repeats the deletion."""
    dataset = erasure.dataset
    runs = list_runs_and_experiments(dataset)
    Download.objects.filter(run__dataset=dataset).delete()
    referenced = {dataset.revision.directory, *(run.directory for run in runs)}
    referenced |= {path for row in dataset.evaluations.all() if (path := row.details_path)}
    paths = [dataset.cache_directory, dataset.edit_path.parent, erasure.selection_path.parent]
    paths += [run.directory / "downloads" for run in runs]
    for name in ("revisions", "runs", "experiments", "evaluations"):
        paths += set((dataset.directory / name).glob("*")) - referenced
    for path in paths:
        storage.delete_path(path)
        if path.exists():
            raise OSError("A file of the erased data could not be deleted.")
        if path.parent.exists():
            storage.sync_directory(path.parent)
