"""Signed one-time links for creating the first admin and for choosing a password."""

from typing import Any
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core import signing
from django.db.models import F
from django.urls import reverse

from webapp.accounts.models import Role, User
from webapp.parsing import parse_whole_number

_SETUP_SALT = "accounts.setup"
_SETUP_MAX_AGE_SECONDS = 24 * 3600


class _PasswordLinkGenerator(PasswordResetTokenGenerator):
    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        return f"{super()._make_hash_value(user, timestamp)}:{user.password_link_serial}"


_password_link_generator = _PasswordLinkGenerator()


def needs_first_admin() -> bool:
    """Return whether no active admin can sign in. A token-only admin does not count."""
    admins = User.objects.filter(role=Role.ADMIN, is_active=True)
    return not any(
        admin.has_usable_password() or (settings.OIDC and admin.oidc_identity) for admin in admins
    )


def _count_admins() -> int:
    return User.objects.filter(role=Role.ADMIN).count()


def create_setup_path() -> str:
    """Return the URL path that creates the first admin. It is valid once, for 24 hours."""
    token = signing.dumps(_count_admins(), salt=_SETUP_SALT)
    return f"{reverse('accounts:setup')}?{urlencode({'token': token})}"


def is_valid_setup_token(token: str) -> bool:
    """Return whether ``token`` is unexpired, and no admin was created since it was issued."""
    try:
        admin_count = signing.loads(token, salt=_SETUP_SALT, max_age=_SETUP_MAX_AGE_SECONDS)
    except signing.BadSignature:
        return False
    return admin_count == _count_admins() and needs_first_admin()


def revoke_password_links(user: User) -> None:
    User.objects.filter(pk=user.pk).update(password_link_serial=F("password_link_serial") + 1)
    user.refresh_from_db(fields=["password_link_serial"])


def create_password_path(user: User) -> str:
    """Return a URL path where ``user`` sets a password, and revoke the user's earlier links.

    It is valid once, for three days.
    """
    revoke_password_links(user)
    query = urlencode({"user": user.pk, "token": _password_link_generator.make_token(user)})
    return f"{reverse('accounts:choose_password')}?{query}"


def authenticate_password_link(user_id: str, token: str) -> User | None:
    """Return the active user whom a link's query parameters identify, or None if it is invalid."""
    if (pk := parse_whole_number(user_id)) is None:
        return None
    user = User.objects.filter(pk=pk, is_active=True, oidc_identity=None).first()
    return user if _password_link_generator.check_token(user, token) else None
