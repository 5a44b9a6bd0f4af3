"""Erase deleted rows from SQLite's files.

`secure_delete` is not sufficient: earlier versions of a page stay in the write-ahead log, and
rebalancing a B-tree leaves copies of moved rows in the unused part of a page.
"""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper

#: Rows of these tables are deleted routinely and hold no patient data.
IGNORED_TABLES = ("jobs_worker", "jobs_job", "jobs_step")
#: VACUUM blocks writers, so it may take at most this fraction of the time.
MAX_VACUUM_TIME_FRACTION = 0.01
LOCK_TIMEOUT_SECONDS = 0.25


def get_database_path(database: Any = connection) -> Path | None:
    """Return the path of the SQLite file, or None for any other kind of database."""
    if database.vendor != "sqlite" or database.is_in_memory_db():
        return None
    return Path(database.settings_dict["NAME"])


def install_deletion_hook(connection: BaseDatabaseWrapper, **kwargs: Any) -> None:
    """Receive `connection_created`. Watching statements covers every app and every cascade."""
    if get_database_path(connection) and _detect_deletion not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _detect_deletion)


def _detect_deletion(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    result = execute(sql, params, many, context)
    if (
        sql.startswith('DELETE FROM "')
        and sql.split('"')[1] not in IGNORED_TABLES
        and context["cursor"].rowcount
    ):
        database = context["connection"]
        path = get_database_path(database)
        assert path is not None
        database.on_commit(partial(request_scrub, path))
    return result


def request_scrub(database_path: Path) -> None:
    """Truncate the write-ahead log without waiting, and mark the database for VACUUM."""
    with suppress(OSError):  # a full disk must not fail the deletion that frees it
        _get_marker_path(database_path).touch()
        truncate_log(database_path, timeout_seconds=0)


def truncate_log(database_path: Path, timeout_seconds: float = LOCK_TIMEOUT_SECONDS) -> None:
    """Checkpoint and empty the write-ahead log, unless another connection is using it."""
    with suppress(FileNotFoundError, sqlite3.OperationalError):
        if Path(f"{database_path}-wal").stat().st_size:
            with closing(sqlite3.connect(database_path, timeout=timeout_seconds)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _get_marker_path(database_path: Path) -> Path:
    return Path(f"{database_path}-scrub")


@dataclass
class Scrubber:
    """Runs the requested VACUUMs, at a limited rate."""

    next_vacuum_time: float = 0.0

    def scrub_database(self, database_path: Path) -> None:
        marker_path = _get_marker_path(database_path)
        start_time = time.monotonic()
        if start_time >= self.next_vacuum_time and marker_path.exists():
            requested_at = marker_path.stat().st_mtime_ns
            # If the database is busy or the disk is full, the marker stays for the next call.
            with (
                suppress(sqlite3.OperationalError),
                closing(sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)) as database,
            ):
                # The default would copy the database to a directory outside the data directory.
                database.execute("PRAGMA temp_store=MEMORY")
                database.execute("VACUUM")
                if marker_path.stat().st_mtime_ns == requested_at:
                    marker_path.unlink(missing_ok=True)
            duration = time.monotonic() - start_time
            self.next_vacuum_time = start_time + duration / MAX_VACUUM_TIME_FRACTION
        truncate_log(database_path)


def run_pending_scrub() -> None:
    """Complete any requested scrub, regardless of the rate limit."""
    if database_path := get_database_path():
        Scrubber().scrub_database(database_path)
