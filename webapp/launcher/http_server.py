"""waitress, with the errors that it raises before Django sees a request."""

import json
from contextlib import suppress
from typing import Any

import waitress
from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error

from classifier_core.allocator import limit_retained_memory
from webapp.failures import API_PREFIX, BODY_DISCARDED_HEADER


class _RequestBuffer(OverflowableBuffer):
    """Discards the body if the disk is full. waitress would close the connection with no reply."""

    is_discarded = False

    def append(self, data: bytes) -> None:
        if self.is_discarded:
            return
        try:
            super().append(data)
        except OSError:
            # Closing flushes, which fails again.
            with suppress(OSError):
                self.close()
            self.is_discarded, self.buf, self.strbuf = True, None, b""


class _JsonError(Error):
    def __init__(self, error: Error) -> None:
        self.code, self.reason, self.body = error.code, error.reason, error.body

    def to_response(self, ident: str | None = None) -> tuple[str, list[tuple[str, str]], bytes]:
        body = json.dumps({"detail": f"{self.reason}: {self.body}"}).encode()
        return f"{self.code} {self.reason}", [("Content-Type", "application/json")], body


class _RequestParser(HTTPRequestParser):
    error: Any

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if self.body_rcv is not None:
            self.body_rcv.buf = _RequestBuffer(self.adj.inbuf_overflow)

    def received(self, data: bytes) -> int:
        consumed_bytes: int = super().received(data)
        # The path of a request with an oversized header is unknown, and is reported as "/".
        if self.error and (self.path.startswith(API_PREFIX) or self.error.code == 431):
            self.error = _JsonError(self.error)
        elif self.completed and self.body_rcv is not None and self.body_rcv.buf.is_discarded:
            self.headers[BODY_DISCARDED_HEADER] = "1"
        return consumed_bytes


class _Channel(HTTPChannel):
    parser_class = _RequestParser


def serve_application(application: Any, **options: Any) -> None:
    """Serve until the process exits. ``options`` are waitress's, and name one socket."""
    limit_retained_memory()
    server = waitress.create_server(application, **options)
    server.channel_class = _Channel
    server.run()
