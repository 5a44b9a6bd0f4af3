"""Job kinds for training and downloads, and periodic tasks that maintain run files."""

import logging
from datetime import timedelta
from importlib import import_module
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from classifier_core import runs as core
from classifier_core.features.backbones import weights
from classifier_core.format_migrations.runs import migrate_step_name
from classifier_core.progress import Progress
from classifier_core.runs import stages
from webapp import storage
from webapp.datasets.catalogue import write_catalogue
from webapp.datasets.models import Dataset
from webapp.datasets.work import ImportWork
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.jobs.models import Status
from webapp.runs.external_validation import work  # noqa: F401 (registers its job kind)
from webapp.runs.models import Download, Run
from webapp.runs.services import (
    downloads,
    model_files,
    results,
    training,
)
from webapp.runs.version_comparison import work as comparison_work  # noqa: F401 (also a job kind)

logger = logging.getLogger(__name__)

DOWNLOAD_RETENTION = timedelta(days=7)
_CATALOGUE_STEP = StepPlan("site-catalogue", "Preparing the result page", weight=0)
_DOWNLOAD_STEP = StepPlan("download-backbone", weights.DOWNLOAD_TITLE, weight=2)
#: The function in ``tasks.training`` for each kind of step.
_STEP_TASKS = {
    stages.EXTRACT: "extract_features",
    stages.PAPER: "score_paper_protocol",
    stages.FINAL: "fit_final_model",
    stages.FOLD: "fit_fold",
    stages.INDEX_IMAGES: "index_images",
    stages.DETECTOR: "train_detector",
    stages.FIELDS: "count_fields",
    stages.REPORT: "build_report",
    _CATALOGUE_STEP.name: "publish_run",
}


class TrainingWork(JobKind[Run]):
    kind = "run"
    task_name = "tasks.training.prepare_run"
    model = Run

    def get_task_name(self, step: str) -> str:
        kind = migrate_step_name(step).rstrip("-0123456789")
        return f"tasks.training.{_STEP_TASKS[kind]}" if kind in _STEP_TASKS else self.task_name

    def warm_up(self) -> None:
        import_module("classifier_core.runs.execution")

    def plan_stages(self, row: Run) -> Stages:
        run_stages: Stages = [*row.core_run.list_stages(), [_CATALOGUE_STEP]]
        may_use_backbone = row.settings["options"].get("pretrained", False) is not False
        if may_use_backbone and weights.are_downloads_enabled() and not weights.find_weights():
            return [[_DOWNLOAD_STEP], *run_stages]
        return run_stages

    def execute_step(self, row: Run, step: str, output_directory: Path, progress: Progress) -> None:
        if step == _CATALOGUE_STEP.name:
            write_catalogue(output_directory / "catalogue", results.list_scored_entries(row))
        elif step == _DOWNLOAD_STEP.name:
            row.core_run.resolve_options(progress)
        else:
            row.core_run.execute_step(step, output_directory, progress)

    def commit_step(self, row: Run, step: str, output_directory: Path, result: None) -> None:
        if step == _CATALOGUE_STEP.name:
            (output_directory / "catalogue").replace(row.catalogue.path)
        elif step != _DOWNLOAD_STEP.name:
            row.core_run.commit_step(step, output_directory)
        storage.sync_directory(row.directory / "steps")

    def finish_job(self, row: Run) -> None:
        row.headline = results.build_headline(row)
        row.save(update_fields=["headline"])
        training.record_scored_images(row)
        if not row.read_report().no_model_reason:
            model_files.register_run(row)


class ExampleWork(ImportWork):
    """Generate the synthetic example, import it like an upload, and enqueue a run on it."""

    kind = "example"
    task_name = "tasks.datasets.import_example"

    def plan_stages(self, row: Dataset) -> Stages:
        return [[StepPlan("read", "Drawing synthetic cells")]]

    def get_source_path(self, row: Dataset, directory: Path) -> Path:
        from classifier_core.datasets.example import write_example

        write_example(directory / "example")
        return directory / "example"

    def finish_job(self, row: Dataset) -> None:
        training.enqueue_runs(row.owner, row, [core.RunSettings()])

    def can_retry(self, row: Dataset) -> bool:
        return True


class DownloadWork(JobKind[Download]):
    kind = "download"
    task_name = "tasks.training.export_download"
    model = Download

    def plan_stages(self, row: Download) -> Stages:
        return [[StepPlan("export", "Preparing the download")]]

    def execute_step(
        self, row: Download, step: str, output_directory: Path, progress: Progress
    ) -> None:
        downloads.write_download(row, output_directory / row.kind, progress)

    def commit_step(self, row: Download, step: str, output_directory: Path, result: None) -> None:
        row.path.parent.mkdir(exist_ok=True)
        (output_directory / row.kind).replace(row.path)
        storage.sync_directory(row.path.parent)


def prune_run_files() -> None:
    """Delete expired downloads, and limit the feature caches to ``settings.CACHE_BYTES``."""
    for download in Download.objects.filter(job__finished__lt=timezone.now() - DOWNLOAD_RETENTION):
        download.path.unlink(missing_ok=True)
        download.delete()
    directories = [dataset.features_directory for dataset in Dataset.objects.all()]
    combined_runs = Run.objects.exclude(other_datasets=None)
    directories += [run.features_directory for run in combined_runs]
    core.prune_cache(directories, settings.CACHE_BYTES)


def purge_deleted_models() -> None:
    """Finish a model deletion that was interrupted, or that an earlier release left incomplete."""
    # A run's version is created in the transaction that marks its job as done.
    runs = Run.objects.filter(job__status=Status.DONE, version=None)
    for run in runs.select_related("dataset"):
        model_files.delete_run_model(run)


def correct_format_1_runs() -> None:
    """Update the headlines and model cards of format-1 runs from their corrected reports."""
    finished = Run.objects.filter(job__status=Status.DONE).select_related("dataset")
    for run in finished.exclude(headline__has_key="images_with_patient_id"):
        try:
            results.correct_stored_claims(run)
        except Exception:  # One damaged run must not block the others.
            logger.exception("Could not correct the report of run %d", run.pk)
