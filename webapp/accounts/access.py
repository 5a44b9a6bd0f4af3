"""Role-based access control for views."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth import logout
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django_htmx.http import HttpResponseClientRefresh
from django_htmx.middleware import HtmxDetails

from webapp.accounts.expiry import has_unsaved_message, redirect_to_parent, reject_unsaved_request
from webapp.accounts.models import User
from webapp.accounts.provider_access import has_expired_sessions

View = Callable[..., HttpResponseBase]


class SignedInRequest(HttpRequest):
    """The type of the request that a view behind ``require_role`` receives."""

    user: User
    htmx: HtmxDetails


def require_role(*roles: str) -> Callable[[View], View]:
    """Admit admins and users with one of ``roles``; with no roles, anyone who is signed in."""

    def decorator(view: View) -> View:
        @wraps(view)
        def wrapper(request: SignedInRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            if request.user.is_authenticated and has_expired_sessions(request.user):
                logout(request)
            if not request.user.is_authenticated:
                if request.method not in ("GET", "HEAD"):
                    return reject_unsaved_request(request)
                if request.htmx:
                    # A redirect would put the sign-in page inside a part of the old page.
                    return HttpResponseClientRefresh()
                return redirect_to_login(request.get_full_path())
            if roles and request.user.role not in roles and not request.user.is_admin:
                raise PermissionDenied
            response = view(request, *args, **kwargs)
            if response.status_code == 405 and has_unsaved_message(request):
                # The page to return to was itself the response to a POST, and has no GET.
                return redirect_to_parent(request)
            return response

        return wrapper

    return decorator
