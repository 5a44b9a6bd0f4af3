"""Create notifications. Their text leaves the site by email, so it must contain no user input."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from webapp.accounts.models import Role, User
from webapp.notifications.models import Alert, Notification

RETENTION = timedelta(days=90)


def notify_user(user: User, text: str, path: str = "") -> None:
    """Store a notification. A periodic task sends its email, so an SMTP outage delays no job."""
    is_email_pending = bool(settings.SMTP and user.email and user.is_active)
    Notification.objects.create(user=user, text=text, path=path, is_email_pending=is_email_pending)


@transaction.atomic
def notify_admins(key: str, text: str, path: str = "") -> None:
    """Notify each active admin, once until ``resolve_alert(key)`` is called."""
    admins = User.objects.filter(role=Role.ADMIN, is_active=True)
    if admins and Alert.objects.get_or_create(key=key)[1]:
        for admin in admins:
            notify_user(admin, text, path)


def resolve_alert(key: str) -> None:
    Alert.objects.filter(key=key).delete()


def delete_expired_notifications() -> None:
    Notification.objects.filter(created_at__lt=timezone.now() - RETENTION).delete()
