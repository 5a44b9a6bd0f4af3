"""Confirming an erasure. From then on it is irrevocable: a stopped job is started again."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.db import transaction

from classifier_core.atomic_write import sync_files
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.erasure.models import Erasure
from webapp.jobs import lifecycle
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.runs.models import Download, VersionComparison

if TYPE_CHECKING:
    from classifier_core.datasets.erasure.patients import PatientSelection


def check_erasable(dataset: Dataset) -> None:
    check_idle(dataset)
    if Erasure.find_pending(dataset):
        raise DatasetError("An earlier erasure has not finished. Try again once it has.")


def check_idle(dataset: Dataset) -> None:
    """Refuse while a job uses the dataset: it could write erased data back afterwards."""
    editing.check_ready(dataset)
    downloads = Download.objects.filter(run__dataset=dataset)
    for rows in (
        dataset.runs,
        dataset.combined_runs,
        dataset.experiments,
        dataset.evaluations,
        dataset.feature_matrices,
        dataset.maps,
        VersionComparison.objects.filter(dataset=dataset),
        downloads,
    ):
        if rows.filter(job__status__in=ACTIVE_STATUSES).exists():
            raise DatasetError(
                "A run, an experiment, an external validation or a download is using this "
                "dataset, or its images are being measured. Wait for it or cancel it, then try "
                "again."
            )


@storage.open_transaction()
def request_patient_erasure(
    user: User | None, dataset: Dataset, selection: PatientSelection
) -> None:
    erasure = _create_erasure(user, dataset, Erasure.Kind.PATIENT)
    storage.write_file(erasure.selection_path, selection.model_dump_json().encode())


@transaction.atomic
def request_margin_erasure(user: User, dataset: Dataset) -> None:
    _create_erasure(user, dataset, Erasure.Kind.MARGINS)
    store = dataset.store
    store.write_erased_margins(Margins(**dataset.margins))
    sync_files(store.directory)
    storage.sync_directory(store.directory)


def enqueue_erasure(dataset: Dataset) -> None:
    """The job has no owner, so that the dataset's pages offer no Cancel button."""
    lifecycle.enqueue_job("erasure", dataset, None)


def _create_erasure(user: User | None, dataset: Dataset, kind: Erasure.Kind) -> Erasure:
    latest = Dataset.objects.select_for_update().filter(pk=dataset.pk).first()
    if latest is None or latest.revision_key != dataset.revision_key:
        raise DatasetError("The dataset changed meanwhile. Nothing was erased: start again.")
    check_erasable(latest)
    erasure = Erasure.objects.create(dataset=latest, user=user, kind=kind)
    enqueue_erasure(latest)
    record_event(user, "dataset.erasure_requested", dataset, kind=kind)
    return erasure
