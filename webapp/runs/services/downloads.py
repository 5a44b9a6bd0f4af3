"""Prepare and delete the downloads that a worker builds from a finished run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from django.db import transaction
from django.utils import timezone

from classifier_core.progress import Progress
from webapp.accounts.models import User
from webapp.jobs import lifecycle
from webapp.jobs.models import STOPPED_STATUSES
from webapp.runs.models import Download, Run

if TYPE_CHECKING:
    from classifier_core.reporting.report import Report
    from classifier_core.reporting.study import RunOrigin


@transaction.atomic
def request_download(user: User, run: Run, kind: Download.Kind) -> None:
    """Enqueue the job that builds the download, unless it is queued, running or done."""
    downloads = run.downloads.select_for_update()
    download, _ = downloads.get_or_create(run=run, kind=kind, defaults={"owner": user})
    # A row without a job counts as failed. A stopped job is replaced, because only its owner,
    # who may be another user, can retry it.
    if download.status in STOPPED_STATUSES:
        lifecycle.enqueue_job("download", download, user)


def build_origin(run: Run, report: Report) -> RunOrigin:
    """Return the dataset, run and date that head the run's downloaded reports."""
    from classifier_core.reporting.study import RunOrigin

    return RunOrigin(
        dataset_name=", ".join(report.cohort.datasets) or run.dataset.name,
        run_name=run.name,
        run_id=run.pk,
        date=timezone.localdate(run.created_at),
    )


def write_download(download: Download, path: Path, progress: Progress) -> None:
    # Imported here, so that only a worker loads matplotlib.
    from classifier_core.runs import export

    run = download.run
    if download.kind == Download.Kind.FEATURES:
        export.export_features(run.core_run, path, progress)
        return
    report = run.read_report()
    is_package = download.kind == Download.Kind.PACKAGE
    write_archive = export.export_package if is_package else export.export_result
    write_archive(run.core_run, path, progress, report, build_origin(run, report))


def delete_result_downloads(run: Run) -> None:
    """Delete the downloads that quote the run's name and report, after either has changed."""
    for kind in (Download.Kind.RESULT, Download.Kind.PACKAGE):
        delete_download(run, kind)


def delete_download(run: Run, kind: Download.Kind) -> None:
    """Delete the row and the file of a download, if it exists."""
    for download in run.downloads.filter(kind=kind):
        download.path.unlink(missing_ok=True)
        download.delete()
