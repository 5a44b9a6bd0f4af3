"""A dataset's directory holds only its own files."""

import pytest
from django.urls import reverse

from classifier_core.runs import RunSettings
from tests.stripes import encode_png
from tests.web.dataset_helpers import add_files, import_dataset, list_files, submit_edit
from tests.web.datasets.packs import write_foreign_pack
from webapp import storage
from webapp.datasets import work
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.jobs import lifecycle
from webapp.runs.services.training import start_run


def test_reused_key_does_not_expose_earlier_files(client, run_jobs):
    next_key = import_dataset(client, run_jobs).pk + 1
    digest = write_foreign_pack(Dataset(pk=next_key).store)
    dataset = import_dataset(client, run_jobs)
    assert dataset.pk == next_key
    assert client.get(reverse("datasets:full", args=[dataset.pk, digest])).status_code == 404


def test_periodic_task_deletes_only_orphaned_packs(client, run_jobs, researcher):
    fields = {f"f{n}.png": encode_png(n) for n in range(12)}
    dataset = import_dataset(client, run_jobs, fields)
    for side in (0.4, 0.5):
        boxes = f"0 .3 .3 {side} {side}\n1 .7 .7 {side} {side}".encode()
        add_files(client, dataset, {f"f{n}.txt": boxes for n in range(12)})
        run_jobs()
        lifecycle.cancel_job(start_run(researcher, Dataset.objects.get(), RunSettings()).job)
    expected = list_files(dataset.store.directory)
    write_foreign_pack(dataset.store)
    work.delete_orphaned_packs()
    assert (list_files(dataset.store.directory), len(expected)) == (expected, 3)


def test_edit_file_exists_only_while_its_job_is_active(client, run_jobs, monkeypatch):
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", 0)
    monkeypatch.setattr(storage, "ORPHAN_MIN_AGE_SECONDS", 0)
    dataset = submit_edit(
        client, import_dataset(client, run_jobs), "class", action="leave-out", name="dark"
    )
    storage.delete_orphans()
    assert dataset.edit_path.exists()
    run_jobs()
    assert not dataset.edit_path.exists()
    lifecycle.cancel_job(submit_edit(client, dataset, "class", action="restore", name="dark").job)
    storage.delete_orphans()
    assert not dataset.edit_path.exists()


@pytest.mark.parametrize("is_imported", [True, False])
def test_orphaned_packs_are_reported_to_backups(client, run_jobs, is_imported):
    dataset = import_dataset(client, run_jobs, None if is_imported else {"notes.docx": b"no image"})
    # An active job suspends the periodic deletion, but must not let the pack into a backup.
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    recorded_packs = set(dataset.store.list_packs())
    write_foreign_pack(dataset.store)
    (expected,) = set(dataset.store.list_packs()) - recorded_packs
    (directory,) = [file for file in storage.list_stored_files() if file.find_orphans]
    assert directory.find_orphans(directory.path) == [expected]
