"""Share a few database connections among a web process's many request threads.

Django keeps a connection for each thread. Most threads only wait for a prediction, and a
connection for each of them would exceed PostgreSQL's ``max_connections``.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any
from wsgiref.types import WSGIApplication

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

_thread = threading.local()


def pool_connections(application: WSGIApplication, size: int) -> WSGIApplication:
    """Return ``application``, with each request run on one of ``size`` connections."""
    # Last in, first out: a connection opens only when that many requests run at once.
    pool: LifoQueue[BaseDatabaseWrapper] = LifoQueue()
    for _ in range(size):
        connection = connections.create_connection(DEFAULT_DB_ALIAS)
        connection.inc_thread_sharing()
        pool.put(connection)

    def handle_request(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        _acquire_connection(pool)
        try:
            return application(environ, start_response)
        finally:
            _return_connection(pool)

    return handle_request


@contextmanager
def release_connection() -> Iterator[None]:
    """Let other requests use this thread's pooled connection, if it has one, during the block.

    The block must run no query, and must be outside any transaction.
    """
    if (pool := getattr(_thread, "pool", None)) is None:
        yield
        return
    _return_connection(pool)
    try:
        yield
    finally:
        _acquire_connection(pool)


def _acquire_connection(pool: LifoQueue[BaseDatabaseWrapper]) -> None:
    connections[DEFAULT_DB_ALIAS] = pool.get()
    _thread.pool = pool


def _return_connection(pool: LifoQueue[BaseDatabaseWrapper]) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    del connections[DEFAULT_DB_ALIAS]
    _thread.pool = None
    try:
        # Django does this when the response is closed, by which time it is another thread's.
        connection.close_if_unusable_or_obsolete()
    finally:
        pool.put(connection)
