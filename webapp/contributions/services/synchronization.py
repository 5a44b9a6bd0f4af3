"""Start the jobs that make datasets match their ``Contribution`` rows.

A dataset runs one job at a time, so the rows hold what is requested, and a periodic task retries.
"""

from contextlib import suppress

from django.db import transaction
from django.db.models import F, Q

from classifier_core.errors import DatasetError
from classifier_core.parallel import split_range
from webapp import storage
from webapp.contributions.models import Contribution
from webapp.contributions.reviews import read_reviewed_labels
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing
from webapp.erasure import services as erasure
from webapp.erasure.models import Erasure
from webapp.jobs import lifecycle
from webapp.notifications.services import notify_user


def synchronize_contributions() -> None:
    """Propagate changed reviews, and start what had to wait for a dataset."""
    _refresh_labels()
    waiting = Contribution.objects.filter(Q(is_pending=True) | Q(is_withdrawn=True))
    for dataset in Dataset.objects.filter(pk__in=waiting.values("dataset")).select_related("job"):
        if not dataset.recently_stopped:
            synchronize_dataset(dataset.pk)


def _refresh_labels() -> None:
    changed = Contribution.objects.filter(case__isnull=False).exclude(
        case_changed_at=F("case__changed_at")
    )
    for pk in list(changed.values_list("pk", flat=True)):
        with transaction.atomic():
            row = Contribution.objects.select_for_update().filter(pk=pk).first()
            if row is None or row.case is None:
                continue
            reviews = read_reviewed_labels(row.case)
            row.labels = {key: list(reviews.get(key) or ()) or None for key in row.labels}
            row.is_pending = row.labels != row.applied_labels
            row.case_changed_at = row.case.changed_at
            row.save(update_fields=["labels", "is_pending", "case_changed_at"])


def synchronize_dataset(dataset_id: int) -> None:
    """Start one erasure or contribution job, unless the dataset is busy or up to date."""
    with suppress(DatasetError, Dataset.DoesNotExist):
        dataset = Dataset.objects.get(pk=dataset_id)
        editing.check_ready(dataset)
        with storage.open_transaction():
            dataset = Dataset.objects.select_for_update().get(pk=dataset_id)
            editing.check_idle(dataset)
            if Erasure.find_pending(dataset) or _erase_withdrawn_images(dataset):
                return
            if dataset.contributions.filter_active().filter(is_pending=True).exists():
                # Without an owner, so that the dataset's pages offer no Cancel button.
                lifecycle.enqueue_job("contribution", dataset, None)


def _erase_withdrawn_images(dataset: Dataset) -> bool:
    """Return whether an erasure was started. Raises DatasetError while a run uses the dataset."""
    from classifier_core.datasets.erasure.patients import PatientSelection

    withdrawn = dataset.contributions.filter(is_withdrawn=True)
    if not (names := set(withdrawn.values_list("source_name", flat=True))):
        return False
    erasure.check_idle(dataset)
    stored_names = {image.name for image in dataset.read_revision(Revision.read_scan).images}
    delete_contributions(dataset, names)
    if not (files := names & stored_names):
        return False
    text = f"Contributed images were withdrawn from dataset #{dataset.pk}"
    if files == stored_names:
        notify_user(dataset.owner, f"{text}. It had no others, so it was deleted.")
        editing.delete_dataset(dataset.owner, dataset)
    else:
        text += ". They are erased, with the runs that used them. Train again."
        notify_user(dataset.owner, text, dataset.get_absolute_url())
        selection = PatientSelection(identifiers=[], files=sorted(files), copies=[])
        erasure.request_patient_erasure(None, dataset, selection)
    return True


def delete_contributions(dataset: Dataset, source_names: set[str]) -> None:
    # In chunks, because SQLite limits the number of parameters.
    names = sorted(source_names)
    for rows in split_range(len(names), 500):
        dataset.contributions.filter(source_name__in=names[rows]).delete()
