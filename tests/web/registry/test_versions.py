import os
import re

import pytest
from django.urls import reverse

from tests.web.clinic import build_upload, create_api_client
from webapp.audit.models import Event
from webapp.backups import rows
from webapp.predictions.models import Case
from webapp.predictions.services import cases
from webapp.registry.models import ModelVersion
from webapp.registry.services import versions
from webapp.registry.services.usage import compute_usage


def post_action(client, action, version, **form):
    return client.post(reverse(f"registry:{action}", args=[version.pk]), form, follow=True)


def list_statuses(model):
    return list(model.versions.order_by("number").values_list("status", flat=True))


def test_approving_a_version_retires_the_one_it_replaces(approved, new_draft, admin, client_for):
    client, second = client_for(admin), new_draft(approved.model)
    assert "has not been compared" in post_action(client, "approve", second).text
    assert list_statuses(approved.model) == ["approved", "draft"]

    comparison_page = client.get(reverse("runs:compare_versions", args=[second.pk])).text
    (waiver_url,) = re.findall(r'action="([^"]*/approve/[^"]*)"', comparison_page)
    page = client.post(waiver_url, follow=True)
    assert list_statuses(approved.model) == ["retired", "approved"]
    assert "by admin" in page.text


def test_the_api_requires_a_comparison_on_request_and_logs_its_absence(approved, new_draft, admin):
    api, url = create_api_client(admin), f"/api/v1/models/{new_draft(approved.model).pk}/approve"
    refusal = api.post(f"{url}?require_comparison=true")
    assert (refusal.status_code, "has not been compared" in refusal.text) == (422, True)
    assert api.post(url).json()["status"] == "approved"
    assert "compared: no" in Event.objects.filter(action="model.approved").latest("pk").detail


def test_rolling_back_twice_never_returns_to_the_bad_version(
    approved, new_draft, admin, client_for
):
    client = client_for(admin)
    second, never_approved, bad = (new_draft(approved.model) for _ in range(3))
    versions.approve_version(second, admin)
    versions.retire_version(never_approved, admin)
    versions.approve_version(bad, admin)

    post_action(client, "roll_back", bad)
    assert list_statuses(approved.model) == ["retired", "approved", "retired", "retired"]
    post_action(client, "roll_back", bad)
    assert list_statuses(approved.model) == ["retired", "approved", "retired", "retired"]
    post_action(client, "roll_back", second)
    assert list_statuses(approved.model) == ["approved", "retired", "retired", "retired"]
    assert "No earlier version" in post_action(client, "roll_back", approved).text


def test_a_draft_is_for_its_owner_and_admins(
    draft, researcher, other_researcher, clinician, admin, client_for
):
    for user, status in [
        (researcher, 200),
        (admin, 200),
        (other_researcher, 404),
        (clinician, 404),
    ]:
        client = client_for(user)
        assert client.get(draft.get_absolute_url()).status_code == status
        for page in ("registry:list", "predictions:home"):
            assert (draft.model.name in client.get(reverse(page)).text) == (status == 200)


@pytest.mark.parametrize("action", ["approve", "retire", "roll_back", "move"])
def test_an_owner_cannot_put_their_model_into_use(action, draft, researcher, client_for):
    assert post_action(client_for(researcher), action, draft).status_code == 403
    assert list_statuses(draft.model) == ["draft"]


@pytest.mark.parametrize("action", ["delete", "target_error", "describe"])
def test_an_owner_cannot_change_a_version_in_use(action, approved, researcher, client_for):
    response = post_action(client_for(researcher), action, approved, percent=40, name="mine")
    assert response.status_code == 403


def test_an_owner_cannot_rename_a_model_in_use_through_its_draft(
    approved, new_draft, researcher, client_for
):
    response = post_action(
        client_for(researcher), "describe", new_draft(approved.model), name="mine"
    )
    assert response.status_code == 403


def test_predictions_outlive_their_model(case, admin, clinician, client_for, on_commit):
    path = case.version.path
    with on_commit():
        post_action(client_for(admin), "delete", case.version)
    assert not path.exists()
    page = client_for(clinician).get(case.get_absolute_url()).text
    assert "cells v1 (deleted)" in page
    assert f"<h2>{case.label}</h2>" in page


def test_external_validations_stay_on_the_cases_of_a_deleted_version(
    case, researcher, admin, clinician, client_for
):
    intervals = {"balanced_accuracy": [0.1, 0.2]}
    score = case.version.card_json["validation"] | {
        "balanced_accuracy": 0.1234,
        "intervals": intervals,
    }
    case.version.evaluations.create(owner=researcher, dataset_name="Zelda", report={"test": score})
    versions.delete_version(case.version, admin)
    page = client_for(clinician).get(case.get_absolute_url()).text
    assert "It did worse in an external validation" in page
    assert "12.3%" in page
    assert "Patients were not checked" in page
    assert "Zelda" not in "".join(rows.dump_rows())


