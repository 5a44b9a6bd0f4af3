import csv
import io
import os

import numpy as np
import pytest
from django.urls import reverse
from PIL import Image

from classifier_core.errors import PatchlensError
from classifier_core.inference import file_batches
from classifier_core.inference.pipeline import InferencePipeline
from classifier_core.progress import ignore_progress
from tests.web.clinic import build_upload, build_zip, create_api_client, encode_image, list_files
from webapp.jobs import lifecycle
from webapp.predictions.models import Batch, Case
from webapp.predictions.services import batches, cases
from webapp.predictions.views import batches as batch_views
from webapp.registry.services import versions
from webapp.uploads.services import begin_upload


@pytest.fixture
def files(example_directory):
    """Three images of each of two classes, in a directory for each."""
    directories = sorted(path for path in example_directory.iterdir() if path.is_dir())[:2]
    images = [path for directory in directories for path in sorted(directory.rglob("*.png"))[:3]]
    return {f"{path.parent.name}/{path.name}": path.read_bytes() for path in images}


@pytest.fixture
def start_batch(approved, clinician):
    def upload_and_start(data, **options):
        upload = begin_upload(clinician, "images.zip", len(data))
        upload.path.write_bytes(data)
        return batches.start_batch(clinician, approved, upload, **options)

    return upload_and_start


@pytest.fixture
def one_file_per_chunk(monkeypatch):
    monkeypatch.setattr(InferencePipeline, "batch_scale", 1)
    monkeypatch.setattr(file_batches, "MAX_BATCH_FILES", 1)
    monkeypatch.setattr(batches, "MAX_CALLS_PER_CHUNK", 1)


def test_every_file_is_accounted_for_and_the_upload_is_deleted(
    start_batch, files, run_jobs, clinician, client_for, data_dir
):
    batch = start_batch(
        build_zip({**files, "=cmd.png": b"text", "__MACOSX/._a.png": b"\0\5\x16\7"})
    )
    run_jobs()
    client = client_for(clinician)
    assert "1 hidden or system file ignored" in client.get(batch.get_absolute_url()).text
    assert list_files(data_dir / "uploads") == []

    text = client.get(reverse("predictions:batch_csv", args=[batch.pk])).content.decode("utf-8-sig")
    rows = {row["file"]: row for row in csv.DictReader(io.StringIO(text))}
    assert rows.pop("'=cmd.png")["outcome"] == "unreadable"
    assert list(rows) == list(files)
    for name, row in rows.items():
        assert row["label"] == name.split("/")[0]
        assert sum(float(row[f"p_{label}"]) for label in batch.classes) == pytest.approx(1)


def test_the_table_sorts_both_ways_with_blanks_last(
    start_batch, files, run_jobs, clinician, client_for
):
    batch = start_batch(build_zip({"notes.txt": b"text", **files}))
    run_jobs()

    def get_confidences(sort):
        page = client_for(clinician).get(batch.get_absolute_url(), {"sort": sort}).context["page"]
        return [case.confidence for case in page]

    ascending = sorted(filter(None, get_confidences("no-such-column")))
    assert get_confidences("probability") == [*ascending, None]
    assert get_confidences("-probability") == [*reversed(ascending), None]


def test_each_directory_can_be_a_specimen(start_batch, files, run_jobs, clinician, client_for):
    batch = start_batch(build_zip(files), by_folder=True, reference="Plate 7")
    run_jobs()
    specimens = client_for(clinician).get(batch.get_absolute_url()).context["specimens"]
    directories = sorted({name.split("/")[0] for name in files})
    assert [(specimen.reference, specimen.complete, specimen.images) for specimen in specimens] == [
        (f"Plate 7/{directory}", True, 3) for directory in directories
    ]
    export = client_for(clinician).get(f"{batch.get_absolute_url()}csv/?specimens").text
    assert export.startswith("\N{BOM}reference,")
    assert f"Plate 7/{directories[0]},3,0,too_few," in export


def test_a_single_case_does_not_wait_for_a_batch(
    start_batch, files, one_file_per_chunk, run_jobs, approved, clinician, cell
):
    batch = start_batch(build_zip(files))
    run_jobs(limit=2)
    case = cases.submit_case(clinician, approved, build_upload(cell))
    run_jobs(limit=1)
    case.refresh_from_db()
    batch.job.refresh_from_db()
    assert (case.status, batch.cases.count()) == ("done", 2)
    assert 0.1 < batch.job.progress < 0.6


def test_a_chunk_ends_early_for_a_queued_case(
    tmp_path, start_batch, files, monkeypatch, approved, clinician, cell
):
    monkeypatch.setattr(InferencePipeline, "batch_scale", 1)
    monkeypatch.setattr(file_batches, "MAX_BATCH_FILES", 2)
    batch = start_batch(build_zip(files))
    assert batches.predict_chunk(batch, tmp_path, ignore_progress).processed_count == 6
    cases.submit_case(clinician, approved, build_upload(cell))
    assert batches.predict_chunk(batch, tmp_path, ignore_progress).processed_count == 2


def test_another_worker_resumes_at_the_stored_position(
    start_batch, files, one_file_per_chunk, run_jobs
):
    batch = start_batch(build_zip(files))
    run_jobs(limit=2)
    batches._close_cached_iterator(batch.upload_id)
    run_jobs()
    assert [case.file for case in batch.cases.order_by("pk")] == list(files)


