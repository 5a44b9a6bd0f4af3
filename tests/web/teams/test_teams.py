import csv
import io
import re
from datetime import timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone
from ninja.errors import HttpError

from classifier_core.errors import PatchlensError
from tests.web.clinic import build_upload, create_api_client
from tests.web.upgrading import use_earlier_schema
from webapp.accounts.models import Team
from webapp.administration import teams
from webapp.api.access import get_token_team
from webapp.api.models import Token
from webapp.api.services import issue_token
from webapp.audit.models import Event
from webapp.predictions.case_states import REVIEW_STATE_CONDITIONS
from webapp.predictions.models import Batch, Case, CaseDeletion
from webapp.predictions.services import cases, deletion, retention, review, sign_off, specimens
from webapp.registry.services.usage import compute_usage

JSON = {"content_type": "application/json"}


def sign_off_on_page(client, case, key="result_digest", **data):
    digest = client.get(case.get_absolute_url()).context[key]
    url = reverse("predictions:sign_off", args=[case.pk])
    return client.post(url, {"digest": digest, **data}, follow=True)


def sign_off_by_api(client, case, result_digest=None):
    body = {"result_digest": result_digest or sign_off.compute_case_digest(case)}
    return client.post(f"/api/v1/predictions/{case.pk}/sign-off", body, **JSON)


def test_a_reference_has_one_verdict_for_the_whole_team(
    lab, approved, cell, run_jobs, client_for, clinician
):
    first, second, third, fourth = sorted(cell.parent.glob("*.png"))[:4]
    form = {"model": approved.pk, "reference": "S-9"}
    page = client_for(lab.technician)
    assert page.get("/cases/").context["team_id"] == str(lab.team.pk)
    page.post("/cases/", {**form, "image": build_upload(first), "team": lab.team.pk})
    page.post("/cases/", {**form, "image": build_upload(fourth), "team": ""})
    clients = [create_api_client(user) for user in (lab.doctor, lab.device)]
    for client, path in zip(clients, (second, third), strict=True):
        client.post("/api/v1/predictions", {**form, "image": build_upload(path)})
    run_jobs()
    clients[1].post("/api/v1/specimens/complete", {"reference": "S-9"}, **JSON)

    clients += [create_api_client(lab.technician), create_api_client(clinician)]
    doctor, device, (private, shared), outsider = (
        client.get("/api/v1/specimens?reference=S-9").json() for client in clients
    )
    assert doctor == device == [shared]
    assert (shared["images"], shared["complete"], shared["team"]) == (3, True, "Haematology")
    assert (private["images"], private["complete"], outsider) == (1, False, [])


def test_access_follows_membership_and_earlier_cases_stay_private(lab, add_case, admin, client_for):
    private, shared = add_case(team=None), add_case()
    assert list(Case.objects.visible_to(lab.doctor)) == [shared]
    form = {"name": lab.team.name, "people": [lab.doctor.pk]}
    client_for(admin).post(lab.team.get_absolute_url(), form)
    assert list(Case.objects.visible_to(lab.technician)) == [private]
    assert list(Case.objects.visible_to(lab.device)) == [shared]
    assert Event.objects.get(action="team.member_removed").detail == "member: tech"


def test_the_worklist_agrees_with_each_case_state(lab, add_case, client_for):
    for team in (lab.team, None):
        for outcome in ("", "answered", "unsure", "unfamiliar", "unreadable"):
            for correction in ("", "b"):
                add_case(team=team, outcome=outcome, correction=correction)
    add_case(signed_off_by=lab.doctor, signed_off_at=timezone.now())
    for state, condition in REVIEW_STATE_CONDITIONS.items():
        expected = [case for case in Case.objects.all() if case.review_state == state]
        assert list(Case.objects.filter(condition)) == expected
    context = client_for(lab.technician).get("/cases/history/?state=unsure").context
    assert [count for _, _, count in context["worklist"]] == [7, 3, 1]
    assert len(context["page"]) == 3


