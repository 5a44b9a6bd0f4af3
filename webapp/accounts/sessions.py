"""Start and end sessions. Between its password and its second factor, a session is anonymous."""

import time

from django.contrib.auth import SESSION_KEY, login
from django.contrib.sessions.models import Session
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.utils import timezone

from webapp.accounts.models import Policy, User

PENDING_TIMEOUT_SECONDS = 600
_PENDING_KEY = "pending_sign_in"


def begin_sign_in(request: HttpRequest, user: User, next_url: str = "/") -> HttpResponse:
    """Sign in ``user``, whose password is verified, or redirect to the second factor."""
    if not (user.has_totp or Policy.load().requires_totp):
        login_user(request, user)
        return HttpResponseRedirect(next_url)
    request.session.flush()
    request.session[_PENDING_KEY] = {
        "user_id": user.pk,
        "auth_hash": user.get_session_auth_hash(),
        "expires_at": time.time() + PENDING_TIMEOUT_SECONDS,
        "next_url": next_url,
    }
    return redirect("accounts:second_factor")


def get_pending_user(request: HttpRequest) -> User | None:
    """Return the user of ``begin_sign_in``, unless that expired or the password has changed."""
    pending = request.session.get(_PENDING_KEY)
    if not pending or time.time() > pending["expires_at"]:
        return None
    user = User.objects.filter(pk=pending["user_id"], is_active=True).first()
    return user if user and user.get_session_auth_hash() == pending["auth_hash"] else None


def complete_sign_in(request: HttpRequest, user: User) -> str:
    """Sign in the pending ``user``, and return the URL to continue at."""
    next_url = request.session.pop(_PENDING_KEY)["next_url"]
    login_user(request, user)
    return next_url


def login_user(request: HttpRequest, user: User) -> None:
    login(request, user, backend="django.contrib.auth.backends.ModelBackend")


def delete_sessions(*users: User, except_key: str | None = None) -> None:
    """Delete the sessions of ``users``, other than the one whose key is ``except_key``."""
    user_ids = {str(user.pk) for user in users}
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.pk != except_key and session.get_decoded().get(SESSION_KEY) in user_ids:
            session.delete()
