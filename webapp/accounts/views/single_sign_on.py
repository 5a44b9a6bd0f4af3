"""Start and complete single sign-on, and link a local account to it."""

import time

from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_GET, require_http_methods

from webapp.accounts import oidc, sessions
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.forms import PasswordConfirmationForm
from webapp.accounts.models import User
from webapp.audit.services import record_event

_NEXT_URL_KEY, _LINK_KEY = "oidc_next_url", "oidc_link_expires_at"


@require_GET
def start_sign_in(request: HttpRequest) -> HttpResponse:
    """A link, not a form: the ``form-action`` policy also blocks a redirect to another host."""
    _require_provider()
    next_url = request.GET.get("next", "")
    is_local = next_url.startswith("/") and url_has_allowed_host_and_scheme(next_url, None)
    request.session[_NEXT_URL_KEY] = next_url if is_local else "/"
    # A colleague's session at the provider must not be linked unnoticed.
    parameters = {"prompt": "login"} if _get_user_to_link(request) else {}
    try:
        return oidc.redirect_to_provider(request, **parameters)
    except oidc.SingleSignOnError as error:
        return _render_failure(request, error)


@require_GET
def complete_sign_in(request: HttpRequest) -> HttpResponse:
    _require_provider()
    local_user = _get_user_to_link(request)
    request.session.pop(_LINK_KEY, None)
    try:
        user = oidc.synchronize_user(oidc.fetch_claims(request), local_user)
    except oidc.SingleSignOnError as error:
        record_event(local_user, "user.sign_in_failed", single_sign_on=True)
        return _render_failure(request, error)
    next_url = request.session.get(_NEXT_URL_KEY, "/")
    request.session.flush()
    sessions.login_user(request, user)
    if local_user:
        messages.success(request, "Your account now uses single sign-on.")
    return redirect(next_url)


@require_role()
@require_http_methods(["GET", "POST"])
def link_account(request: SignedInRequest) -> HttpResponse:
    _require_provider()
    if request.user.oidc_identity:
        return redirect("accounts:account")
    form = PasswordConfirmationForm(request.user, request.POST or None)
    if form.is_valid():
        request.session[_LINK_KEY] = time.time() + sessions.PENDING_TIMEOUT_SECONDS
    return render(request, "accounts/link.html", {"form": form})


def _get_user_to_link(request: HttpRequest) -> User | None:
    is_confirmed = time.time() < request.session.get(_LINK_KEY, 0)
    return request.user if is_confirmed and isinstance(request.user, User) else None


def _require_provider() -> None:
    if not settings.OIDC:
        raise Http404


def _render_failure(request: HttpRequest, error: oidc.SingleSignOnError) -> HttpResponse:
    return render(request, "accounts/single_sign_on_failed.html", {"error": error}, status=403)
