"""OpenID Connect, against a provider on loopback."""

import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import requests
from django.test import Client
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp import integrations
from webapp.accounts import services
from webapp.accounts.models import User

CALLBACK = "/accounts/oidc/callback/"
ENVIRONMENT = {
    "CLIENT_ID": "patchlens",
    "CLIENT_SECRET": "secret",
    "ADMIN_GROUPS": "cn=it,ou=groups",
    "CLINICIAN_GROUPS": "ward; laboratory",
}


@pytest.fixture(scope="module")
def issuer():
    script, callback_url = Path(__file__).with_name("provider.py"), "http://testserver" + CALLBACK
    command = [sys.executable, "-P", script, callback_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.fixture(autouse=True)
def configure_provider(issuer, settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def apply_settings(**overrides):
        for name, value in {**ENVIRONMENT, "ISSUER": issuer, **overrides}.items():
            monkeypatch.setenv(f"PATCHLENS_OIDC_{name}", value)
        settings.OIDC = integrations.read_oidc_settings()

    apply_settings()
    return apply_settings


def request_authorization(client, subject="1", parameters=None, next_url="/models/", **claims):
    """Sign in at the provider, and return the callback URL that it redirects to."""
    url = urlsplit(client.get("/accounts/oidc/", {"next": next_url}).url)
    query = dict(parse_qsl(url.query))
    assert query["code_challenge_method"] == "S256"
    claims = {"preferred_username": "ada", "groups": ["laboratory"], **claims}
    query |= {"subject": subject, "claims": json.dumps(claims), **(parameters or {})}
    url = url._replace(query=urlencode(query)).geturl()
    return requests.get(url, allow_redirects=False, timeout=30).headers["Location"]


def sign_in(client=None, **options):
    client = client or Client()
    return client.get(request_authorization(client, **options))


def test_the_first_sign_in_creates_a_user_whose_role_follows_the_groups(client):
    assert "Use single sign-on" in client.get("/accounts/sign-in/").text
    assert sign_in(client, email="ada@example.org").url == "/models/"
    user = User.objects.get()
    assert (user.username, user.role, user.email) == ("ada", "clinician", "ada@example.org")
    assert not user.has_usable_password()
    assert client.get("/manage/users/").status_code == 403

    sign_in(client, groups=["ward", "cn=it,ou=groups"], preferred_username="renamed")
    assert client.get("/manage/users/").status_code == 200
    assert not services.needs_first_admin()
    assert sign_in(next_url="//example.org/").url == "/"
    assert User.objects.get().role == "clinician"


def test_a_nested_groups_claim_is_read(configure_provider):
    configure_provider(GROUPS_CLAIM="realm_access.roles")
    sign_in(realm_access={"roles": ["cn=it,ou=groups"]})
    assert User.objects.get().role == "admin"


def test_a_user_in_no_group_or_deactivated_is_refused():
    assert "no group" in sign_in(groups=["cn=it", "Ward"]).text
    assert not User.objects.exists()
    sign_in()
    assert "no group" in sign_in(groups=[]).text
    User.objects.update(is_active=False)
    assert "deactivated" in sign_in().text


def test_a_name_or_an_email_address_never_links_an_account(admin, client_for):
    User.objects.update(email="admin@example.org")
    assert "already exists" in sign_in(preferred_username="Admin").text
    # Nor does being signed in, without the password.
    sign_in(client_for(admin), email="admin@example.org")
    assert User.objects.get(pk=admin.pk).oidc_identity is None


def test_linking_keeps_the_account_and_ends_its_password(clinician, admin, client_for, password):
    client, other_client = client_for(clinician), client_for(clinician)
    assert "not your password" in client.post("/accounts/oidc/link/", {"password": "wrong"}).text
    client.post("/accounts/oidc/link/", {"password": password})
    assert sign_in(client).status_code == 302
    assert client.get("/accounts/").context["user"] == clinician
    assert other_client.get("/accounts/").status_code == 302
    assert not User.objects.get(pk=clinician.pk).has_usable_password()

    admin_client = client_for(admin)
    assert admin_client.post(f"/manage/users/{clinician.pk}/password-link/").status_code == 404
    admin_client.post("/accounts/oidc/link/", {"password": password})
    assert "another account" in sign_in(admin_client).text


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(client):
    url = request_authorization(client)
    assert Client().get(url).status_code == 403
    assert client.get(url).status_code == 302
    assert client.get(url).status_code == 403


def test_a_token_with_another_nonce_is_refused():
    assert "InvalidIDTokenError" in sign_in(parameters={"nonce": "another"}).text
    assert not User.objects.exists()


def test_a_wrong_client_secret_or_code_challenge_is_refused(configure_provider):
    assert sign_in(parameters={"code_challenge": "x" * 43}).status_code == 403
    configure_provider(CLIENT_SECRET="wrong")
    assert sign_in().status_code == 403


def test_passwords_work_while_the_provider_fails(configure_provider, issuer, admin, password):
    configure_provider(ISSUER=f"{issuer}/missing")
    assert "did not complete" in Client().get("/accounts/oidc/").text
    form = {"username": "admin", "password": password}
    assert Client().post("/accounts/sign-in/", form).url == "/"


@pytest.mark.parametrize(
    ("name", "value"), [("ISSUER", "http://id.example.org"), ("CLIENT_ID", ""), ("SCOPES", "email")]
)
def test_a_bad_setting_is_refused_by_name(configure_provider, name, value):
    with pytest.raises(PatchlensError, match=f"PATCHLENS_OIDC_{name} must"):
        configure_provider(**{name: value})


def get_access_statuses(client, secret):
    headers = {"Authorization": f"Bearer {secret}"}
    responses = client.get("/accounts/"), Client().get("/api/v1/models", headers=headers)
    return tuple(response.status_code for response in responses)


def issue_token(client):
    response = client.post("/manage/my-tokens/", {"name": "notebook", "per_minute": 60})
    return re.search(r"pl_[\w-]{20,}", response.text).group()


def test_removal_from_every_group_ends_sessions_and_suspends_tokens(client):
    sign_in(client, groups=["cn=it,ou=groups"])
    secret = issue_token(client)
    assert get_access_statuses(client, secret) == (200, 200)
    sign_in(groups=["alumni"])
    assert get_access_statuses(client, secret) == (302, 401)
    sign_in()
    assert get_access_statuses(client, secret) == (302, 200)


@pytest.mark.parametrize(
    ("hours", "expected"), [(11, (200, 200)), (13, (302, 200)), (31 * 24, (302, 401))]
)
def test_access_expires_unless_the_provider_confirms_it_again(client, hours, expected):
    sign_in(client, groups=["cn=it,ou=groups"])
    secret = issue_token(client)
    User.objects.update(last_login=timezone.now() - timedelta(hours=hours))
    assert get_access_statuses(client, secret) == expected
    User.objects.update(oidc_identity=None)
    assert get_access_statuses(client, secret)[1] == 200
