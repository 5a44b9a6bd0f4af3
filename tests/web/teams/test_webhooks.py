import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.urls import reverse
from django.utils import timezone

from webapp.api import webhooks
from webapp.api.models import RefusedMessage, Webhook
from webapp.notifications.models import Notification
from webapp.predictions.services import deletion

standardwebhooks = pytest.importorskip("standardwebhooks")


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.messages.append((body, dict(self.headers)))
        self.send_response(422 if b"malformed" in body else self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver(lab, admin, add_case, client_for, monkeypatch):
    """A loopback server, registered as the team's webhook after the team's first case."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    add_case(reference="earlier")
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.messages, server.status = [], 204
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = reverse("administration:add_webhook", args=[lab.team.pk])
        response = client_for(admin).post(url, {"url": f"http://127.0.0.1:{server.server_port}/"})
        server.verifier = standardwebhooks.Webhook(response.context["secret"])
        yield server
        server.shutdown()


def deliver_changes():
    webhooks.deliver_changes(Webhook.objects.get())


def test_each_change_of_the_team_arrives_once_with_a_valid_signature(receiver, lab, add_case):
    case = add_case(reference="Müller")
    add_case(team=None)
    deliver_changes()
    deletion.delete_case(case, lab.doctor)
    deliver_changes()
    deliver_changes()
    events = [receiver.verifier.verify(*message) for message in receiver.messages]
    assert [(event["type"], event["data"]["id"]) for event in events] == [
        (name, case.pk) for name in ("case.changed", "specimen.changed", "case.deleted")
    ]
    assert (events[0]["data"]["reference"], events[0]["data"]["final_label"]) == ("Müller", "a")


@pytest.mark.parametrize("status", [503, 307])
def test_a_failed_message_is_retried_with_backoff_and_the_same_id(receiver, add_case, status):
    add_case(reference="")
    receiver.status, delays = status, []
    for _ in range(webhooks.ALERT_FAILURE_COUNT):
        start_time = timezone.now()
        deliver_changes()
        delays.append((Webhook.objects.get().next_attempt_at - start_time).total_seconds())
    assert all(delay >= 5 * 2**index for index, delay in enumerate(delays))
    assert Notification.objects.count() == 1
    receiver.status = 200
    deliver_changes()
    deliver_changes()
    assert len(receiver.messages) == webhooks.ALERT_FAILURE_COUNT + 1
    assert len({headers["webhook-id"] for _, headers in receiver.messages}) == 1
    assert Webhook.objects.get().failure_count == 0


def read_references(receiver):
    events = [receiver.verifier.verify(*message) for message in receiver.messages]
    receiver.messages.clear()
    return [event["data"].get("reference") for event in events]


def test_a_refused_message_blocks_no_other_and_is_dropped_once_superseded(
    receiver, lab, add_case, admin, client_for
):
    refused_case, _ = add_case(reference="malformed"), add_case(reference="S-2")
    deliver_changes()
    deliver_changes()
    assert read_references(receiver) == ["malformed", "S-2"] * 2
    page = client_for(admin)
    assert "refused 2 messages (HTTP status 422)" in page.get(lab.team.get_absolute_url()).text
    for _ in range(webhooks.ALERT_FAILURE_COUNT):
        webhooks.retry_webhook(Webhook.objects.get())
        deliver_changes()
        assert read_references(receiver) == ["malformed"] * 2
    assert Notification.objects.count() == 1
    deletion.delete_case(refused_case, lab.doctor)
    page.post(reverse("administration:retry_webhook", args=[Webhook.objects.get().pk]))
    deliver_changes()
    assert (read_references(receiver), RefusedMessage.objects.count()) == ([None], 0)


def test_a_refused_message_is_delivered_later_with_the_same_id(receiver, add_case):
    add_case()
    for receiver.status in (500, 200, 200):
        webhooks.retry_webhook(Webhook.objects.get())
        deliver_changes()
    message_ids = [headers["webhook-id"] for _, headers in receiver.messages]
    assert (len(message_ids), set(message_ids[:2])) == (4, set(message_ids[2:]))


def test_only_one_of_two_processes_delivers(receiver, add_case):
    add_case(reference="")
    for webhook in [Webhook.objects.get(), Webhook.objects.get()]:
        webhooks.deliver_changes(webhook)
    assert len(receiver.messages) == 1


@pytest.mark.parametrize("address", ["lis.example", "ftp://127.0.0.1/", "http://"])
def test_an_address_must_be_http(lab, admin, client_for, address):
    url = reverse("administration:add_webhook", args=[lab.team.pk])
    assert "starts with https://" in client_for(admin).post(url, {"url": address}).text
    assert not Webhook.objects.exists()
