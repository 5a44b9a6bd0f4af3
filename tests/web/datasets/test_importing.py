import io
import os
import tarfile
from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_identifying_files,
    build_two_class_files,
    build_zip,
    get_page,
    import_dataset,
    list_files,
    read_messages,
    start_import,
    submit_edit,
    upload_bytes,
)
from webapp import storage
from webapp.datasets import work
from webapp.datasets.models import Dataset
from webapp.jobs import lifecycle


def test_an_upload_becomes_a_dataset_and_is_then_deleted(client, run_jobs, data_dir):
    dataset = import_dataset(client, run_jobs)
    assert (dataset.name, dataset.status) == ("cells", "done")
    assert dataset.read_summary()["classes"] == {"dark": 12, "light": 12}
    assert (dataset.image_count, dataset.class_count, dataset.group_count) == (24, 2, 12)
    assert list_files(data_dir / "uploads") == []
    assert "24 of 24 rows matched" in get_page(client, "datasets:labels", dataset.pk).text


def test_every_file_that_was_not_imported_is_listed_with_a_reason(client, run_jobs):
    skipped_files = {"dark/broken.png": encode_png(99)[:60], "dark/.DS_Store": b"\0"}
    dataset = import_dataset(client, run_jobs, build_two_class_files() | skipped_files)
    entries = get_page(client, "datasets:files", dataset.pk).context["page"]
    assert [(entry.file, entry.state) for entry in entries] == [
        ("dark/broken.png", "rejected"),
        ("dark/.DS_Store", "ignored"),
    ]
    assert all(entry.reason for entry in entries)
    assert "1 file could not be read" in get_page(client, "datasets:detail", dataset.pk).text


def test_a_failed_import_says_why_and_leaves_no_file(client, run_jobs, data_dir):
    dataset = import_dataset(client, run_jobs, {"notes.docx": b"no image"})
    assert "No images were found" in get_page(client, "datasets:detail", dataset.pk).text
    assert list_files(data_dir) == []


def test_a_cancelled_import_leaves_no_file_and_can_be_sent_again(client, run_jobs, data_dir):
    dataset = start_import(client, build_two_class_files())
    lifecycle.cancel_job(dataset.job)
    assert list_files(data_dir) == []
    add_files(client, dataset, build_two_class_files())
    run_jobs()
    assert Dataset.objects.get().image_count == 24


