"""Deliver a team's change feeds to its webhooks, signed as Standard Webhooks specifies."""

import base64
import hmac
import logging
import secrets
import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic_core import to_json

from webapp.accounts.models import Team, User
from webapp.api.models import RefusedMessage, Webhook
from webapp.api.predictions import Prediction, Specimen, prefetch_prediction_fields
from webapp.audit.services import record_event
from webapp.notifications.services import notify_admins, resolve_alert
from webapp.predictions.models import Case, CaseDeletion
from webapp.predictions.services import changes
from webapp.predictions.services.specimens import SpecimenSummary

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
#: Renewed before each request, and longer than one can take.
LEASE = timedelta(minutes=2)
#: The delay doubles with each consecutive failure.
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 5, 3600
ALERT_FAILURE_COUNT = 6
_PAGE_SIZE = 100
_SECRET_PREFIX = "whsec_"
#: These statuses can depend on a message's content. Any other failure concerns the receiver.
_MESSAGE_ERROR_STATUSES = (400, 409, 413, 422, 500)


class _Message(NamedTuple):
    event_type: str
    #: The change number in its feed.
    number: int
    body: bytes


class DeliveryError(Exception):
    """The receiver is unavailable. The text holds neither the URL nor the payload."""


class _MessageRefusedError(Exception):
    """The receiver refused one message, and may accept others."""


class _LeaseLostError(Exception):
    """The webhook was deleted, or another process has claimed it."""


def create_webhook(team: Team, url: str, admin: User) -> Webhook:
    """Create a webhook that receives the changes of ``team`` from now on."""
    cursor = changes.number_changes()
    secret = _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    webhook = team.webhooks.create(
        url=url, secret=secret, case_cursor=cursor, specimen_cursor=cursor
    )
    record_event(admin, "webhook.created", webhook, team=team)
    return webhook


def delete_webhook(webhook: Webhook, admin: User) -> None:
    record_event(admin, "webhook.deleted", webhook, team=webhook.team)
    resolve_alert(f"webhook-{webhook.pk}")
    webhook.delete()


def start_deliveries() -> None:
    """Serve each due webhook in a thread, so that a slow receiver delays no periodic task."""
    for webhook in Webhook.objects.filter(next_attempt_at__lte=timezone.now()):
        threading.Thread(target=_deliver_in_thread, args=[webhook], daemon=True).start()


def _deliver_in_thread(webhook: Webhook) -> None:
    try:
        deliver_changes(webhook)
    except Exception:
        logger.exception("%s failed", webhook)
    finally:
        connection.close()


def deliver_changes(webhook: Webhook) -> None:
    """Send the undelivered changes in order, and then the refused ones whose retry is due."""
    has_changes = min(webhook.case_cursor, webhook.specimen_cursor) < changes.number_changes()
    if has_changes or _filter_due_refusals(webhook).exists():
        with suppress(_LeaseLostError):
            _deliver_under_lease(webhook)


def retry_webhook(webhook: Webhook) -> None:
    """Make each of its failed deliveries due now."""
    now = timezone.now()
    Webhook.objects.filter(pk=webhook.pk, failure_count__gt=0).update(next_attempt_at=now)
    webhook.refused_messages.update(next_attempt_at=now)


def _deliver_under_lease(webhook: Webhook) -> None:
    try:
        _update_row(webhook)
        _deliver_new_changes(webhook)
        _retry_refusals(webhook)
    except DeliveryError as error:
        failure_count = webhook.failure_count + 1
        delay = _compute_retry_delay(failure_count)
        _update_row(webhook, delay, failure_count=failure_count, error=str(error))
    else:
        _update_row(webhook, timedelta(), failure_count=0, error="")
    alert_key = f"webhook-{webhook.pk}"
    persistent_refusals = webhook.refused_messages.filter(failure_count__gte=ALERT_FAILURE_COUNT)
    if webhook.failure_count >= ALERT_FAILURE_COUNT or persistent_refusals.exists():
        text = f"{webhook} cannot deliver results. They are kept, and it will try again."
        notify_admins(alert_key, text, webhook.team.get_absolute_url())
    else:
        resolve_alert(alert_key)


