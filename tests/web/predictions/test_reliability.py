from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.clinic import build_upload, create_api_client
from webapp.predictions.models import Case
from webapp.registry.services import screening, usage, versions


def test_a_case_keeps_the_record_of_its_label_after_deletion(case, admin, clinician, client_for):
    point = case.version.operating_point
    row = next(row for row in point.per_label if row.name == case.label)
    expected = f"right <strong>{row.answered_count - row.wrong_count} of {row.answered_count}<"
    client = client_for(clinician)
    assert expected in client.get(case.get_absolute_url()).text
    versions.delete_version(case.version, admin)
    page = client.get(case.get_absolute_url()).text
    assert expected in page
    assert "no heat map can be drawn" in page


def test_a_deleted_screening_version_keeps_its_own_figures(case, admin, clinician, client_for):
    rule = (case.version.classes[:2], 0.5, None)
    case.version = screening.create_screening_version(case.version, admin, *rule)
    case.save()
    versions.delete_version(case.version, admin)
    assert "target sensitivity of 50%" in client_for(clinician).get(case.get_absolute_url()).text


def test_prediction_set_and_screening_reach_pages_and_api(case, clinician, client_for):
    assert case.label in case.prediction_set
    case.probabilities = {"bacterial": 0.4, "viral": 0.35, "normal": 0.25}
    case.label, case.prediction_set = "bacterial", ["bacterial", "viral"]
    case.screening = {"result": "refer", "positive_classes": ["bacterial"], "probability": 0.1}
    case.save()
    client = client_for(clinician)
    page = client.get(case.get_absolute_url()).text
    assert "Bacterial or viral; normal is ruled out." in page
    assert "<h2>Refer: possible bacterial</h2>" in page
    assert "Refer: possible bacterial" in client.get("/cases/history/").text
    document = create_api_client(clinician).get(f"/api/v1/predictions/{case.pk}").json()
    assert document["prediction_set"] == case.prediction_set
    assert document["screening"] == case.screening


def test_a_form_that_names_a_replaced_version_uses_its_successor(
    approved, new_draft, admin, clinician, client_for, cell
):
    successor = new_draft(approved.model)
    versions.approve_version(successor, admin)
    versions.approve_version(new_draft(), admin)
    fields = {"model": approved.pk, "image": build_upload(cell)}
    page = client_for(clinician).post("/cases/", fields, follow=True)
    assert Case.objects.get().version == successor
    assert f"was replaced, so {successor} was used" in page.text


@pytest.fixture
def add_cases(approved, clinician):
    def create_cases(count, **fields):
        shared = {"owner": clinician, "version": approved, "gives_verdicts": False}
        Case.objects.bulk_create(Case(**shared, **fields) for _ in range(count))

    return create_cases


@pytest.fixture
def list_alert_keys(monkeypatch):
    def collect_keys():
        keys = []
        monkeypatch.setattr(usage, "notify_admins", lambda key, text, path: keys.append(key))
        usage.notify_drift()
        return [key.rpartition(":")[2] for key in keys]

    return collect_keys


def test_only_a_recent_rate_beyond_chance_notifies(
    add_cases, list_alert_keys, approved, admin, client_for
):
    add_cases(20, outcome="unfamiliar")
    Case.objects.update(created_at=timezone.now() - timedelta(days=70))
    add_cases(18, outcome="answered", label="a", confidence=0.9)
    add_cases(1, outcome="unsure", confidence=0.5)
    add_cases(1, outcome="unfamiliar")
    current, earlier = usage.compute_monthly_usage(approved)
    assert [(rate.count, rate.total) for rate in current.rates] == [(1, 19), (1, 20), (0, 0)]
    assert [rate.is_out_of_range for rate in earlier.rates] == [False, True, False]
    assert list_alert_keys() == []

    add_cases(10, outcome="unfamiliar")
    add_cases(10, outcome="answered", label="a", correction="b", confidence=0.9)
    assert list_alert_keys() == ["Unfamiliar", "Agreement"]
    page = client_for(admin).get(approved.get_absolute_url()).text
    assert page.count("out of range") == 3