def test_added_images_join_the_dataset_and_its_corrections_stay(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    add_files(
        client, dataset, {"dark/new.png": encode_png(500), "light/new.png": encode_png(501, 100)}
    )
    run_jobs()
    assert Dataset.objects.get().read_summary()["classes"] == {"dim": 13, "light": 13}


def test_a_label_table_can_be_added_later(client, run_jobs):
    files = build_two_class_files()
    table = {"labels.csv": files.pop("labels.csv")}
    dataset = import_dataset(client, run_jobs, files)
    assert dataset.group_count == 0
    add_files(client, dataset, table)
    run_jobs()
    assert Dataset.objects.get().group_count == 12


def test_a_failed_addition_loses_nothing(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    before = list_files(dataset.directory)
    upload = upload_bytes(client, build_zip({"dark/new.png": encode_png(500)})[:-30])
    client.post(reverse("datasets:add_files", args=[dataset.pk]), {"upload": upload})
    run_jobs()
    assert Dataset.objects.get().image_count == 24
    assert len(list_files(dataset.directory)) == len(before)


def test_nothing_else_changes_a_dataset_while_files_are_being_added(client, run_jobs, data_dir):
    dataset = import_dataset(client, run_jobs)
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    assert "under way" in read_messages(
        add_files(client, dataset, {"dark/other.png": encode_png(501)})
    )
    assert len(list_files(data_dir / "uploads")) == 1
    assert submit_edit(client, dataset, "class", action="leave-out", name="dark").class_count == 2


@pytest.mark.parametrize(("minutes", "expected"), [(30, ["surname"]), (59, [])])
def test_unused_columns_are_deleted_within_the_hour(
    client, run_jobs, monkeypatch, minutes, expected
):
    import_dataset(client, run_jobs, build_identifying_files())
    later = timezone.now() + timedelta(minutes=minutes)
    monkeypatch.setattr(timezone, "now", lambda: later)
    work.delete_expired_columns()
    assert Dataset.objects.get().overview["import_report"]["unused_columns"] == expected


def expire_columns(monkeypatch):
    later = timezone.now() + timedelta(minutes=59)
    monkeypatch.setattr(timezone, "now", lambda: later)
    work.delete_expired_columns()


def test_unused_columns_expire_while_an_addition_is_queued(client, run_jobs, monkeypatch):
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    expire_columns(monkeypatch)
    assert not any(b"north" in path.read_bytes() for path in list_files(dataset.directory))
    run_jobs()
    assert (Dataset.objects.get().image_count, Dataset.objects.get().group_count) == (25, 12)


def test_columns_that_expire_during_an_addition_keep_their_deadline(client, run_jobs, monkeypatch):
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    scan_source = work.core.scan_source

    def scan_after_expiry(*args, **options):
        expire_columns(monkeypatch)
        return scan_source(*args, **options)

    monkeypatch.setattr(work.core, "scan_source", scan_after_expiry)
    run_jobs()
    work.delete_expired_columns()
    assert Dataset.objects.get().image_count == 25
    assert not any(b"north" in path.read_bytes() for path in list_files(dataset.directory))


def test_deleting_a_dataset_frees_every_file(client, run_jobs, data_dir):
    dataset = import_dataset(
        client, run_jobs, build_two_class_files() | {"dark/big.png": encode_png(7, size=800)}
    )
    (entry,) = dataset.revision.catalogue.filter_by_text("big")[:]
    get_page(client, "datasets:thumbnail", dataset.pk, entry.digest)
    assert list_files(dataset.cache_directory)
    client.post(reverse("datasets:delete", args=[dataset.pk]))
    assert list_files(data_dir) == []


def test_orphaned_directories_are_deleted(client, run_jobs, data_dir):
    dataset = import_dataset(client, run_jobs)
    expected = list_files(data_dir)
    for orphan in (data_dir / "datasets" / "999", dataset.directory / "revisions" / "crashed"):
        orphan.mkdir()
        (orphan / "file").touch()
    for path in data_dir.rglob("*"):
        os.utime(path, (0, 0))
    storage.delete_orphans()
    assert list_files(data_dir) == expected


def test_a_name_that_is_not_utf8_does_not_stop_the_import(client, run_jobs):
    buffer = io.BytesIO()
    with tarfile.open(None, "w", buffer, format=tarfile.GNU_FORMAT, encoding="cp857") as archive:
        for seed, name in enumerate(["Lökosit/1.png", "Işık/1.png"]):
            member = tarfile.TarInfo(name)
            member.size = len(encode_png(seed))
            archive.addfile(member, io.BytesIO(encode_png(seed)))
    client.post(reverse("datasets:create"), {"upload": upload_bytes(client, buffer.getvalue())})
    run_jobs()
    assert len(get_page(client, "datasets:images", Dataset.objects.get().pk).context["page"]) == 2


def test_the_example_is_no_longer_synthetic_once_images_are_added(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    Dataset.objects.update(synthetic=True)
    for files, synthetic in (
        ({"notes.md": b"text"}, True),
        ({"dark/new.png": encode_png(500)}, False),
    ):
        add_files(client, dataset, files)
        run_jobs()
        assert Dataset.objects.get().synthetic is synthetic


def test_a_later_table_gets_its_own_deadline_and_extends_no_other(client, run_jobs):
    files = build_identifying_files()
    dataset = import_dataset(client, run_jobs, files)
    soon = timezone.now() + timedelta(minutes=1)
    Dataset.objects.update(table_expires_at=soon)
    add_files(client, dataset, {"dark/new.png": encode_png(500)})
    run_jobs()
    assert Dataset.objects.get().table_expires_at == soon
    rows = [f"{name},w{n % 3}" for n, name in enumerate(files) if name.endswith(".png")]
    add_files(client, dataset, {"addresses.csv": "\n".join(["file,address", *rows]).encode()})
    run_jobs()
    dataset = Dataset.objects.get()
    assert dataset.table_expires_at > soon + timedelta(minutes=50)
    assert dataset.overview["import_report"]["unused_columns"] == ["address"]
    assert dataset.group_count >= 12


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("dark/broken.png", ["light/broken.png"]),
        ("study/light/broken.jpg", ["dark/broken.png"]),
        ("broken.png", ["dark/broken.png", "light/broken.png"]),
    ],
)
def test_rejection_clears_once_its_file_is_sent_again(client, run_jobs, sent, expected):
    broken = dict.fromkeys(["dark/broken.png", "light/broken.png"], encode_png(99)[:60])
    dataset = import_dataset(client, run_jobs, build_two_class_files(2) | broken)
    add_files(client, dataset, {sent: encode_png(99)})
    run_jobs()
    assert [each["file"] for each in Dataset.objects.get().read_summary()["rejected"]] == expected


def test_failed_import_is_reported_beside_the_list_and_then_deleted(client, run_jobs, monkeypatch):
    for _ in range(2):
        failed = import_dataset(client, run_jobs, {"notes.docx": b"no image"})
    work.delete_failed_imports()
    context = get_page(client, "datasets:list").context
    assert (list(context["page"]), list(context["failed_imports"])) == ([], [failed])
    monkeypatch.setattr(work, "FAILED_IMPORT_RETENTION", timedelta(0))
    work.delete_failed_imports()
    assert not Dataset.objects.exists()


def test_zip_with_damaged_header_loses_only_its_first_file(client, run_jobs):
    upload = upload_bytes(client, b"\0\0\0\0" + build_zip(build_two_class_files(2))[4:])
    client.post(reverse("datasets:create"), {"upload": upload})
    run_jobs()
    (rejected,) = Dataset.objects.get().read_summary()["rejected"]
    assert (rejected["file"], Dataset.objects.get().image_count) == ("dark/0-0.png", 3)
    assert "damaged" in rejected["reason"]


@pytest.mark.parametrize("header", [b"\0\0\0\0", b"\x1f\x8b\x08\0"])
def test_unrecognisable_archive_is_reported_as_damaged(client, run_jobs, header):
    upload = upload_bytes(client, header + build_zip(build_two_class_files(2))[4:-40])
    client.post(reverse("datasets:create"), {"upload": upload})
    run_jobs()
    assert "archive is damaged" in Dataset.objects.get().job.error


def test_interrupted_upload_says_that_it_can_resume(client):
    description = {"name": "large.zip", "size": 40, "fingerprint": "f"}
    client.put(
        f"{client.post(reverse('uploads:begin'), description).json()['url']}?offset=0", b"1" * 10
    )
    assert "large.zip</strong> stopped at 25%" in get_page(client, "datasets:list").text
