"""Versions that must not be approved, and what a card claims."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import transaction
from django.template.loader import render_to_string
from django.urls import reverse

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.abstention import Abstention
from classifier_core.inference import load_model
from tests.web.clinic import create_api_client
from webapp import storage
from webapp.registry.models import ModelVersion
from webapp.registry.services import loading, transfer, versions


def post_action(client, action, version, **form):
    return client.post(reverse(f"registry:{action}", args=[version.pk]), form, follow=True)


def corrupt_file(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
    path.write_bytes(content)


def set_classes(version, classes):
    version.card_json["classes"] = classes
    version.save()


def export_upload(version, user):
    with transfer.export_version(version, user) as file:
        return SimpleUploadedFile("export.zip", file.read())


@pytest.mark.parametrize("damage", [corrupt_file, lambda path: path.unlink()])
def test_a_version_without_an_intact_file_replaces_no_working_one(
    damage, approved, new_draft, admin, client_for
):
    working, draft = new_draft(approved.model), new_draft(approved.model)
    versions.approve_version(working, admin)
    for version in (approved, draft):
        loading.load_version(version)  # A copy in memory must not hide the damage.
        damage(version.path)

    client = client_for(admin)
    assert draft.path.name in post_action(client, "approve", draft).text
    assert approved.path.name in post_action(client, "roll_back", working).text
    assert create_api_client(admin).post(f"/api/v1/models/{draft.pk}/approve").status_code == 422
    assert list(ModelVersion.objects.filter_approved()) == [working]


def test_a_reused_id_gets_a_new_file_and_the_orphan_is_deleted(new_draft, monkeypatch):
    with transaction.atomic():
        orphan = new_draft()
        transaction.set_rollback(True)
    version = new_draft()
    monkeypatch.setattr(storage, "ORPHAN_MIN_AGE_SECONDS", 0)
    storage.delete_orphans()
    assert (orphan.path.exists(), version.path.exists()) == (False, True)


def test_no_route_adds_a_version_without_a_common_class(approved, new_draft, admin, client_for):
    client, unrelated, existing_draft = client_for(admin), new_draft(), new_draft(approved.model)
    upload = export_upload(unrelated, admin)
    set_classes(approved, ["female", "male"])

    responses = [
        post_action(client, "move", unrelated, model=approved.model_id),
        client.post(reverse("registry:import"), {"file": upload, "model": approved.model_id}),
        post_action(client, "approve", existing_draft),
    ]
    assert all("none of those of cells v1" in response.text for response in responses)
    assert [version.status for version in approved.model.versions.all()] == ["draft", "approved"]

    post_action(client, "move", existing_draft)
    assert "now use cells-3 v1" in post_action(client, "approve", existing_draft).text


def test_one_common_class_is_enough(approved, new_draft, admin):
    set_classes(approved, [approved.classes[0], "debris"])
    versions.approve_version(new_draft(approved.model), admin)
    assert str(ModelVersion.objects.filter_approved().get()) == "cells v2"


def test_retiring_first_does_not_bypass_the_class_check(approved, new_draft, admin):
    draft = new_draft(approved.model)
    set_classes(approved, ["female", "male"])
    versions.retire_version(approved, admin)
    with pytest.raises(PatchlensError, match="none of those"):
        versions.approve_version(draft, admin)


def test_warnings_survive_export_import_and_move(draft, new_draft, admin, client_for):
    draft.card_json["synthetic"] = True
    versions.update_description(draft.model, "cells", "Not for adults", admin)
    other_model = new_draft().model
    versions.update_description(other_model, "other", "Urine only", admin)

    imported = [
        transfer.import_version(export_upload(draft, admin), admin, model)
        for model in (None, other_model, None)
    ]
    versions.move_draft(imported[-1], other_model, admin)
    for version in imported:
        page = client_for(admin).get(version.get_absolute_url()).text
        assert "Not for adults" in page
        assert "synthetic cells, so it is of no use" in page


def test_the_api_and_the_export_carry_the_deployed_target_error(draft, admin, tmp_path):
    versions.set_target_error(draft, 0.2, admin)
    card = create_api_client(admin).get(f"/api/v1/models/{draft.pk}").json()["card"]
    (tmp_path / "model.zip").write_bytes(export_upload(draft, admin).read())
    exported = load_model(tmp_path / "model.zip").card
    assert (card["abstention"]["target_error"], exported.abstention.target_error) == (0.2, 0.2)


@pytest.mark.parametrize("id_count", [None, 0, 21])
def test_a_card_without_complete_patient_ids_claims_no_new_patients(
    id_count, draft, admin, client_for
):
    draft.card_json |= {"grouped": False, "images_with_patient_id": id_count}
    draft.save()
    page = client_for(admin).get(draft.get_absolute_url()).text
    assert "new patients" not in page.lower()
    assert ("Only 21 of its" if id_count else "named no patients") in page


def test_no_error_in_19_answers_is_shown_with_its_interval():
    counts = {"images": [19], "answered": [[19]], "wrong": [[0]]}
    point = Abstention(target_error=0.05, classes=["a"], thresholds=[0.5], **counts).operating_point
    text = render_to_string("registry/abstention.html", {"point": point})
    assert "19 of 19 test images, and 0 of those answers were wrong" in text
    assert f"to {1 - 0.025 ** (1 / 19):.1%}" in text
