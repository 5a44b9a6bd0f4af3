"""The second factor: enrolment, replay, lockout and recovery."""

import base64
import hmac
import io
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from webapp.accounts import services, totp
from webapp.accounts.models import RecoveryCode, User

SIGN_IN, CODE, SETTINGS = "/accounts/sign-in/", "/accounts/sign-in/code/", "/accounts/two-step/"
#: The key of RFC 6238's test vectors.
SECRET = base64.b32encode(b"12345678901234567890").decode()
NEW_PASSWORD = "otter-violin-harbour"


@pytest.fixture(autouse=True)
def advance_clock(monkeypatch):
    times = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: times[-1])
    return lambda **duration: times.append(times[-1] + timedelta(**duration))


@pytest.fixture
def recovery_codes(clinician):
    return totp.enable_totp(clinician, SECRET, 0)


def compute_code(secret=SECRET, step_offset=0):
    """RFC 6238, independently of the library."""
    step = int(timezone.now().timestamp()) // 30 + step_offset
    digest = hmac.digest(base64.b32decode(secret.replace(" ", "")), step.to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def is_signed_in(client):
    return client.get("/accounts/").status_code == 200


def sign_in(password, code=None, name="clinician"):
    client = Client()
    client.post(SIGN_IN, {"username": name, "password": password, "next": "/models/"})
    if code:
        client.post(CODE, {"code": code})
    return client


def test_the_test_vector_of_the_rfc_is_accepted(monkeypatch):
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromtimestamp(1111111109, UTC))
    assert totp.find_time_step(SECRET, "081 804") == 0x23523EC


def test_enrolment_needs_the_password_and_a_code(client_for, clinician, password):
    client, other_client = client_for(clinician), client_for(clinician)
    code = compute_code(client.get(SETTINGS).context["secret"])
    client.post(SETTINGS, {"password": "wrong", "code": code})
    client.post(SETTINGS, {"password": password, "code": "é"})
    assert not User.objects.get().has_totp
    codes = client.post(SETTINGS, {"password": password, "code": code}).context["codes"]
    assert len(set(codes)) == 10
    assert codes[0].replace("-", "") not in str(list(RecoveryCode.objects.values()))
    assert (is_signed_in(client), is_signed_in(other_client)) == (True, False)
    assert not is_signed_in(sign_in(password, code))


def test_a_code_works_once_and_only_near_its_time(recovery_codes, password):
    client = sign_in(password)
    assert not is_signed_in(client)
    for step_offset in (-2, 2):
        assert client.post(CODE, {"code": compute_code(step_offset=step_offset)}).status_code == 200
    assert client.post(CODE, {"code": compute_code()}).url == "/models/"
    assert is_signed_in(client)
    assert not is_signed_in(sign_in(password, compute_code()))
    assert not is_signed_in(sign_in(password, compute_code(step_offset=-1)))
    assert not is_signed_in(sign_in("wrong", compute_code(step_offset=1)))
    assert is_signed_in(sign_in(password, compute_code(step_offset=1)))


def test_a_recovery_code_works_once_and_until_it_is_replaced(recovery_codes, password):
    client = sign_in(password, recovery_codes[0].upper())
    assert is_signed_in(client)
    assert not is_signed_in(sign_in(password, recovery_codes[0]))
    page = client.post(SETTINGS, {"action": "replace_codes", "code": compute_code()})
    assert not is_signed_in(sign_in(password, recovery_codes[1]))
    assert is_signed_in(sign_in(password, page.context["codes"][0]))


def test_five_wrong_codes_lock_the_account_across_sessions(recovery_codes, password, advance_clock):
    for _ in range(5):
        sign_in(password, "wrong")
    assert "Too many" in sign_in(password).post(CODE, {"code": compute_code()}).text
    advance_clock(minutes=16)
    assert is_signed_in(sign_in(password, compute_code()))


def test_a_password_link_does_not_replace_the_code(recovery_codes, clinician, password, client):
    pending_client = sign_in(password)
    form = {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}
    assert client.post(services.create_password_path(clinician), form).url == CODE
    assert not is_signed_in(client)
    pending_client.post(CODE, {"code": compute_code()})
    assert not is_signed_in(pending_client)


def test_an_admin_can_require_it_and_reset_it(client_for, admin, clinician, password):
    admin_client, earlier_client = client_for(admin), client_for(clinician)
    assert admin_client.post("/manage/policy/", {"requires_totp": "on"}).url == SETTINGS
    client = sign_in(password)
    assert not is_signed_in(earlier_client)
    assert not is_signed_in(client)
    secret = client.get(CODE).context["secret"]
    client.post(CODE, {"code": compute_code(secret)})
    assert is_signed_in(client)
    client.post(SETTINGS, {"action": "disable", "code": compute_code(secret, 1)})
    assert User.objects.get(pk=clinician.pk).has_totp
    admin_client.post(f"/manage/users/{clinician.pk}/reset-two-step/")
    assert not is_signed_in(client)
    assert sign_in(password).get(CODE).context["secret"] != secret


def test_turning_it_off_needs_a_code(recovery_codes, client_for, clinician, password):
    client = client_for(clinician)
    client.post(SETTINGS, {"action": "disable", "code": "wrong"})
    assert not is_signed_in(sign_in(password))
    client.post(SETTINGS, {"action": "disable", "code": compute_code()})
    assert is_signed_in(sign_in(password))


def test_recover_removes_every_obstacle(recovery_codes, monkeypatch):
    for _ in range(5):
        sign_in("wrong")
    User.objects.update(is_active=False, oidc_identity="identity")
    monkeypatch.setattr("sys.stdin", io.StringIO(NEW_PASSWORD))
    call_command("recover", "clinician", "--password-stdin", stdout=io.StringIO())
    assert sign_in(NEW_PASSWORD).get("/manage/users/").status_code == 200
