"""Record sign-ins, sign-outs and failed sign-ins in the audit log."""

from typing import Any

from django.contrib.auth import user_logged_in, user_logged_out, user_login_failed
from django.dispatch import receiver

from webapp.accounts.models import User
from webapp.audit.services import record_event


@receiver(user_logged_in)
def record_sign_in(user: User, **_: Any) -> None:
    record_event(user, "user.signed_in")


@receiver(user_logged_out)
def record_sign_out(user: User | None, **_: Any) -> None:
    if user:
        record_event(user, "user.signed_out")


@receiver(user_login_failed)
def record_failed_sign_in(credentials: dict[str, str], **_: Any) -> None:
    # An unknown username is not logged: it is often a password typed into the wrong field.
    user = User.objects.filter(username=credentials.get("username")).first()
    record_event(user, "user.sign_in_failed")