def test_a_signed_off_case_is_locked_until_a_second_person_withdraws(lab, add_case, client_for):
    batch = Batch.objects.create(
        owner=lab.technician, team=lab.team, gives_verdicts=True, classes=[]
    )
    case = add_case(batch=batch)
    url, submitter = f"/api/v1/predictions/{case.pk}", create_api_client(lab.technician)
    assert sign_off_by_api(submitter, case).status_code == 403
    doctor = client_for(lab.doctor)
    doctor.post(f"/cases/{case.pk}/review/", {"label": "b"})
    assert "Signed off" in sign_off_on_page(doctor, case).text

    assert submitter.post(f"{url}/review", {"label": "a"}, **JSON).status_code == 409
    assert submitter.delete(url).status_code == 409
    assert submitter.delete(f"{url}/sign-off").status_code == 403
    for path in (f"{case.pk}/delete/", f"{case.pk}/review/", f"batches/{batch.pk}/delete/"):
        assert (
            "is signed off" in client_for(lab.technician).post(f"/cases/{path}", follow=True).text
        )
    result = submitter.get(url).json()
    assert (result["label"], result["final_label"], result["reviewer"]) == ("a", "b", "doc")
    assert result["reviewed_at"] == result["signed_off_at"] is not None

    doctor.post(f"/cases/{case.pk}/withdraw-sign-off/")
    assert submitter.delete(url).status_code == 204


def test_a_result_that_changed_after_it_was_shown_is_not_signed_off(lab, add_case, client_for):
    case, doctor = add_case(), client_for(lab.doctor)
    digest = doctor.get(case.get_absolute_url()).context["result_digest"]
    review.review_case(case, "b", lab.technician)
    response = doctor.post(f"/cases/{case.pk}/sign-off/", {"digest": digest}, follow=True)
    assert "has changed" in response.text
    assert Case.objects.get().signed_off_at is None


def test_the_api_signs_off_only_the_result_that_was_read(lab, add_case):
    case, doctor = add_case(counts={"b": 1, "a": 2}), create_api_client(lab.doctor)
    url = f"/api/v1/predictions/{case.pk}"
    stale_digest = doctor.get(url).json()["result_digest"]
    reviewed = doctor.post(f"{url}/review", {"label": "b"}, **JSON).json()
    response = sign_off_by_api(doctor, case, stale_digest)
    assert (response.status_code, "has changed" in response.text) == (422, True)
    assert doctor.post(f"{url}/sign-off", {}, **JSON).status_code == 422
    assert Case.objects.get().signed_off_at is None
    assert doctor.get(url).json()["result_digest"] == reviewed["result_digest"]
    assert sign_off_by_api(doctor, case, reviewed["result_digest"]).json()["signed_off_at"]


def test_signing_off_a_specimen_skips_the_signers_own_cases(lab, add_case, client_for):
    shared = [add_case(owner=owner) for owner in (lab.device, lab.technician, lab.doctor)]
    sign_off_on_page(client_for(lab.doctor), shared[0], "specimen_digest", specimen="")
    assert set(Case.objects.filter(signed_off_by=lab.doctor)) == set(shared[:2])


def test_a_sign_off_offers_the_next_case_that_the_signer_may_sign(lab, add_case, client_for):
    case, *_ = add_case(), add_case(owner=lab.doctor), add_case(team=None), add_case(outcome="")
    expected = add_case(owner=lab.device)
    assert sign_off_on_page(client_for(lab.doctor), case).context["next_case"] == expected


def test_a_batch_of_one_specimen_is_signed_off_on_its_page(lab, add_case, client_for):
    fields = {"owner": lab.technician, "team": lab.team, "gives_verdicts": True, "classes": []}
    batch, page = Batch.objects.create(**fields), client_for(lab.doctor)
    case, _ = (add_case(batch=batch, completed_at=timezone.now()) for _ in range(2))
    url, response = (
        reverse("predictions:sign_off", args=[case.pk]),
        page.get(batch.get_absolute_url()),
    )
    assert url in response.text
    page.post(url, {"digest": response.context["specimen_digest"], "specimen": ""})
    assert not batch.cases.filter(signed_off_at=None).exists()


