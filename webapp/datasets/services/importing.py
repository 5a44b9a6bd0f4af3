"""Enqueue the import of an upload into a new or an existing dataset."""

import hashlib

from django.db import transaction

from classifier_core.datasets.paths import ARCHIVE_EXTENSION
from classifier_core.errors import DatasetError
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.jobs import lifecycle
from webapp.uploads.models import Upload
from webapp.uploads.services import claim_upload


def claim_and_import(owner: User, upload_id: str | None) -> Dataset:
    """Import the upload ``upload_id``, or return the dataset that is already importing it."""
    with transaction.atomic():
        _lock_user(owner)
        for dataset in _list_pending_imports(owner):
            if str(dataset.upload_id) == upload_id:
                return dataset
        return _create_dataset(owner, claim_upload(owner, upload_id), "", keep_table=True)


def start_import(owner: User, upload: Upload, name: str = "", keep_table: bool = True) -> Dataset:
    """Queue the import of a claimed upload as a new dataset.

    If ``owner`` is already importing the same bytes under the same name, return that dataset.
    """
    with upload.path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(name.encode()))
    upload.fingerprint = digest.hexdigest()
    with transaction.atomic():
        _lock_user(owner)
        if datasets := _list_pending_imports(owner, upload__fingerprint=upload.fingerprint):
            upload.delete()
            return datasets[0]
        upload.save(update_fields=["fingerprint"])
        return _create_dataset(owner, upload, name, keep_table=keep_table)


def _lock_user(user: User) -> None:
    """Serialize the user's concurrent requests until the transaction ends."""
    User.objects.select_for_update().get(pk=user.pk)


def _list_pending_imports(owner: User, **filters: str) -> list[Dataset]:
    datasets = Dataset.objects.filter(owner=owner, revision_key="", upload__isnull=False, **filters)
    return [dataset for dataset in datasets if dataset.job and dataset.job.active]


def _create_dataset(owner: User, upload: Upload, name: str, *, keep_table: bool) -> Dataset:
    name = name.strip() or ARCHIVE_EXTENSION.sub("", upload.name)
    # Another attempt supersedes the report of a failed one.
    Dataset.objects.filter_failed_imports().filter(owner=owner, name=name[:120]).delete()
    dataset = Dataset.objects.create(
        owner=owner, name=name[:120], upload=upload, keep_table=keep_table
    )
    lifecycle.enqueue_job("import", dataset, owner)
    record_event(owner, "dataset.uploaded", dataset)
    return dataset


def add_files(user: User, dataset: Dataset, upload: Upload) -> None:
    """Queue the import of more images, boxes or a label table into a dataset."""
    with transaction.atomic():
        dataset = Dataset.objects.select_for_update().get(pk=dataset.pk)
        if not (dataset.job and dataset.job.active):
            dataset.upload, dataset.keep_table = upload, True
            dataset.save(update_fields=["upload", "keep_table"])
            lifecycle.enqueue_job("import", dataset, user)
            record_event(user, "dataset.extended", dataset)
            return
    upload.delete()
    raise DatasetError(
        "An import or an edit of this dataset is under way. Add these once it has ended."
    )
