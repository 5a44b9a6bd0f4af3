"""Start and delete experiments."""

from __future__ import annotations

from typing import BinaryIO

from django.db import transaction

from classifier_core import runs as core
from classifier_core.atomic_write import sync_files
from classifier_core.errors import DatasetError
from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing
from webapp.datasets.services.concurrency import detect_deletion
from webapp.experiments.models import Experiment
from webapp.jobs import disk, lifecycle
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.runs.services import training


def start_experiment(
    user: User, dataset: Dataset, settings: core.ExperimentSettings, name: str = ""
) -> Experiment:
    """Enqueue an experiment on the dataset's current revision, or return an equal active one.

    Raises PatchlensError if any variant is untrainable.
    """
    disk.require_free_space()
    design = settings.build_design()
    with detect_deletion(dataset):
        editing.check_ready(dataset)
        contents = dataset.read_revision(Revision.read_contents)
        core.check_design(contents, design)
        if dataset.table_expires_at:
            training.delete_unused_columns(dataset)
            contents = dataset.read_revision(Revision.read_contents)
        experiment = Experiment(
            owner=user,
            dataset=dataset,
            revision_key=dataset.revision_key,
            name=name or design.title,
            settings=settings.model_dump(mode="json"),
            variant_count=len(design.variants),
        )
        directory, saved = experiment.directory, None
        try:
            core.Experiment.from_design(
                directory, contents, design, dataset.features_directory, dataset.synthetic
            )
            # The snapshot must be durable before the row that refers to it is committed.
            sync_files(directory)
            storage.sync_directory(directory)
            saved = _save_experiment(experiment)
            return saved
        finally:
            if saved is not experiment:
                storage.delete_path(directory)


@transaction.atomic
def _save_experiment(experiment: Experiment) -> Experiment:
    dataset = Dataset.objects.select_for_update().filter(pk=experiment.dataset_id).first()
    # An erasure that began after the snapshot was read would not know of this experiment.
    if dataset is None or dataset.revision_key != experiment.revision_key:
        raise DatasetError("The dataset changed meanwhile. Nothing was started: try again.")
    editing.check_ready(dataset)
    active = dataset.experiments.filter(
        owner=experiment.owner,
        revision_key=experiment.revision_key,
        job__status__in=ACTIVE_STATUSES,
    )
    for other in active:
        if other.settings == experiment.settings:
            return other
    # A later run's methods paragraph states how many configurations were tried on the dataset.
    dataset.runs_started += experiment.variant_count
    dataset.save(update_fields=["runs_started"])
    experiment.save()
    lifecycle.enqueue_job("experiment", experiment, experiment.owner)
    record_event(
        experiment.owner, "experiment.started", experiment, variants=experiment.variant_count
    )
    return experiment


def open_archive(user: User, experiment: Experiment) -> BinaryIO:
    """Open a finished experiment's zip, and log the download: it holds file names and ids."""
    record_event(user, "experiment.exported", experiment)
    return experiment.archive_path.open("rb")


@transaction.atomic
def delete_experiment(user: User, experiment: Experiment) -> None:
    record_event(user, "experiment.deleted", experiment)
    experiment.delete()
