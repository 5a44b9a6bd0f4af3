import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from classifier_core.datasets.example import write_example_fields
from tests.web.clinic import build_upload, create_api_client
from webapp.api import rate_limits, services
from webapp.api.models import Token
from webapp.predictions.models import Case
from webapp.predictions.services import cases, completion, deletion
from webapp.registry.services import versions

PREDICTIONS = "/api/v1/predictions"


@pytest.fixture
def api(clinician):
    return create_api_client(clinician)


@pytest.fixture
def predict(api, approved, cell):
    def post_prediction(client=api, key=None, **form):
        form = {"model": approved.pk, "image": build_upload(cell), **form}
        return client.post(PREDICTIONS, form, headers={"Idempotency-Key": key} if key else {})

    return post_prediction


def test_a_prediction_is_queued_and_then_has_the_keys_of_a_result(api, predict, cell, run_jobs):
    queued = predict().json()
    assert (queued["status"], queued["outcome"], queued["label"]) == ("queued", None, None)
    run_jobs()
    done = api.get(f"{PREDICTIONS}/{queued['id']}").json()
    assert (done["status"], done["file"], done["outcome"]) == ("done", cell.name, "answered")
    assert done["label"] == max(done["probabilities"], key=done["probabilities"].get)
    assert api.get(f"{PREDICTIONS}/{done['id']}/heat-map")["Content-Type"] == "image/png"


def test_an_unreadable_file_is_an_outcome_and_not_an_error(predict):
    prediction = predict(image=SimpleUploadedFile("a.png", b"text")).json()
    assert (prediction["status"], prediction["outcome"]) == ("done", "unreadable")
    assert (prediction["label"], prediction["probabilities"]) == (None, None)
    assert "not a PNG" in prediction["reason"]


def test_a_retry_makes_no_second_case(predict, approved, new_draft, admin, clinician):
    first = predict(key="k", model="cells").json()
    versions.approve_version(new_draft(approved.model), admin)
    assert predict(key="k", model="cells").json()["id"] == first["id"]
    assert Case.objects.count() == 1
    assert predict(create_api_client(clinician), key="k", model="cells").json()["id"] != first["id"]


def test_a_retry_that_races_its_first_attempt_makes_no_second_case(predict, monkeypatch):
    first = predict(key="k").json()
    lookups = iter([lambda case: None, cases._find_previous_attempt])
    monkeypatch.setattr(cases, "_find_previous_attempt", lambda case: next(lookups)(case))
    with CaptureQueriesContext(connection) as queries:
        assert predict(key="k").json()["id"] == first["id"]
    # PostgreSQL would log a failed INSERT with the reference and the file name.
    assert not any('INSERT INTO "predictions_case"' in query["sql"] for query in queries)


def test_idempotency_key_is_not_stored(predict):
    assert predict(key="Plantedname-1").status_code == 201
    assert "Plantedname" not in repr(list(Case.objects.values()))


@pytest.mark.parametrize(
    "resource", ["predictions", "specimens", "models", "datasets", "runs", "methods"]
)
def test_lists_reject_unknown_filters(resource, researcher):
    api = create_api_client(researcher)
    query = {"specimens": {"reference": "S"}, "methods": {}}.get(resource, {"limit": 1})
    assert api.get(f"/api/v1/{resource}", query).status_code == 200
    response = api.get(f"/api/v1/{resource}", {**query, "patient": "S"})
    assert response.status_code == 422
    assert "'patient'" in response.json()["detail"]


def test_reference_filter_selects_exactly_one_value(api, predict):
    ids = {reference: predict(reference=reference).json()["id"] for reference in ("S1", "")}
    for reference, expected_id in ids.items():
        items = api.get(PREDICTIONS, {"reference": reference}).json()["items"]
        assert [item["id"] for item in items] == [expected_id]
    assert api.get(PREDICTIONS, {"reference": ["S1", "S2"]}).status_code == 422


def test_a_key_reused_for_another_image_never_gets_the_first_prediction(predict):
    predict(key="k")
    assert predict(key="k", image=SimpleUploadedFile("b.png", b"other")).status_code == 409


def test_a_name_follows_approval_and_rollback(predict, approved, new_draft, admin):
    second = new_draft(approved.model)
    assert predict(model="cells").json()["model"] == approved.pk
    assert predict(model=second.pk).status_code == 404
    versions.approve_version(second, admin)
    assert predict(model="cells").json()["model_name"] == "cells v2"
    assert predict(model=approved.pk).status_code == 404
    versions.roll_back_version(second, admin)
    assert predict(model="cells").json()["model"] == approved.pk


def test_a_draft_serves_its_owner_and_admins_but_no_device(
    predict, new_draft, researcher, other_researcher, admin
):
    draft = new_draft()
    callers = [researcher, admin, other_researcher]
    clients = [*map(create_api_client, callers), create_api_client(admin, device=True)]
    statuses = [predict(client, model=draft.pk).status_code for client in clients]
    assert statuses == [201, 201, 404, 404]


def test_a_device_reaches_only_its_own_cases(case, predict, api, clinician, admin):
    device = create_api_client(clinician, device=True)
    own = predict(device).json()["id"]
    assert [item["id"] for item in device.get(PREDICTIONS).json()["items"]] == [own]
    assert device.get(f"{PREDICTIONS}/{case.pk}").status_code == 404
    assert device.delete(f"{PREDICTIONS}/{own}").status_code == 403
    assert create_api_client(admin).get(f"{PREDICTIONS}/{own}").status_code == 404
    assert api.delete(f"{PREDICTIONS}/{own}").status_code == 204


