"""The import and edit jobs, and the periodic deletion of what they leave behind."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from tarfile import is_tarfile
from zipfile import is_zipfile

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from classifier_core import datasets as core
from classifier_core.datasets.paths import ARCHIVE_EXTENSION
from classifier_core.errors import DatasetError
from classifier_core.progress import Progress, scale_progress
from webapp import storage
from webapp.datasets import additions
from webapp.datasets.authorship import record_importer
from webapp.datasets.history import EditHistory
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision, derive_patient_key
from webapp.datasets.services import editing
from webapp.datasets.stored_files import find_orphaned_packs
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.jobs.models import STOPPED_STATUSES, Job

#: How long the datasets page and the API report why an import failed.
FAILED_IMPORT_RETENTION = timedelta(days=1)
JOURNAL_IDLE_TIME = timedelta(minutes=1)


class ImportWork(JobKind[Dataset]):
    kind = "import"
    task_name = "tasks.datasets.import_dataset"
    model = Dataset

    def plan_stages(self, row: Dataset) -> Stages:
        return [[StepPlan("read", "Reading and checking the images")]]

    def get_source_path(self, row: Dataset, directory: Path) -> Path:
        if row.upload is None:
            raise DatasetError("The uploaded files are gone. Upload them again.")
        path = row.upload.path
        # The stored file has no extension, so the scanner cannot tell that it was an archive.
        if ARCHIVE_EXTENSION.search(row.upload.name) and not (is_zipfile(path) or is_tarfile(path)):
            raise DatasetError(
                "The archive is damaged or cut short, or is neither a zip nor a tar. Make it again."
            )
        return path

    def execute_step(
        self, row: Dataset, step: str, output_directory: Path, progress: Progress
    ) -> datetime | None:
        """Write a pack and a revision. Return the expiry time of inherited unused columns."""
        previous_scan, choices = (
            row.read_revision(Revision.read_inputs) if row.revision_key else (None, core.Choices())
        )
        scan = core.scan_source(
            self.get_source_path(row, output_directory),
            row.store,
            key=derive_patient_key(),
            previous=previous_scan and replace(previous_scan, rejected=[]),
            pack=output_directory / "pixels",
            progress=scale_progress(progress, 0, 0.9),
        )
        if previous_scan:
            scan = additions.restore_open_rejections(scan, previous_scan)
        deadline = row.table_expires_at
        if deadline and previous_scan and len(scan.tables) > len(previous_scan.tables):
            # A dataset has one deadline. It restarts for the new table, so older columns go now.
            scan = _delete_previous_columns(scan, choices, previous_scan.upload_count)
            deadline = None
        revision = Revision(output_directory / "revision", row.store)
        if previous_scan:
            _write_addition(row, revision, scan, choices)
        else:
            revision.write(scan, choices, keep_table=row.keep_table)
        return deadline

    def commit_step(
        self, row: Dataset, step: str, output_directory: Path, result: datetime | None
    ) -> None:
        assert row.job is not None
        row.store.directory.mkdir(parents=True, exist_ok=True)
        (output_directory / "pixels").replace(_get_pack_path(row, row.job))
        storage.sync_directory(row.store.directory)
        images_before = row.image_count
        editing.publish_step_revision(row, output_directory / "revision", result)
        if row.synthetic and row.upload and row.image_count > images_before:
            row.synthetic = False
            row.save(update_fields=["synthetic"])
        row.delete_upload()

    def clean_up(self, row: Dataset) -> None:
        """Delete only this job's files, since the next import may already be running."""
        row.delete_upload()
        with transaction.atomic():
            # A rolled-back commit leaves its pack. The row lock blocks a concurrent retry.
            for job in Job.objects.select_for_update().filter(
                pk=row.job_id or 0, status__in=STOPPED_STATUSES
            ):
                _get_pack_path(row, job).unlink(missing_ok=True)

    def can_retry(self, row: Dataset) -> bool:
        return False


