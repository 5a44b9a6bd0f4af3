"""A cancelled import, a crash or a power failure never loses the pixels of a dataset."""

import os

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    import_dataset,
    list_files,
    start_import,
    submit_edit,
    upload_bytes,
)
from webapp.datasets import work
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.jobs import lifecycle
from webapp.uploads import services
from webapp.uploads.models import Upload


def count_readable_images():
    contents = Dataset.objects.get().revision.read_contents()
    return sum(
        contents.store.load_image(item.digest).digest == item.digest for item in contents.items
    )


@pytest.mark.parametrize("initial_count", [0, 24])
def test_a_cancelled_import_that_ends_late_deletes_no_file_of_the_next(
    client, run_jobs, tmp_path, initial_count
):
    files = build_two_class_files(first_seed=100, names=("c", "d"))
    if initial_count:
        add_files(client, import_dataset(client, run_jobs), files)
    else:
        start_import(client, files)
    cancelled = Dataset.objects.get()

    def cancel_and_import_again(fraction):
        if fraction > 0.75:
            lifecycle.cancel_job(cancelled.job)
            add_files(client, cancelled, files)
            run_jobs()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work.ImportWork().execute_step(
            cancelled, "read", tmp_path / "attempt", cancel_and_import_again
        )
    work.ImportWork().clean_up(cancelled)
    assert count_readable_images() == initial_count + 24


def test_an_addition_that_fails_as_it_commits_leaves_no_pixels(client, run_jobs, monkeypatch):
    dataset = import_dataset(client, run_jobs)
    before = list_files(dataset.store.directory)

    def raise_error(*args):
        raise work.DatasetError("No room.")

    monkeypatch.setattr(editing, "publish_revision", raise_error)
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    run_jobs()
    assert list_files(dataset.store.directory) == before
    assert count_readable_images() == 24


@pytest.fixture
def list_unsynced_files(monkeypatch):
    """Return a function that lists the files without an fsync at their current size."""
    synced = set()

    def get_file_key(status):
        return status.st_ino, status.st_size

    monkeypatch.setattr(os, "fsync", lambda handle: synced.add(get_file_key(os.fstat(handle))))
    return lambda directory: [
        p for p in list_files(directory) if get_file_key(p.stat()) not in synced
    ]


def test_an_import_and_an_edit_are_synced_before_publication(
    client, run_jobs, monkeypatch, list_unsynced_files, data_dir
):
    unsynced, publish = [], editing.publish_revision

    def record_and_publish(dataset, revision):
        unsynced.append(list_unsynced_files(data_dir))
        publish(dataset, revision)

    monkeypatch.setattr(editing, "publish_revision", record_and_publish)
    submit_edit(client, import_dataset(client, run_jobs), "class", action="leave-out", name="dark")
    assert unsynced == [[], []]


def test_received_bytes_are_synced(client, researcher, list_unsynced_files, data_dir):
    upload_bytes(client, b"0123")
    services.store_files(researcher, [SimpleUploadedFile("1.png", encode_png(1))])
    assert Upload.objects.count() == 2
    assert list_unsynced_files(data_dir) == []