def test_a_deleted_version_s_number_is_not_used_again(draft, new_draft, admin):
    versions.delete_version(draft, admin)
    assert str(new_draft()) == "cells v2"


def test_names_are_unique_and_never_look_like_ids(draft, new_draft, admin, client_for):
    other = new_draft()
    assert other.model.name == "cells-2"
    assert "Another model" in post_action(client_for(admin), "describe", other, name="Cells").text
    page = post_action(
        client_for(admin), "describe", other, name="2024", intended_use="<b>Urine</b>"
    )
    assert "model-2024 v1" in page.text
    assert "&lt;b&gt;Urine" in page.text


def test_a_draft_can_become_the_next_version_of_another_model(
    approved, new_draft, admin, client_for
):
    retrained = new_draft()
    post_action(client_for(admin), "move", retrained, model=approved.model_id)
    assert str(ModelVersion.objects.get(pk=retrained.pk)) == "cells v2"


def test_the_target_error_changes_new_predictions_without_retraining(
    case, cell, admin, clinician, client_for, run_jobs
):
    version = case.version
    page = post_action(client_for(admin), "target_error", version, percent="0.1")
    assert "calls every image unsure" in page.text
    later = cases.submit_case(clinician, version, build_upload(cell))
    run_jobs()
    later.refresh_from_db()
    assert (case.outcome, later.outcome, later.label) == ("answered", "unsure", "")
    assert later.probabilities == pytest.approx(case.probabilities)
    assert later.reason
    assert "every image unsure" not in client_for(clinician).get(case.get_absolute_url()).text
    assert Event.objects.filter(action="model.target_error_changed").exists()


@pytest.mark.parametrize("percent", ["", "0", "51", "nan", "five"])
def test_an_invalid_target_error_is_refused(percent, draft, researcher, client_for):
    page = post_action(client_for(researcher), "target_error", draft, percent=percent)
    assert "from 0.1 to 50" in page.text
    assert ModelVersion.objects.get().target_error == 0.05


def test_the_card_counts_use_and_agreement(approved, clinician, client_for):
    outcomes = [
        ("answered", "a", "a"),
        ("answered", "a", "a"),
        ("answered", "a", "b"),
        ("answered", "a", ""),
        ("unsure", "", "b"),
        ("unfamiliar", "", ""),
        ("unfamiliar", "", ""),
        ("unfamiliar", "", ""),
        ("unreadable", "", ""),
    ]
    for outcome, label, correction in outcomes:
        prediction = {"outcome": outcome, "label": label, "correction": correction}
        Case.objects.create(owner=clinician, **cases.get_version_fields(approved), **prediction)
    usage = compute_usage(approved)
    assert (usage.case_count, usage.abstention_fraction, usage.ood_fraction) == (8, 1 / 8, 3 / 8)
    assert "2 of 3 reviewed" in client_for(clinician).get(approved.get_absolute_url()).text


def test_the_card_shows_external_results(approved, researcher, clinician, client_for):
    score = {**approved.card_json["validation"], "balanced_accuracy": 0.4321}
    validation = approved.evaluations.create(
        owner=researcher, dataset_name="Second hospital", report={"test": score}
    )
    approved.evaluations.create(owner=researcher, dataset_name="Still running")
    page = client_for(clinician).get(approved.get_absolute_url()).text
    assert "Second hospital" in page
    assert "43.2%" in page
    assert "Still running" not in page
    assert validation.get_absolute_url() not in page
    assert (
        validation.get_absolute_url()
        in client_for(researcher).get(approved.get_absolute_url()).text
    )


def test_a_new_model_that_takes_a_former_name_repeats_no_number(approved, new_draft, admin):
    versions.update_description(approved.model, "sediment", "", admin)
    versions.update_description(approved.model, "cells", "", admin)
    versions.update_description(approved.model, "urine", "", admin)
    assert (str(approved), str(new_draft())) == ("urine v1", "cells v2")


def test_a_new_version_s_file_and_its_directory_are_synced(new_draft, monkeypatch):
    synced_inodes = []
    monkeypatch.setattr(os, "fsync", lambda handle: synced_inodes.append(os.fstat(handle).st_ino))
    path = new_draft().path
    assert {path.stat().st_ino, path.parent.stat().st_ino} <= set(synced_inodes)
