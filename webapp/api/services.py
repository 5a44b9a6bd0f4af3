"""Issuing, checking and revoking API tokens."""

import hashlib
import secrets
from datetime import timedelta

from django.utils import timezone

from webapp.accounts.models import Team, User
from webapp.api.models import DEFAULT_REQUESTS_PER_MINUTE, Token
from webapp.audit.services import record_event


def issue_token(
    user: User,
    name: str,
    *,
    device: bool = False,
    per_minute: int = DEFAULT_REQUESTS_PER_MINUTE,
    issuer: User | None = None,
    team: Team | None = None,
    valid_days: int | None = None,
) -> str:
    """Create a token for ``user`` and return its secret, which cannot be read again."""
    secret = f"pl_{secrets.token_urlsafe(32)}"
    token = Token.objects.create(
        user=user,
        issuer=issuer,
        name=name,
        digest=_hash_secret(secret),
        device=device or user.is_device,
        team=team,
        expires_at=timezone.now() + timedelta(days=valid_days) if valid_days else None,
        per_minute=per_minute,
    )
    record_event(issuer or user, "token.issued", token, owner=user, valid_days=valid_days)
    return secret


def revoke_token(token: Token, user: User) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        record_event(user, "token.revoked", token, owner=token.user)


def find_token(secret: str) -> Token | None:
    """Return the unrevoked, unexpired token with this ``secret``, if its user is active."""
    active_tokens = Token.objects.filter(revoked_at=None, user__is_active=True)
    try:
        # Faster than `first`, which compiles an ordering.
        token = active_tokens.select_related("user", "issuer").get(digest=_hash_secret(secret))
    except Token.DoesNotExist:
        return None
    if token.is_expired or token.is_suspended:
        return None
    now = timezone.now()
    # Updated at most once a minute, so that polling does not write on every request.
    if not token.last_used_at or now - token.last_used_at > timedelta(minutes=1):
        active_tokens.filter(pk=token.pk).update(last_used_at=now)
    return token


def _hash_secret(secret: str) -> str:
    # The secret is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
