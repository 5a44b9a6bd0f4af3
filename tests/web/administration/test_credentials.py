"""Password links, and tokens that an admin issues for another user."""

import hashlib

import pytest
from django.test import Client
from django.urls import reverse

from tests.web.clinic import build_upload, create_api_client
from tests.web.upgrading import use_earlier_schema
from webapp.api.models import Token
from webapp.api.services import find_token
from webapp.audit.models import Event

USERS_URL = "/manage/users/"


@pytest.fixture
def client(client_for, admin):
    return client_for(admin)


def get_csrf_field(client, url):
    return {"csrfmiddlewaretoken": str(client.get(url).context["csrf_token"])}


def create_link(client, user):
    url = reverse("administration:password_link", args=[user.pk])
    return client.post(url, get_csrf_field(client, USERS_URL)).context["link"]


def test_only_the_newest_password_link_works(client, clinician):
    links = [create_link(client, clinician) for _ in range(3)]
    assert [Client().get(link).status_code for link in links] == [404, 404, 200]


def test_reactivation_restores_no_password_link(client, clinician):
    link = create_link(client, clinician)
    for active in ("no", "yes"):
        client.post(reverse("administration:change_user", args=[clinician.pk]), {"active": active})
    assert Client().get(link).status_code == 404


def test_reloading_a_password_link_page_keeps_its_link_valid(client, clinician):
    reset_url = reverse("administration:password_link", args=[clinician.pk])
    for url, fields in [(reset_url, {}), (USERS_URL, {"username": "ada", "role": "admin"})]:
        form = fields | get_csrf_field(client, USERS_URL)
        link = client.post(url, form).context["link"]
        assert "already sent" in client.post(url, form, follow=True).text
        assert Client().get(link).status_code == 200


def test_reloading_an_invalid_user_form_shows_its_error_again(client):
    form = {"username": "two words", "role": "admin"} | get_csrf_field(client, USERS_URL)
    for _ in range(2):
        assert "Enter a valid username" in client.post(USERS_URL, form, follow=True).text


@pytest.mark.parametrize("page", ["tokens", "own_tokens"])
def test_reloading_the_token_page_creates_no_second_token(page, client, admin):
    url = reverse(f"administration:{page}")
    fields = {"name": "Script", "user": admin.pk, "per_minute": 10}
    form = fields | get_csrf_field(client, url)
    client.post(url, form)
    assert "already made" in client.post(url, form, follow=True).text
    assert Token.objects.count() == 1
    client.post(url, fields | get_csrf_field(client, url))
    assert Token.objects.count() == 2


def test_a_delegated_token_reaches_only_the_cases_that_it_sent(case, cell, clinician, admin):
    delegated, url = create_api_client(clinician, issuer=admin), f"/api/v1/predictions/{case.pk}"
    assert delegated.get(url).status_code == 404
    assert delegated.get(f"{url}/heat-map").status_code == 404
    assert delegated.delete(url).status_code == 404
    assert delegated.get("/api/v1/specimens", {"reference": case.reference}).json() == []

    form = {"model": case.version_id, "image": build_upload(cell)}
    sent_id = delegated.post("/api/v1/predictions", form).json()["id"]
    assert [row["id"] for row in delegated.get("/api/v1/predictions").json()["items"]] == [sent_id]
    assert (
        create_api_client(clinician, issuer=clinician).get("/api/v1/predictions").json()["count"]
        == 2
    )

    event = Event.objects.get(action="case.submitted", subject=f"case {sent_id}")
    assert f"token {Token.objects.get(issuer=admin).pk}, issued by admin" in event.detail


def test_a_user_sees_and_revokes_the_tokens_issued_in_their_name(client, clinician, client_for):
    form = {"name": "Microscope", "user": clinician.pk, "per_minute": 10}
    secret = client.post(reverse("administration:tokens"), form).context["secret"]
    owner = client_for(clinician)
    assert "1 token in your name" in owner.get(reverse("accounts:account")).text
    assert "Issued by admin" in owner.get(reverse("administration:own_tokens")).text
    owner.post(reverse("administration:revoke_token", args=[find_token(secret).pk]))
    assert find_token(secret) is None


def test_the_upgrade_takes_issuers_from_the_audit_log(transactional_db, clinician, admin):
    with use_earlier_schema("api", "0001_initial") as apps:
        for username in ("admin", "clinician"):
            token = apps.get_model("api", "Token").objects.create(
                user_id=clinician.pk, digest=hashlib.sha256(username.encode()).hexdigest()
            )
            Event.objects.create(
                username=username, action="token.issued", subject=f"token {token.pk}"
            )
    assert [find_token(secret).is_delegated for secret in ("admin", "clinician")] == [True, False]