def test_a_teams_single_image_can_be_completed_for_its_report(lab, add_case, client_for):
    case, page = add_case(gives_verdicts=False), client_for(lab.technician)
    assert "Mark as complete" in page.get(case.get_absolute_url()).text
    response = page.post(reverse("predictions:complete_specimen", args=[case.pk]), follow=True)
    assert "FHIR report" in response.text


def test_a_token_that_an_admin_issued_cannot_sign_off_in_a_members_name(lab, add_case, admin):
    client = create_api_client(lab.doctor, issuer=admin)
    case = add_case(token=Token.objects.get())
    assert sign_off_by_api(client, case).status_code == 403


def test_retention_deletes_signed_off_cases_and_old_tombstones(lab, add_case, admin):
    deletion.delete_case(add_case(), lab.doctor)
    add_case()
    sign_off.sign_off_cases(Case.objects.all(), lab.doctor)
    past = timezone.now() - timedelta(days=100)
    Case.objects.update(created_at=past)
    CaseDeletion.objects.update(changed_at=past)
    retention.set_retention_days(30, admin)
    retention.expire_cases()
    assert (Case.objects.count(), CaseDeletion.objects.count()) == (0, 0)


def test_a_transfer_moves_everything_and_keeps_the_submitter(
    lab, add_case, admin, researcher, other_researcher, approved, client_for
):
    case, _ = add_case(owner=researcher, team=None), add_case()
    microscope = create_api_client(researcher, device=True)
    Case.objects.filter(pk=case.pk).update(token=Token.objects.get())
    page, url = client_for(admin), reverse("administration:transfer", args=[researcher.pk])
    page.post(f"/manage/users/{researcher.pk}/", {"active": "no"})
    assert "Choose a researcher" in page.post(url, {"recipient": lab.doctor.pk}).text
    lab.team.members.add(other_researcher)
    form = {"recipient": other_researcher.pk, "team": lab.team.pk}
    assert "would become one specimen" in page.post(url, form).text
    assert page.post(url, {**form, "merge": "on"}).status_code == 302

    approved.refresh_from_db()
    assert approved.owner == other_researcher
    assert Case.objects.visible_to(lab.doctor).get(pk=case.pk).submitter == researcher
    assert microscope.get(f"/api/v1/predictions/{case.pk}").status_code == 200


def test_a_token_keeps_its_team_when_its_user_changes_teams(lab, admin):
    issue_token(lab.technician, "microscope", device=True)
    teams.set_members(Team.objects.create(name="Urology"), [lab.technician], admin)
    assert get_token_team(Token.objects.get()) == lab.team
    teams.set_members(lab.team, [], admin)
    with pytest.raises(HttpError, match="has left"):
        get_token_team(Token.objects.get())


def test_a_transferred_token_never_sends_to_the_recipients_other_team(lab, admin, clinician):
    issue_token(lab.technician, "microscope", device=True)
    Team.objects.create(name="Urology").members.add(clinician)
    with pytest.raises(PatchlensError, match="sends cases to Haematology"):
        teams.transfer_ownership(lab.technician, clinician, None, admin)
    lab.team.members.add(clinician)
    teams.transfer_ownership(lab.technician, clinician, None, admin)
    assert get_token_team(clinician.tokens.get()) == lab.team


def test_a_corrected_duplicate_does_not_replace_a_signed_off_case(lab, add_case):
    add_case(image_checksum="0")
    sign_off.sign_off_cases(Case.objects.all(), lab.doctor)
    review.review_case(add_case(image_checksum="0"), "b", lab.technician)
    assert specimens.summarise_specimens(Case.objects.all())[0].counts == {"a": 1}


def test_a_sign_off_without_a_correction_counts_as_agreement(lab, add_case, approved):
    for fields in ({}, {}, {"correction": "b"}, {"label": "", "counts": {}}):
        add_case(version=approved, **fields)
    sign_off.sign_off_cases(Case.objects.all(), lab.doctor)
    add_case(version=approved)
    usage = compute_usage(approved)
    assert (usage.confirmed_count, usage.reviewed_count) == (2, 3)


