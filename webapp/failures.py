"""Turn an exception that no view handled into a page, or into JSON for the API."""

import json
import logging
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import pydantic
from django.conf import settings
from django.contrib.sessions.exceptions import SessionInterrupted
from django.core.exceptions import (
    BadRequest,
    ObjectDoesNotExist,
    PermissionDenied,
    SuspiciousOperation,
)
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse
from django.views import defaults

from classifier_core.errors import PatchlensError
from webapp.jobs import disk

logger = logging.getLogger(__name__)

API_PREFIX = "/api/"
#: The HTTP server sets this request header if it could not buffer the body.
BODY_DISCARDED_HEADER = "BODY_DISCARDED"
#: SQLite rejects a LIKE pattern of over 50,000 bytes.
MAX_QUERY_VALUE_LENGTH = 2_000
#: What the parsers of stored files raise. Django wraps the errors of the site's own database.
_CORRUPT_FILE_ERRORS = (
    json.JSONDecodeError,
    UnicodeDecodeError,
    pydantic.ValidationError,
    sqlite3.DatabaseError,
    BadZipFile,
    zlib.error,
    EOFError,
)
_API_DETAILS = {
    400: "The request is malformed, or its host name is not that of PATCHLENS_URL.",
    404: "No endpoint has this path. /api/v1/docs lists them.",
    405: "This endpoint does not accept this method. The Allow header lists those that it does.",
    500: "The server failed. Try again; if it persists, an admin will find the cause in the log.",
}


@dataclass(frozen=True)
class Failure:
    status: int
    title: str
    detail: str


DISK_FULL = Failure(507, "The disk is full", disk.DISK_FULL_MESSAGE)
UNREADABLE_FILE = Failure(
    409,
    "A stored file cannot be read",
    "A file that this needs is missing or damaged on the server. If it was not just deleted, "
    "ask an admin to restore it from a backup; the log shows which part failed.",
)
FORM_ONLY = Failure(
    405,
    "This page opens from a form",
    "Nothing was changed. Go back to the page with the form, and press its button again.",
)
CONCURRENT_CHANGE = Failure(
    409,
    "This changed meanwhile",
    "Something that this request needs was changed or deleted meanwhile. Check it, then try again.",
)


def is_unreadable_file_error(error: BaseException) -> bool:
    """Return whether ``error`` reports a missing or corrupt file in the data directory."""
    if isinstance(error, OSError):
        return Path(str(error.filename)).is_relative_to(settings.DATA_DIR)
    return isinstance(error, _CORRUPT_FILE_ERRORS)


def classify_error(error: BaseException) -> Failure | None:
    """Return the failure that explains ``error``, or None if it has no known cause."""
    if isinstance(error, disk.DiskFullError):
        return replace(DISK_FULL, detail=str(error))
    if isinstance(error, PatchlensError):
        return Failure(409, "This cannot be done", str(error))
    if isinstance(error, Http404 | PermissionDenied | BadRequest | SuspiciousOperation):
        # The session middleware reports a failed write as a bad request.
        is_write_failure = isinstance(error, SessionInterrupted) and disk.is_full()
        return DISK_FULL if is_write_failure else None
    if any(map(disk.is_disk_full_error, _iterate_causes(error))):
        return DISK_FULL
    if is_unreadable_file_error(error):
        return UNREADABLE_FILE
    if isinstance(error, ObjectDoesNotExist | IntegrityError):
        return CONCURRENT_CHANGE
    return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def respond_to_error(request: HttpRequest, error: BaseException | None) -> HttpResponse | None:
    """Return the response for an ``error`` with a known cause, and None for any other."""
    if error is None or (failure := classify_error(error)) is None:
        return None
    if not isinstance(error, PatchlensError):
        logger.error("A request failed: %s", failure.title, exc_info=error)
    return build_failure_response(request, failure)


def build_failure_response(request: HttpRequest, failure: Failure) -> HttpResponse:
    if request.path.startswith(API_PREFIX):
        return JsonResponse({"detail": failure.detail}, status=failure.status)
    if request.path.startswith(reverse("uploads:begin")):
        return JsonResponse({"error": failure.detail}, status=failure.status)
    if failure.status == DISK_FULL.status:
        # Rendered without the request, whose session may be impossible to save.
        page = render_to_string("failure.html", {"failure": failure})
        return HttpResponse(page, status=failure.status)
    return render(request, "failure.html", {"failure": failure}, status=failure.status)


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django's ``handler400``."""
    return respond_to_error(request, exception) or defaults.bad_request(request, exception)


def handle_server_error(request: HttpRequest) -> HttpResponse:
    """Django's ``handler500``. It also receives the exceptions of middleware, and has logged."""
    if (error := sys.exception()) and classify_error(error) is DISK_FULL:
        return build_failure_response(request, DISK_FULL)
    return defaults.server_error(request)


class FailureMiddleware:
    """Reject requests that cannot be served, and respond to the exceptions of views."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if failure := _check_request(request):
            return build_failure_response(request, failure)
        response = self.get_response(request)
        # Django's 405 has no body, so a browser that restores such a tab shows its own error.
        is_page_request = request.method == "GET" and not request.path.startswith(API_PREFIX)
        if response.status_code == FORM_ONLY.status and is_page_request:
            page = build_failure_response(request, FORM_ONLY)
            page["Allow"] = response.get("Allow", "POST")
            return page
        return response

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return respond_to_error(request, error)


def _check_request(request: HttpRequest) -> Failure | None:
    if f"HTTP_{BODY_DISCARDED_HEADER}" in request.META:
        return DISK_FULL
    status = 422 if request.path.startswith(API_PREFIX) else 400
    for name, values in request.GET.lists():
        if (length := max(map(len, values))) > MAX_QUERY_VALUE_LENGTH:
            return Failure(
                status,
                "That search is too long",
                f"The search or filter {name[:40]!r} has {length:,} characters, and the limit is "
                f"{MAX_QUERY_VALUE_LENGTH:,}. Shorten it.",
            )
    return None


def convert_api_errors(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware that replaces Django's own error pages with JSON under ``API_PREFIX``."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if (
            request.path.startswith(API_PREFIX)
            and response.status_code >= 400
            and "json" not in response.get("Content-Type", "")
        ):
            detail = _API_DETAILS.get(response.status_code, response.reason_phrase)
            response.content = json.dumps({"detail": detail})
            response["Content-Type"] = "application/json"
            response["Content-Length"] = len(response.content)
        return response

    return handle_request
