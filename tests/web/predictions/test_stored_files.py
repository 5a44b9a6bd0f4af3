"""Which files a case owns, in new installations and after the migration from format 1."""

import hashlib
from importlib import import_module

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from classifier_core.errors import PatchlensError
from tests.web.clinic import build_upload, list_files
from webapp import storage
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, cases, evidence
from webapp.registry.models import ModelVersion
from webapp.registry.services import versions

migration = import_module("webapp.predictions.migrations.0002_format_2")


def test_unreadable_case_never_serves_a_file_named_after_its_id(
    case, approved, researcher, client_for, data_dir
):
    unreadable = cases.submit_case(researcher, approved, SimpleUploadedFile("a.png", b"text"))
    orphan = data_dir / "cases" / str(unreadable.pk // 1000) / f"{unreadable.pk}.pixels"
    storage.write_file(orphan, case.pixels_path.read_bytes())
    for view_name in ("image", "thumbnail", "heat_map"):
        url = reverse(f"predictions:{view_name}", args=[unreadable.pk])
        assert client_for(researcher).get(url).status_code == 404
    storage.delete_unrecorded(data_dir, storage.list_stored_files())
    assert list_files(data_dir / "cases") == [case.pixels_path]


def test_submission_to_a_just_deleted_version_leaves_no_file(
    approved, admin, clinician, cell, data_dir
):
    versions.delete_version(ModelVersion.objects.get(pk=approved.pk), admin)
    with pytest.raises(PatchlensError, match="has been deleted"):
        cases.submit_case(clinician, approved, build_upload(cell))
    assert not Case.objects.exists()
    assert list_files(data_dir / "cases") == []


def test_corrupt_pixel_file_is_named_and_not_classified(approved, clinician, cell, run_jobs):
    case = cases.submit_case(clinician, approved, build_upload(cell))
    content = bytearray(case.pixels_path.read_bytes())
    content[-20] ^= 1
    case.pixels_path.write_bytes(content)
    run_jobs()
    case.refresh_from_db()
    assert (case.status, case.label) == ("failed", "")
    assert case.pixels_path.name in case.job.error


@pytest.mark.parametrize("length_fraction", [None, 0, 0.5])
def test_heat_map_of_a_missing_or_truncated_image_is_not_found(
    case, clinician, client_for, length_fraction
):
    Case.objects.update(image_checksum="")
    content = case.pixels_path.read_bytes()
    case.pixels_path.unlink()
    if length_fraction is not None:
        case.pixels_path.write_bytes(content[: int(length_fraction * len(content))])
    response = client_for(clinician).get(reverse("predictions:heat_map", args=[case.pk]))
    assert response.status_code == 404
    assert "again" in response.text


def test_truncated_heat_map_is_rendered_again(case):
    png = evidence.get_or_render_heat_map(case)
    case.heat_map_path.write_bytes(png[:-1])
    assert evidence.get_or_render_heat_map(case) == png


def test_migration_keeps_stored_images_and_adopts_no_orphan(case, clinician, data_dir):
    content, expected_digest = case.pixels_path.read_bytes(), case_images.load_image(case).digest
    Case.objects.all().delete()
    shared = {"owner": clinician, "gives_verdicts": False}
    Case.objects.create(pk=2999, outcome="answered", width=case.width, **shared)
    Case.objects.create(pk=3000, outcome="unreadable", **shared)
    recorded, orphan = data_dir / "cases/2/2999.pixels", data_dir / "cases/3/3000.pixels"
    for path in (recorded, orphan):
        storage.write_file(path, content)

    migration.record_image_names(Case.objects.all())
    storage.delete_unrecorded(data_dir, storage.list_stored_files())
    assert list_files(data_dir / "cases") == [recorded]
    assert case_images.load_image(Case.objects.get(pk=2999)).digest == expected_digest


def test_migration_hashes_idempotency_keys(case):
    Case.objects.update(idempotency_key="key-1")
    migration.hash_idempotency_keys(Case.objects.all())
    expected = hashlib.sha256(b"key-1").hexdigest()
    assert Case.objects.get().idempotency_key == expected == cases.hash_idempotency_key("key-1")


def test_migration_restores_counts_that_a_failed_recount_cleared(case, approved):
    label, *other_labels = approved.classes
    box = [0, 0, 5, 5]
    boxes = [{"box": box, "label": name} for name in (label, None, label)]
    Case.objects.update(outcome="", boxes=boxes, given_boxes=[box], proposed=False)
    migration.restore_counts(Case.objects.all())
    case.refresh_from_db()
    assert (case.outcome, case.pending_boxes) == ("answered", [box])
    assert case.counts == {label: 2, **dict.fromkeys(other_labels, 0)}