def test_token_issued_by_an_admin_reaches_only_the_cases_that_it_sent(
    case, predict, clinician, admin, client_for
):
    delegated = create_api_client(clinician)
    Token.objects.filter(pk=Token.objects.latest("pk").pk).update(issuer=admin)
    assert "Only you can see them." in client_for(clinician).get("/cases/history/").text
    sent_id = predict(delegated).json()["id"]
    assert [item["id"] for item in delegated.get(PREDICTIONS).json()["items"]] == [sent_id]
    assert delegated.get("/api/v1/specimens", {"reference": case.reference}).json() == []
    url = f"{PREDICTIONS}/{case.pk}"
    responses = [delegated.get(url), delegated.get(f"{url}/heat-map"), delegated.delete(url)]
    assert [response.status_code for response in responses] == [404] * 3
    assert "can read the cases that it sent" in client_for(clinician).get("/cases/history/").text


def test_lists_are_paged(api, predict):
    ids = [predict().json()["id"] for _ in range(3)]
    page = api.get(PREDICTIONS, {"limit": 2, "offset": 1}).json()
    assert (page["count"], [item["id"] for item in page["items"]]) == (3, [ids[1], ids[0]])
    assert api.get(PREDICTIONS, {"offset": 10**30}).status_code == 422


def test_a_specimen_is_summarised_by_its_reference(api, predict, cell, run_jobs):
    for reference in ("S1", "S1", "S2"):
        predict(reference=reference)
    run_jobs()
    assert api.get("/api/v1/specimens", {"reference": ""}).status_code == 422
    (specimen,) = api.get("/api/v1/specimens", {"reference": "S1"}).json()
    assert (specimen["counts"], specimen["duplicates"]) == ({cell.parent.name: 1}, 1)


def test_proposed_boxes_are_counted_only_once_confirmed(
    api, predict, tmp_path, run_jobs, clinician, client_for
):
    write_example_fields(tmp_path / "fields", specimens=1, fields_per_specimen=1)
    field = build_upload(min((tmp_path / "fields").rglob("*.png")))
    url = f"{PREDICTIONS}/{predict(image=field, reference='S').json()['id']}"
    run_jobs()
    proposal = api.get(url).json()
    assert (proposal["proposed"], proposal["label"], proposal["counts"]) == (True, None, None)

    assert "Confirm boxes" in client_for(clinician).get(f"/cases/{proposal['id']}/").text

    def post_boxes(boxes):
        return api.post(f"{url}/boxes", {"boxes": boxes}, content_type="application/json")

    assert post_boxes([[0, 0, 99999, 10]]).status_code == 422
    post_boxes([detected["box"] for detected in proposal["objects"][:3]])
    run_jobs()
    counted = api.get(url).json()
    assert sum(counted["counts"].values()) + counted["unsure_count"] == len(counted["objects"]) == 3
    (specimen,) = api.get("/api/v1/specimens", {"reference": "S"}).json()
    assert specimen["mean_per_field"] == counted["counts"]


def test_a_session_a_revoked_token_or_a_deactivated_user_is_refused(api, clinician, client_for):
    assert client_for(clinician).get(PREDICTIONS).status_code == 401
    assert Client(headers={"Authorization": "Bearer pl_x"}).get(PREDICTIONS).status_code == 401
    other = create_api_client(clinician)
    services.revoke_token(Token.objects.last(), clinician)
    assert [client.get(PREDICTIONS).status_code for client in (api, other)] == [401, 200]
    clinician.is_active = False
    clinician.save()
    assert other.get(PREDICTIONS).status_code == 401


def test_each_token_has_its_own_rate(api, clinician, monkeypatch):
    slow = create_api_client(clinician, per_minute=2)
    monkeypatch.setattr(rate_limits.time, "time", lambda: 6_000_015)
    responses = [slow.get("/api/v1/models") for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[-1]["Retry-After"] == "45"
    assert api.get("/api/v1/models").status_code == 200
    monkeypatch.setattr(rate_limits.time, "time", lambda: 6_000_060)
    assert slow.get("/api/v1/models").status_code == 200


def test_the_reference_page_loads_nothing_from_another_host():
    page = Client().get("/api/v1/docs")
    assert page.status_code == 200
    assert "http" not in page.text


def test_a_case_deleted_during_the_wait_is_not_found(predict, monkeypatch):
    def delete_until_timeout(*_):
        deletion.delete_cases(Case.objects.all())
        raise TimeoutError

    monkeypatch.setattr(completion.CompletionWatcher, "wait_for_case", delete_until_timeout)
    assert predict(wait=5).status_code == 404


def test_a_retry_gets_its_case_after_the_version_is_retired(predict, approved, admin):
    first = predict(key="k").json()
    versions.retire_version(approved, admin)
    for model in (approved.pk, "cells"):
        assert predict(key="k", model=model).json()["id"] == first["id"]
    assert predict(key="k", reference="other").status_code == 409
    assert predict(key="new").status_code == 404


@pytest.mark.parametrize(
    ("query", "expected_status"), [("reference=S", 422), ("field=true", 422), ("wait=0", 201)]
)
def test_body_field_in_the_url_is_rejected(query, expected_status, api, approved, cell):
    response = api.post(
        f"{PREDICTIONS}?{query}", {"model": approved.pk, "image": build_upload(cell)}
    )
    assert response.status_code == expected_status
    assert Case.objects.exists() == (expected_status == 201)