def test_findings_precede_the_overall_answer_and_are_listed(lab, add_case, client_for):
    case, page = add_case(findings={"mass": 0.25, "effusion": 0.96}), client_for(lab.doctor)
    text = page.get(case.get_absolute_url()).text
    assert text.index("effusion") < text.index("mass") < text.index("Overall answer")
    assert "effusion 96%, mass 25%" in page.get("/cases/history/").text
    assert b"effusion: 0.9600; mass: 0.2500" in page.get("/cases/history/csv/").getvalue()


def test_a_device_outlives_its_issuer_and_its_tokens(lab, admin, approved, cell, client_for):
    page = client_for(admin)
    url = reverse("administration:add_device", args=[lab.team.pk])
    secret = page.post(url, {"username": "scope-2", "valid_days": 30}).context["secret"]
    token = Token.objects.get()
    assert page.post(f"/manage/users/{token.user_id}/password-link/").status_code == 404
    assert "scope-2" not in page.get("/manage/users/").text
    type(admin).objects.exclude_devices().update(is_active=False)

    def submit_image(secret):
        headers = {"Authorization": f"Bearer {secret}", "Idempotency-Key": "cell"}
        form = {"model": approved.pk, "image": build_upload(cell)}
        return Client(headers=headers).post("/api/v1/predictions", form)

    case_id = submit_image(secret).json()["id"]
    assert token.expires_at - token.created_at == pytest.approx(timedelta(30), abs=timedelta(1))
    Token.objects.update(expires_at=timezone.now())
    assert submit_image(secret).status_code == 401
    assert submit_image(issue_token(token.user, "second")).json()["id"] == case_id


def test_a_teammate_can_retry_a_devices_case(lab, approved, cell, clinician, client_for):
    case = cases.submit_case(lab.device, approved, build_upload(cell), team=lab.team)
    assert client_for(clinician).post(f"/jobs/{case.job_id}/cancel/").status_code == 404
    for action, expected in (("cancel", "cancelled"), ("retry", "queued")):
        client_for(lab.doctor).post(reverse(f"jobs:{action}", args=[case.job_id]))
        assert Case.objects.get().status == expected


def test_a_team_with_cases_cannot_be_deleted(lab, add_case, admin, client_for):
    case, url = add_case(), reverse("administration:delete_team", args=[lab.team.pk])
    client_for(admin).post(url)
    assert lab.team.members.count() == 3
    case.delete()
    client_for(admin).post(url)
    assert not Team.objects.exists()


def test_pages_mention_no_team_until_there_is_one(case, clinician, client_for):
    for url in ("/cases/", "/cases/history/", "/cases/batches/", case.get_absolute_url()):
        text = re.sub(r"<[^>]*>", "", client_for(clinician).get(url).text)
        assert not re.search(r"(?i)team|shared with|sign(ed)? off|pending review", text)


def test_the_cases_page_exports_what_it_lists(lab, add_case, client_for):
    review.review_case(add_case(reference="=Müller"), "b", lab.doctor)
    add_case(reference="other")
    response = client_for(lab.technician).get("/cases/history/csv/?q=muller")
    content = response.getvalue()
    assert content.startswith(b"\xef\xbb\xbfid,")
    assert len(content) == int(response["Content-Length"])
    (row,) = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    assert (row["reference"], row["final_label"], row["reviewer"]) == ("'=Müller", "b", "doc")


@pytest.mark.django_db(transaction=True)
def test_an_upgraded_case_is_private_and_has_its_reviewer(lab):
    with use_earlier_schema("predictions", "0003_specimens_and_search") as apps:
        case = apps.get_model("predictions", "Case").objects.create(
            owner_id=lab.technician.pk, gives_verdicts=False, outcome="unsure", correction="b"
        )
        review = Event.objects.create(action="case.corrected", subject=f"case {case.pk}")
    url = "/api/v1/predictions/changes"
    (item,) = create_api_client(lab.technician).get(url).json()["items"]
    assert (item["team"], item["reviewer"]) == (None, "tech")
    assert Case.objects.get().reviewed_at == review.time
    assert create_api_client(lab.doctor).get(url).json()["items"] == []
