"""Expire the access of single sign-on accounts, since no provider reports that a user has left.

``User.last_login`` is the last time that the provider confirmed the user's groups. It is None
if the provider has since reported no permitted group.
"""

from datetime import timedelta

from django.utils import timezone

from webapp.accounts.models import User
from webapp.accounts.sessions import delete_sessions
from webapp.audit.services import record_event

MAX_SESSION_AGE = timedelta(hours=12)
MAX_TOKEN_AGE = timedelta(days=30)


def has_expired_sessions(user: User) -> bool:
    return _is_confirmation_expired(user, MAX_SESSION_AGE)


def has_suspended_tokens(user: User) -> bool:
    """Return whether the tokens of ``user`` are refused until the next sign-in."""
    return _is_confirmation_expired(user, MAX_TOKEN_AGE)


def suspend_access(user: User) -> None:
    """End the sessions of ``user``, and suspend the tokens until the next sign-in."""
    User.objects.filter(pk=user.pk).update(last_login=None)
    delete_sessions(user)
    record_event(None, "user.suspended", user, single_sign_on=True)


def _is_confirmation_expired(user: User, max_age: timedelta) -> bool:
    if not user.oidc_identity:
        return False
    return user.last_login is None or timezone.now() - user.last_login > max_age