def test_cancelling_deletes_the_upload_and_keeps_the_finished_cases(
    start_batch, files, one_file_per_chunk, run_jobs, on_commit, data_dir, clinician, client_for
):
    batch = start_batch(build_zip(files))
    run_jobs(limit=2)
    with on_commit():
        lifecycle.cancel_job(batch.job)
    assert run_jobs() == 0
    assert list_files(data_dir / "uploads") == []
    page = client_for(clinician).get(batch.get_absolute_url())
    assert len(page.context["page"]) == 2
    assert "before it stopped" in page.text


def test_a_damaged_archive_is_named_and_deleted(
    start_batch, files, run_jobs, data_dir, clinician, client_for
):
    batch = start_batch(build_zip(files)[:-200])
    run_jobs()
    assert "damaged" in client_for(clinician).get(batch.get_absolute_url()).text
    assert list_files(data_dir / "uploads") == []


def test_only_its_owner_sees_and_deletes_a_batch(
    start_batch, files, run_jobs, admin, clinician, client_for, on_commit, data_dir
):
    batch = start_batch(build_zip(files))
    run_jobs()
    page, table, delete = (
        reverse(f"predictions:{name}", args=[batch.pk])
        for name in ("batch", "batch_csv", "delete_batch")
    )
    other = client_for(admin)
    assert {r.status_code for r in (other.get(page), other.get(table), other.post(delete))} == {404}
    with on_commit():
        client_for(clinician).post(delete)
    assert (Batch.objects.count(), Case.objects.count()) == (0, 0)
    assert list_files(data_dir / "cases") == []


def test_specimens_are_paged(start_batch, files, run_jobs, clinician, client_for, monkeypatch):
    monkeypatch.setattr(batch_views, "SPECIMENS_PER_PAGE", 1)
    batch = start_batch(build_zip(files))
    run_jobs()
    names = sorted({name.split("/")[0] for name in files})
    for case in batch.cases.all():
        batch.cases.filter(pk=case.pk).update(reference=case.file.split("/")[0])
    client = client_for(clinician)
    pages = [client.get(batch.get_absolute_url(), {"specimens": number}) for number in (1, 2)]
    references = [[specimen.reference for specimen in page.context["specimens"]] for page in pages]
    assert sorted(references) == [[name] for name in names]
    assert "?specimens=2" in pages[0].text
    assert "?specimens=1" in pages[1].text


def test_deleting_the_model_during_a_chunk_ends_the_batch_without_orphans(
    start_batch, files, one_file_per_chunk, run_jobs, approved, admin, monkeypatch, data_dir
):
    batch = start_batch(build_zip(files))
    run_jobs(limit=2)
    predict_chunk = batches.predict_chunk

    def predict_and_delete_model(*arguments):
        chunk = predict_chunk(*arguments)
        versions.delete_version(approved, admin)
        return chunk

    monkeypatch.setattr(batches, "predict_chunk", predict_and_delete_model)
    run_jobs()
    batch.job.refresh_from_db()
    assert (batch.job.status, batch.cases.count()) == ("failed", 2)
    assert "has been deleted" in batch.job.error
    assert list_files(data_dir / "cases") == sorted(case.pixels_path for case in batch.cases.all())
    assert list_files(data_dir / "uploads") == []


def test_multi_frame_file_is_reported_in_the_page_csv_and_api(
    start_batch, cell, run_jobs, clinician, client_for
):
    frame = Image.open(cell)
    stack = encode_image(np.asarray(frame), "TIFF", save_all=True, append_images=[frame, frame])
    batch = start_batch(build_zip({"stack.tif": stack, "single.png": cell.read_bytes()}))
    run_jobs()
    client = client_for(clinician)
    page = client.get(batch.get_absolute_url()).text
    assert "1 file holds several frames" in page
    assert page.count("Middle frame of 3") == 1
    text = client.get(reverse("predictions:batch_csv", args=[batch.pk])).content.decode("utf-8-sig")
    predictions = create_api_client(clinician).get("/api/v1/predictions").json()["items"]
    for rows in (csv.DictReader(io.StringIO(text)), predictions):
        notes = {row["file"]: row["note"] for row in rows}
        assert "3 frames" in notes["stack.tif"]
        assert not notes["single.png"]


def test_case_and_batch_pages_show_a_failed_external_validation(
    start_batch, files, run_jobs, approved, researcher, clinician, client_for
):
    score = approved.card.validation.model_dump(mode="json")
    score["balanced_accuracy"], score["intervals"]["balanced_accuracy"] = 0.123, [0.1, 0.2]
    approved.evaluations.create(owner=researcher, dataset_name="Site B", report={"test": score})
    batch = start_batch(build_zip(files))
    run_jobs()
    for prediction_request in (batch, batch.cases.first()):
        page = client_for(clinician).get(prediction_request.get_absolute_url()).text
        assert "did worse in an external validation" in page
        assert "12.3%" in page


def test_pixel_files_are_flushed_before_the_transaction_and_deleted_on_rollback(
    start_batch, files, run_jobs, data_dir, monkeypatch
):
    synced_inodes, save_chunk = [], batches.save_chunk

    def save_and_fail(batch, chunk):
        synced_before = set(synced_inodes)
        save_chunk(batch, chunk)
        paths = [case.pixels_path for case in batch.cases.all()]
        assert len(paths) == len(files)
        assert {path.stat().st_ino for path in paths} <= synced_before
        assert {path.parent.stat().st_ino for path in paths} <= set(synced_inodes)
        raise PatchlensError("Rolled back.")

    monkeypatch.setattr(os, "fsync", lambda fd: synced_inodes.append(os.fstat(fd).st_ino))
    monkeypatch.setattr(batches, "save_chunk", save_and_fail)
    batch = start_batch(build_zip(files))
    run_jobs()
    batch.job.refresh_from_db()
    assert batch.job.error == "Rolled back."
    assert list_files(data_dir / "cases") == []
