from datetime import timedelta

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from tests.web.clinic import build_upload, list_files
from webapp.accounts.models import User
from webapp.administration.disk import measure_disk_usage
from webapp.api.models import Token
from webapp.api.services import find_token, issue_token
from webapp.audit.models import Event
from webapp.predictions.models import Case
from webapp.predictions.services import cases, retention


def get_url(name, *args):
    return reverse(f"administration:{name}", args=args)


@pytest.fixture
def client(client_for, admin):
    return client_for(admin)


@pytest.mark.parametrize("page", ["home", "disk", "users", "tokens", "audit", "retention"])
def test_each_page_is_for_admins_only(page, client, researcher, client_for):
    assert client.get(get_url(page)).status_code == 200
    assert client_for(researcher).get(get_url(page)).status_code == 403


def test_a_new_user_chooses_a_password_by_a_link(client, password):
    link = client.post(get_url("users"), {"username": "ada", "role": "researcher"}).context["link"]
    assert not User.objects.get(username="ada").has_usable_password()
    Client().post(link, {"new_password1": password, "new_password2": password})
    assert User.objects.get(username="ada", role="researcher").check_password(password)
    assert (
        "already exists" in client.post(get_url("users"), {"username": "ada", "role": "admin"}).text
    )


def test_roles_change_and_deactivation_ends_a_session(client, clinician, client_for):
    clinician_client = client_for(clinician)
    client.post(get_url("change_user", clinician.pk), {"role": "researcher"})
    assert clinician_client.get(reverse("datasets:list")).status_code == 200
    client.post(get_url("change_user", clinician.pk), {"active": "no"})
    assert clinician_client.get(reverse("datasets:list")).status_code == 302


@pytest.mark.parametrize("change", [{"role": "clinician"}, {"active": "no"}])
def test_an_admin_cannot_lock_themselves_out(change, client, admin):
    client.post(get_url("change_user", admin.pk), change)
    assert User.objects.filter(role="admin", is_active=True).exists()


def test_a_token_is_shown_once_and_stored_hashed(client, clinician):
    form = {"name": "Microscope", "user": clinician.pk, "per_minute": 30, "device": "on"}
    secret = client.post(get_url("tokens"), form).context["secret"]
    token = find_token(secret)
    assert (token.user, token.device, token.per_minute) == (clinician, True, 30)
    assert secret not in client.get(get_url("tokens")).text
    assert secret not in repr([*Token.objects.values(), *Event.objects.values()])
    client.post(get_url("revoke_token", token.pk))
    assert find_token(secret) is None


def test_users_make_and_revoke_their_own_tokens_only(clinician, admin, client_for):
    client, admins = client_for(clinician), find_token(issue_token(admin, "Backup script"))
    page = client.post(get_url("own_tokens"), {"name": "Mine", "user": admin.pk})
    assert find_token(page.context["secret"]).user == clinician
    assert "Backup script" not in page.text
    assert client.post(get_url("revoke_token", admins.pk)).status_code == 404


def test_the_audit_log_lists_the_events_of_a_case(case, client, clinician, client_for):
    clinician_client = client_for(clinician)
    clinician_client.get(case.get_absolute_url())
    clinician_client.post(reverse("predictions:delete", args=[case.pk]))
    events = client.get(get_url("audit"), {"q": f"case {case.pk}"}).context["page"]
    assert [event.action for event in events] == ["case.deleted", "case.viewed", "case.submitted"]
    (approval,) = client.get(get_url("audit"), {"action": "model.approved"}).context["page"]
    assert approval.username == "admin"
    assert "(cells v1)" in approval.subject


def test_status_shows_waiting_work_and_missing_workers(client, approved, clinician, cell):
    cases.submit_case(clinician, approved, build_upload(cell))
    page = client.get(get_url("home"))
    assert {queue.name: queue.queued for queue in page.context["queues"]}["predict"] == 1
    assert "No worker" in page.text


def test_disk_use_is_summed_by_category(tmp_path):
    for name, size in [("cases/0/1", 5), ("cases/1/2", 6), ("a.sqlite3-wal", 3), ("secret", 2)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    assert measure_disk_usage(tmp_path)[:3] == [("Cases", 11), ("Database", 3), ("Other", 2)]


def test_old_cases_expire_once_an_admin_has_confirmed_the_period(
    case, cell, client, on_commit, data_dir
):
    recent = cases.submit_case(case.owner, case.version, build_upload(cell))
    Case.objects.filter(pk=case.pk).update(created_at=timezone.now() - timedelta(days=31))
    assert "1 case is older" in client.post(get_url("retention"), {"days": 30}).text
    retention.expire_cases()
    assert Case.objects.count() == 2

    client.post(get_url("retention"), {"days": 30, "confirmed": "30"})
    with on_commit():
        retention.expire_cases()
    assert list(Case.objects.all()) == [recent]
    assert list_files(data_dir / "cases") == [recent.pixels_path]
    client.post(get_url("retention"), {"days": ""})
    assert retention.get_retention_days() is None


def test_reactivation_restores_no_session(client, clinician, researcher, client_for):
    clinician_client, researcher_client = client_for(clinician), client_for(researcher)
    for active in ("no", "yes"):
        client.post(get_url("change_user", clinician.pk), {"active": active})
    home = reverse("predictions:home")
    assert [
        user_client.get(home).status_code for user_client in (clinician_client, researcher_client)
    ] == [302, 200]
