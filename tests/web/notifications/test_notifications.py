"""Notifications on the site, and by email to an SMTP server on loopback."""

import email
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from classifier_core.errors import PatchlensError
from tests.system.sites import find_free_port
from webapp import integrations
from webapp.notifications import delivery, services
from webapp.notifications.models import Notification


@pytest.fixture
def configure_smtp(settings, monkeypatch):
    def apply_settings(url):
        monkeypatch.setenv("PATCHLENS_SMTP_URL", url)
        monkeypatch.setenv("PATCHLENS_EMAIL_FROM", "Patchlens <lens@example.org>")
        settings.SMTP = integrations.read_smtp_settings()

    return apply_settings


@pytest.fixture
def smtp_server(configure_smtp):
    state = SimpleNamespace(messages=[], is_failing=False)

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            envelope.rcpt_tos.append(address)
            return "550 Unknown" if address.startswith("unknown") else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            if state.is_failing:
                return "451 Try later"
            state.messages.append(email.message_from_bytes(envelope.content))
            return "250 OK"

    controller = Controller(Handler(), "127.0.0.1", find_free_port(), ready_timeout=60)
    controller.start()
    state.address = f"127.0.0.1:{controller.port}"
    configure_smtp(f"smtp+plain://{state.address}")
    yield state
    controller.stop()


def test_a_notification_is_new_until_its_owner_sees_it(client_for, researcher, admin):
    services.notify_user(researcher, "Run #3 has finished.", "/runs/3/")
    client = client_for(researcher)
    assert "Run #3" not in client_for(admin).get("/notifications/").text
    assert "1 new" in client.get("/accounts/").text
    assert 'href="/runs/3/">Run #3 has finished.' in client.get("/notifications/").text
    assert "1 new" not in client.get("/accounts/").text


def test_an_alert_reaches_admins_once_until_it_is_resolved(admin, researcher):
    services.notify_admins("key", "First.")
    services.notify_admins("key", "Second.")
    services.resolve_alert("key")
    services.notify_admins("key", "Third.")
    rows = Notification.objects.values_list("user", "text")
    assert list(rows) == [(admin.pk, "Third."), (admin.pk, "First.")]


def test_an_email_survives_an_outage_and_is_sent_once(smtp_server, client_for, researcher, admin):
    for user, address in [(admin, "unknown@example.org"), (researcher, "ada@example.org")]:
        client_for(user).post("/accounts/email/", {"email": address})
        user.refresh_from_db()
        services.notify_user(user, "Run #3 has failed.", "/runs/3/")
    for smtp_server.is_failing in (True, False, False):
        delivery.send_pending_emails()
    (message,) = smtp_server.messages
    assert message["To"] == "ada@example.org"
    assert message["Subject"] == "Patchlens: Run #3 has failed"
    assert "http://127.0.0.1:8000/runs/3/" in message.get_payload()
    assert not Notification.objects.filter(is_email_pending=True).exists()


def test_nothing_is_sent_to_a_server_without_starttls(smtp_server, configure_smtp, researcher):
    configure_smtp(f"smtp://{smtp_server.address}")
    researcher.email = "ada@example.org"
    researcher.save()
    services.notify_user(researcher, "Run #3 has failed.")
    delivery.send_pending_emails()
    assert (smtp_server.messages, Notification.objects.get().is_email_pending) == ([], True)


@pytest.mark.parametrize(
    "url", ["smtp+plain://ada:hunter2@host", "smtp://a:hunter2@host:x", "host"]
)
def test_a_bad_url_is_refused_without_quoting_it(configure_smtp, url):
    with pytest.raises(PatchlensError, match="PATCHLENS_SMTP_URL") as raised:
        configure_smtp(url)
    assert "hunter2" not in str(raised.value)
