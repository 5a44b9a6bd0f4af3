import io
import time
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.accounts import services
from webapp.accounts.models import User
from webapp.audit.models import Event

SIGN_IN = "/accounts/sign-in/"
NEW_PASSWORD = "otter-violin-harbour"


def sign_in(client, name, password, address="192.0.2.1"):
    return client.post(SIGN_IN, {"username": name, "password": password}, REMOTE_ADDR=address)


def run_command(*arguments):
    output = io.StringIO()
    call_command(*arguments, stdout=output)
    return output.getvalue()


def test_the_setup_link_creates_one_admin_and_then_stops_working(client):
    link, form = (
        services.create_setup_path(),
        {"username": "ada", "password1": NEW_PASSWORD, "password2": NEW_PASSWORD},
    )
    assert client.post(link, form).url == "/"
    assert User.objects.get().role == "admin"
    assert client.get("/accounts/").status_code == 200
    User.objects.update(is_active=False)
    assert client.post(link, {**form, "username": "eve"}).status_code == 404


@pytest.mark.parametrize("query", ["", "?token=0", "?token=MA:1:guess"])
def test_setup_needs_the_printed_token(client, query):
    assert client.get(f"/accounts/setup/{query}").status_code == 404


def test_a_weak_password_is_refused(client):
    form = {"username": "ada", "password1": "password123", "password2": "password123"}
    assert "too common" in client.post(services.create_setup_path(), form).text
    assert not User.objects.exists()


def test_each_role_lands_on_its_own_home_page(client_for, researcher, clinician):
    assert client_for(researcher).get("/").url == "/datasets/"
    assert client_for(clinician).get("/").url == "/cases/"


def test_five_wrong_passwords_lock_one_name_at_one_address(client, researcher, clinician, password):
    statuses = [sign_in(client, "researcher", "wrong").status_code for _ in range(5)]
    assert statuses == [200, 200, 200, 200, 429]
    assert sign_in(client, "researcher", password).status_code == 429
    assert sign_in(client, "clinician", password).status_code == 302
    assert sign_in(client, "researcher", password, "192.0.2.2").status_code == 302


def test_sign_ins_are_audited_without_unknown_usernames(client, researcher, password):
    sign_in(client, "my-secret-password", "")
    sign_in(client, "my-secret-password", "x")
    sign_in(client, "researcher", password)
    assert list(map(str, Event.objects.all())) == [
        "researcher user.signed_in",
        "user.sign_in_failed",
    ]


def test_a_deactivated_user_is_signed_out(client_for, researcher):
    client = client_for(researcher)
    User.objects.update(is_active=False)
    assert client.get("/accounts/").url.startswith(SIGN_IN)


def test_activity_extends_a_session_but_polling_does_not(client_for, researcher, monkeypatch):
    client, soon = client_for(researcher), timezone.now() + timedelta(minutes=1)
    later = time.time() + 120
    client.get("/accounts/")
    Session.objects.update(expire_date=soon)
    monkeypatch.setattr("webapp.middleware.time", type("Clock", (), {"time": lambda: later}))

    client.get("/accounts/", headers={"HX-Request": "true"})
    assert Session.objects.get().expire_date == soon
    client.get("/accounts/")
    remaining_time = Session.objects.get().expire_date - timezone.now()
    assert timedelta(minutes=25) < remaining_time <= timedelta(minutes=30)

    Session.objects.update(expire_date=timezone.now())
    assert client.get("/accounts/").url.startswith(SIGN_IN)
    assert client.get("/accounts/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_changing_the_password_signs_out_other_browsers_only(client_for, researcher, password):
    client, other_client = client_for(researcher), client_for(researcher)
    client.post(
        "/accounts/",
        {"old_password": password, "new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD},
    )
    assert User.objects.get().check_password(NEW_PASSWORD)
    assert client.get("/accounts/").status_code == 200
    assert other_client.get("/accounts/").status_code == 302


def test_adduser_prints_a_link_that_works_once_and_a_token_last(client):
    output = run_command("adduser", "bo", "--role", "clinician", "--token")
    assert not User.objects.get().has_usable_password()
    bearer = {"Authorization": f"Bearer {output.splitlines()[-1]}"}
    assert client.get("/api/v1/models", headers=bearer).status_code == 200

    link = next(word for word in output.split() if word.startswith("http://127.0.0.1:8000/"))
    client.post(link, {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD})
    assert User.objects.get().check_password(NEW_PASSWORD)
    assert client.get(link).status_code == 404


def test_adduser_refuses_a_taken_name_and_a_weak_password(researcher, monkeypatch):
    with pytest.raises(PatchlensError, match="already exists"):
        run_command("adduser", "researcher", "--role", "admin")
    monkeypatch.setattr("sys.stdin", io.StringIO("short\n"))
    with pytest.raises(PatchlensError, match="too short"):
        run_command("adduser", "bo", "--role", "admin", "--password-stdin")
    assert [user.role for user in User.objects.all()] == ["researcher"]


def test_a_reset_from_the_terminal_clears_the_lockout(client, researcher, monkeypatch):
    for _ in range(5):
        sign_in(client, "researcher", "wrong")
    monkeypatch.setattr("sys.stdin", io.StringIO(NEW_PASSWORD))
    run_command("password", "researcher", "--password-stdin")
    assert sign_in(client, "researcher", NEW_PASSWORD).status_code == 302