class EditWork(JobKind[Dataset]):
    """Applies an edit to a large dataset."""

    kind = "edit"
    task_name = "tasks.datasets.edit_dataset"
    model = Dataset

    def plan_stages(self, row: Dataset) -> Stages:
        return [[StepPlan("edit", "Saving the edit and checking the images again")]]

    def execute_step(
        self, row: Dataset, step: str, output_directory: Path, progress: Progress
    ) -> datetime | None:
        """Write a revision. Return the expiry time of the unused columns."""
        scan, previous_choices = row.read_revision(Revision.read_inputs)
        choices = row.read_revision(lambda revision: revision.read_queued_choices(row.edit_path))
        # An earlier release queued the choices alone.
        history = (
            EditHistory.decode(row.edit_history_path.read_bytes())
            if row.edit_history_path.exists()
            else EditHistory()
        )
        progress(0.2)
        revision = Revision(output_directory / "revision", row.store)
        contents = revision.write(scan, choices, keep_table=row.keep_table)
        if history.open_edit and choices.removed_tables != previous_choices.removed_tables:
            previous = row.read_revision(Revision.read_contents)
            record_importer(revision, previous, contents, history.open_edit.user_id)
        revision.write_history(history, previous_choices, keep_table=row.keep_table)
        return row.table_expires_at

    def commit_step(
        self, row: Dataset, step: str, output_directory: Path, result: datetime | None
    ) -> None:
        editing.publish_step_revision(row, output_directory / "revision", result)
        storage.delete_on_commit(row.edit_path, row.edit_history_path)

    def can_retry(self, row: Dataset) -> bool:
        return False


def _write_addition(
    dataset: Dataset, revision: Revision, scan: core.Scan, choices: core.Choices
) -> None:
    """Write ``revision``. New tables that overwrite labels or groups wait for confirmation."""
    history = dataset.read_revision(Revision.read_history)
    contents = revision.write(scan, choices, keep_table=dataset.keep_table)
    previous_contents = dataset.read_revision(Revision.read_contents)
    if additions.has_spurious_labels(previous_contents, contents, choices):
        storage.delete_path(revision.directory)
        choices = choices.replace_fields(label_from="none")
        contents = revision.write(scan, choices, keep_table=dataset.keep_table)
    if pending := additions.find_overwriting_tables(previous_contents, contents, scan):
        storage.delete_path(revision.directory)
        choices = choices.replace_fields(removed_tables=[*choices.removed_tables, *pending.keys])
        contents = revision.write(scan, choices, keep_table=dataset.keep_table)
        history = history.model_copy(update={"pending_tables": pending})
    user_id = (dataset.job and dataset.job.owner_id) or dataset.owner_id
    record_importer(revision, previous_contents, contents, user_id)
    history = additions.record_addition(history, user_id, previous_contents, contents, scan)
    # A new table may have deleted the dropped columns of earlier ones.
    revision.write_history(history, choices, keep_table=False)


def _get_pack_path(dataset: Dataset, job: Job) -> Path:
    """Return a path that all attempts of ``job`` share. A restore can reuse ``job.pk``."""
    return dataset.store.directory / f"{job.pk}-{job.created:%Y%m%d%H%M%S}.pack"


def _delete_previous_columns(
    scan: core.Scan, choices: core.Choices, upload_index: int
) -> core.Scan:
    """Return ``scan`` without the unused columns of the uploads before ``upload_index``."""
    trimmed = core.drop_unused_columns(scan, choices, key=derive_patient_key())
    added = [table for table in scan.tables if table.upload_index == upload_index]
    retained = [table for table in trimmed.tables if table.upload_index < upload_index]
    names = {table.file for table in added}
    newly_ignored = [
        file for file in trimmed.ignored[len(scan.ignored) :] if file.file not in names
    ]
    return replace(scan, tables=retained + added, ignored=scan.ignored + newly_ignored)


def delete_expired_columns() -> None:
    for dataset in Dataset.objects.filter(table_expires_at__lte=timezone.now()):
        # After a concurrent edit, the next invocation retries.
        with suppress(DatasetError):
            editing.delete_unused_columns(dataset)


def publish_idle_journals() -> None:
    """Publish the pending labels of each dataset that nobody is labelling at the moment."""
    datasets = Dataset.objects.annotate(labelled_at=Max("pending_labels__created_at"))
    for dataset in datasets.filter(labelled_at__lte=timezone.now() - JOURNAL_IDLE_TIME):
        with suppress(DatasetError, Dataset.DoesNotExist):
            editing.publish_pending_labels(dataset)


def delete_failed_imports() -> None:
    cutoff = timezone.now() - FAILED_IMPORT_RETENTION
    Dataset.objects.filter_failed_imports().filter(job__finished__lt=cutoff).delete()


def delete_orphaned_packs() -> None:
    for dataset in Dataset.objects.all():
        with suppress(Dataset.DoesNotExist, OSError):
            for path in find_orphaned_packs(dataset):
                path.unlink(missing_ok=True)
