"""Responses to a request that cannot be saved, because its session or CSRF token expired."""

from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth import logout
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden, HttpResponseRedirect
from django.shortcuts import render
from django.urls import is_valid_path, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect

#: The sign-in page's query parameter, and the message tag that static/js/fields.js looks for.
UNSAVED = "unsaved"
_PUBLIC_VIEWS = (
    "accounts:sign_in",
    "accounts:second_factor",
    "accounts:setup",
    "accounts:choose_password",
)


def add_unsaved_message(request: HttpRequest) -> None:
    text = "Your sign-in had expired, so nothing was saved. Please try again."
    messages.warning(request, text, extra_tags=UNSAVED)


def reject_unsaved_request(request: HttpRequest) -> HttpResponse:
    """Return to the page that sent ``request``, through the sign-in page if necessary."""
    if _is_fetch_request(request):
        return HttpResponseForbidden(
            "Your sign-in has expired, so nothing was saved. Reload the page and sign in.",
            content_type="text/plain; charset=utf-8",
        )
    # Not the request's own URL, which may accept only POST.
    url = _get_referring_path(request) or reverse("home")
    if not request.user.is_authenticated:
        url = reverse("accounts:sign_in", query={"next": url, UNSAVED: 1})
    else:
        add_unsaved_message(request)
    if "HX-Request" in request.headers:
        return HttpResponseClientRedirect(url)
    return HttpResponseRedirect(url)


def has_unsaved_message(request: HttpRequest) -> bool:
    """Return whether a message tagged UNSAVED is pending, without consuming it."""
    storage: Any = messages.get_messages(request)
    is_pending = any(message.extra_tags == UNSAVED for message in storage)
    storage.used = False
    return is_pending


def redirect_to_parent(request: HttpRequest) -> HttpResponse:
    """Redirect to the nearest ancestor of ``request.path`` that has a view."""
    paths = (f"{parent}/" for parent in PurePosixPath(request.path).parents[:-1])
    return HttpResponseRedirect(next(filter(is_valid_path, paths), reverse("home")))


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Django's CSRF_FAILURE_VIEW. Signing in again, in any tab, makes every open form stale."""
    is_public = request.resolver_match and request.resolver_match.view_name in _PUBLIC_VIEWS
    if is_public or _get_referring_path(request) is None:
        return render(request, "403_csrf.html", status=403)
    if request.path == reverse("accounts:sign_out") and request.method == "POST":
        # The Referer shows that a page of this site sent it, and the user is about to walk away.
        logout(request)
        return HttpResponseRedirect(reverse("accounts:sign_in"))
    return reject_unsaved_request(request)


def _is_fetch_request(request: HttpRequest) -> bool:
    """Return whether a script other than htmx sent ``request``. It would hide a redirect."""
    headers = request.headers
    # Browsers omit Sec-Fetch-Mode over plain HTTP, except to localhost.
    is_script = headers.get("Sec-Fetch-Mode", "navigate") != "navigate" or "X-CSRFToken" in headers
    return is_script and "HX-Request" not in headers


def _get_referring_path(request: HttpRequest) -> str | None:
    """Return the path and query of the Referer header, if it names a page of this site."""
    referer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referer, {request.get_host()}):
        return None
    path = urlsplit(referer)._replace(scheme="", netloc="").geturl()
    # A path that starts with two slashes would name another host.
    return path if url_has_allowed_host_and_scheme(path, None) else None