def _deliver_new_changes(webhook: Webhook) -> None:
    has_more = True
    while has_more:
        has_more = False
        for feed in ("case", "specimen"):
            cursor_name = f"{feed}_cursor"
            page = _read_messages(webhook, feed, getattr(webhook, cursor_name), _PAGE_SIZE)
            for message in page.items:
                refusal = RefusedMessage(webhook=webhook, feed=feed, change_number=message.number)
                _deliver_message(webhook, message, refusal, **{cursor_name: message.number})
            _update_row(webhook, LEASE, **{cursor_name: page.cursor})
            has_more |= page.has_more


def _filter_due_refusals(webhook: Webhook) -> QuerySet[RefusedMessage]:
    return webhook.refused_messages.filter(next_attempt_at__lte=timezone.now())


def _retry_refusals(webhook: Webhook) -> None:
    for refusal in _filter_due_refusals(webhook).order_by("next_attempt_at")[:_PAGE_SIZE]:
        messages = _read_messages(webhook, refusal.feed, refusal.change_number - 1, 1).items
        if messages and messages[0].number == refusal.change_number:
            _deliver_message(webhook, messages[0], refusal)
        else:
            # Its subject has changed again or expired. A later message holds the current state.
            refusal.delete()


def _deliver_message(
    webhook: Webhook, message: _Message, refusal: RefusedMessage, **cursors: Any
) -> None:
    """Post ``message`` and store ``cursors``. Save ``refusal`` if refused, and else delete it."""
    try:
        _post_message(webhook, message)
    except _MessageRefusedError as error:
        refusal.failure_count, refusal.error = refusal.failure_count + 1, str(error)
        refusal.next_attempt_at = timezone.now() + _compute_retry_delay(refusal.failure_count)
        with transaction.atomic():
            _update_row(webhook, **cursors)
            refusal.save()
    else:
        _update_row(webhook, delivered_at=timezone.now(), failure_count=0, error="", **cursors)
        if refusal.pk:
            refusal.delete()


def _compute_retry_delay(failure_count: int) -> timedelta:
    return timedelta(seconds=min(MIN_RETRY_SECONDS * 2 ** (failure_count - 1), MAX_RETRY_SECONDS))


def _update_row(webhook: Webhook, delay: timedelta = LEASE, **values: Any) -> None:
    """Store ``values`` and postpone the next attempt, unless the row has changed meanwhile."""
    values["next_attempt_at"] = timezone.now() + delay
    row = Webhook.objects.filter(pk=webhook.pk, next_attempt_at=webhook.next_attempt_at)
    if not row.update(**values):
        raise _LeaseLostError
    for name, value in values.items():
        setattr(webhook, name, value)


def _read_messages(
    webhook: Webhook, feed: str, cursor: int, limit: int
) -> changes.ChangePage[_Message]:
    cases = Case.objects.filter(team=webhook.team_id)
    page: changes.ChangePage[Any]
    if feed == "case":
        deletions = CaseDeletion.objects.filter(team=webhook.team_id)
        page = changes.read_case_changes(
            prefetch_prediction_fields(cases), deletions, cursor, limit
        )
    else:
        page = changes.read_specimen_changes(cases, cursor, limit)
    return changes.ChangePage(list(map(_build_message, page.items)), page.cursor, page.has_more)


def _build_message(item: Case | CaseDeletion | SpecimenSummary) -> _Message:
    data: Any
    if isinstance(item, Case):
        event_type, data = "case.changed", Prediction.from_orm(item)
    elif isinstance(item, CaseDeletion):
        event_type, data = "case.deleted", {"id": item.case_id}
    else:
        event_type, data = "specimen.changed", Specimen.from_orm(item)
    body = to_json({"type": event_type, "timestamp": item.changed_at, "data": data}, by_alias=False)
    return _Message(event_type, item.change_number or 0, body)


def _post_message(webhook: Webhook, message: _Message) -> None:
    import requests

    message_id = f"{message.event_type}-{message.number}".replace(".", "-")
    body, timestamp = message.body, str(int(time.time()))
    key = base64.b64decode(webhook.secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        # A redirect would send results to an address that no admin has set. The body is not read.
        with requests.post(
            webhook.url,
            body,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            if response.status_code in _MESSAGE_ERROR_STATUSES:
                raise _MessageRefusedError(f"HTTP status {response.status_code}")
            if not 200 <= response.status_code < 300:
                raise DeliveryError(f"HTTP status {response.status_code}")
    except requests.RequestException as error:
        raise DeliveryError(type(error).__name__) from None
