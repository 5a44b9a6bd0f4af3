"""Middleware for cache headers, CSV downloads, the memory budget and the idle timeout."""

import codecs
import time
from collections.abc import Callable
from itertools import chain

from django.conf import settings
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse

from classifier_core import memory_budget

Handler = Callable[[HttpRequest], HttpResponse]


def add_cache_control(get_response: Handler) -> Handler:
    """Default to ``Cache-Control: no-store``, so that Back shows no page after sign-out."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault("Cache-Control", "private, no-store")
        return response

    return handle_request


def add_byte_order_mark(get_response: Handler) -> Handler:
    """Prefix each CSV download but the API's with the mark that Excel needs to read UTF-8."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        # By the file name, because the media type of CSV depends on the operating system.
        is_csv = response.get("Content-Disposition", "").rstrip('"').endswith(".csv")
        if not is_csv or request.path.startswith("/api/"):
            return response
        if isinstance(response, StreamingHttpResponse):
            response.streaming_content = chain([codecs.BOM_UTF8], iter(response))
        else:
            response.content = codecs.BOM_UTF8 + response.content
        if length := response.get("Content-Length"):
            response["Content-Length"] = int(length) + len(codecs.BOM_UTF8)
        return response

    return handle_request


def apply_memory_budget(get_response: Handler) -> Handler:
    """Make each request wait for a slot before it decodes a large image."""
    return memory_budget.open_scope()(get_response)


def refresh_session_expiry(get_response: Handler) -> Handler:
    """Extend the session on each request, except for htmx's GET requests, which include polling."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        polling = request.method == "GET" and "HX-Request" in request.headers
        if not polling and request.user.is_authenticated:
            # A session expires a fixed time after it was last saved; saving per request is slow.
            now = int(time.time())
            if now - request.session.get("active_at", 0) > settings.SESSION_COOKIE_AGE / 30:
                request.session["active_at"] = now
        return get_response(request)

    return handle_request
