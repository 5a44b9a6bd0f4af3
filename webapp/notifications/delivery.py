"""Send pending notifications by email."""

import logging
import smtplib
from datetime import timedelta

from django.conf import settings
from django.core import mail
from django.utils import timezone

from webapp.accounts.site_address import get_origin
from webapp.notifications.models import Notification

logger = logging.getLogger(__name__)

RETRY_PERIOD = timedelta(days=1)
MAX_EMAILS_PER_CALL = 50
SMTP_TIMEOUT_SECONDS = 10


def send_pending_emails() -> None:
    """Send the pending emails. The next call retries those that fail, for ``RETRY_PERIOD``."""
    if not (smtp := settings.SMTP):
        return
    pending = Notification.objects.filter(
        is_email_pending=True, created_at__gt=timezone.now() - RETRY_PERIOD, user__is_active=True
    )
    notifications = pending.select_related("user").order_by("pk")[:MAX_EMAILS_PER_CALL]
    if not notifications:
        return
    try:
        with mail.get_connection(
            "django.core.mail.backends.smtp.EmailBackend",
            timeout=SMTP_TIMEOUT_SECONDS,
            **smtp.connection_options,
        ) as connection:
            for notification in notifications:
                try:
                    connection.send_messages([_build_message(notification, smtp.sender)])
                except smtplib.SMTPRecipientsRefused as error:
                    logger.warning("The SMTP server refused user %d", notification.user_id)
                    if all(code < 500 for code, _ in error.recipients.values()):
                        continue  # a temporary refusal, such as greylisting
                Notification.objects.filter(pk=notification.pk).update(is_email_pending=False)
    except OSError as error:
        logger.warning("Email could not be sent (%s), and will be retried.", type(error).__name__)


def _build_message(notification: Notification, sender: str) -> mail.EmailMessage:
    first_sentence = notification.text.splitlines()[0].partition(". ")[0].removesuffix(".")
    return mail.EmailMessage(
        subject=f"Patchlens: {first_sentence}",
        body=f"{notification.text}\n\n{get_origin()}{notification.path}\n",
        from_email=sender,
        to=[notification.user.email],
        headers={"Auto-Submitted": "auto-generated"},
    )
