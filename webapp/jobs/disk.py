"""Detect a full disk, and reserve enough space for the database to record the failure."""

import errno
import os
import shutil
import sqlite3
from contextlib import suppress

from django.conf import settings

from classifier_core.errors import PatchlensError

DISK_FULL_MESSAGE = "The server's disk is full. Ask an admin to free some space, then try again."
RESERVE_FILE = "reserve"
#: A directory in `tmp` is in use while a process holds the lock on this file in it.
LOCK_FILE = "in-use.lock"
RESERVE_BYTES = 8 * 2**20
_POSTGRESQL_DISK_FULL = "53100"


class DiskFullError(PatchlensError):
    def __init__(self, message: str = DISK_FULL_MESSAGE) -> None:
        super().__init__(message)


def _get_free_bytes() -> int:
    return shutil.disk_usage(settings.DATA_DIR).free


def is_full(required_bytes: int = 0) -> bool:
    """Return whether writing ``required_bytes`` would leave no more than the released reserve."""
    return _get_free_bytes() - required_bytes < 2 * RESERVE_BYTES


def require_free_space(required_bytes: int = 0) -> None:
    """Raise DiskFullError if ``is_full``, so that no new work consumes the released reserve."""
    if is_full(required_bytes):
        raise DiskFullError


def is_disk_full_error(error: BaseException) -> bool:
    """Return whether a full disk is the likely cause of ``error``."""
    return (
        getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(error.__cause__, "sqlstate", None) == _POSTGRESQL_DISK_FULL
        # Libraries report a short write in many ways, often without the system's error number.
        or is_full()
    )


def update_reserve_file() -> None:
    """Create the reserve file when there is free space, and delete it when the disk is full."""
    reserve, free = settings.DATA_DIR / RESERVE_FILE, _get_free_bytes()
    if free < RESERVE_BYTES / 8:
        reserve.unlink(missing_ok=True)
    elif free > 4 * RESERVE_BYTES and not reserve.exists():
        with suppress(OSError):
            reserve.write_bytes(os.urandom(RESERVE_BYTES))  # random, so incompressible
