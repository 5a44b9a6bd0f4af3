"""Detect a form that is sent again by a reload.

A page that shows a secret once cannot use POST/redirect/GET.
"""

import hashlib

from django.http import HttpRequest

_SESSION_KEY = "submitted_forms"
_MAX_STORED_DIGESTS = 100


def is_resubmission(request: HttpRequest) -> bool:
    """Return whether this session has registered the form that ``request`` sends."""
    # Django masks the CSRF token anew for each rendering, so only a reload repeats a digest.
    has_token = "csrfmiddlewaretoken" in request.POST
    return has_token and _compute_digest(request) in request.session.get(_SESSION_KEY, [])


def register_submission(request: HttpRequest) -> None:
    """Record in the session that the form that ``request`` sends has taken effect."""
    digests = [*request.session.get(_SESSION_KEY, []), _compute_digest(request)]
    request.session[_SESSION_KEY] = digests[-_MAX_STORED_DIGESTS:]


def _compute_digest(request: HttpRequest) -> str:
    return hashlib.sha256(f"{request.path}?{request.POST.urlencode()}".encode()).hexdigest()
