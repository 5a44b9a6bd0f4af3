import os
import time

import pytest
from django.db import IntegrityError, OperationalError

from webapp import storage
from webapp.jobs import disk
from webapp.jobs.work import delete_stale_temporary_files
from webapp.uploads import services
from webapp.uploads.models import Upload


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.django_db(transaction=True)
def test_a_commit_that_fails_a_deferred_constraint_deletes_the_files_it_created(data_dir):
    storage.write_file(data_dir / "existing", b"old")

    @storage.open_transaction()
    def save_files():
        storage.write_file(data_dir / "existing", b"new")
        with storage.open_transaction():
            storage.write_file(data_dir / "created", b"pixels")
        Upload.objects.create(owner_id=999, size=1)

    with pytest.raises(IntegrityError):
        save_files()
    assert [path.name for path in data_dir.iterdir()] == ["existing"]


def test_files_are_kept_when_the_outcome_of_a_commit_is_unknown(data_dir):
    @storage.open_transaction()
    def save_files():
        storage.write_file(data_dir / "created", b"pixels")
        raise OperationalError("connection lost")

    with pytest.raises(OperationalError):
        save_files()
    assert (data_dir / "created").read_bytes() == b"pixels"


@pytest.mark.parametrize(
    "name",
    [
        "cases/0/300.pixels",
        "models/7.zip",
        "uploads/0123",
        "datasets/9",
        "datasets/9/runs/0123",
        "datasets/9/revisions/0123",
        "datasets/9/evaluations/4.json",
        "cache/datasets/9",
    ],
)
def test_an_orphan_is_deleted_once_no_transaction_can_still_record_it(data_dir, researcher, name):
    upload = services.begin_upload(researcher, "cells.zip", 10)
    set_age(upload.path, 10_000)
    storage.write_file(data_dir / name, b"pixels")
    storage.delete_orphans()
    assert (data_dir / name).exists()
    set_age(data_dir / name, 10_000)
    storage.delete_orphans()
    assert not (data_dir / name).exists()
    assert upload.path.exists()


def test_the_copy_of_a_backup_is_deleted_when_its_lock_is_released(data_dir):
    directory = data_dir / "tmp/backup"
    directory.mkdir(parents=True)
    with storage.acquire_lock(directory / disk.LOCK_FILE):
        set_age(directory, 10_000)
        delete_stale_temporary_files()
        assert directory.exists()
    set_age(directory, 60)
    delete_stale_temporary_files()
    assert not directory.exists()
