"""Name, write and garbage-collect the files in the data directory. This module imports no app.

A primary key is not a safe file name: SQLite assigns the key of a rolled-back insert again. So a
row records a name from `generate_name`, and each app lists the files that its rows record in a
`stored_files` module. Any other file that matches the app's patterns is an orphan.
"""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR
from typing import IO

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.utils.module_loading import autodiscover_modules

from classifier_core.atomic_write import replace_atomically

#: A file is written before its row commits, so a younger unrecorded file is not yet an orphan.
ORPHAN_MIN_AGE_SECONDS = 600


@dataclass(frozen=True)
class StoredFile:
    """A file or directory that a row records."""

    path: Path
    #: False if it may be absent, as a cache or the output of an unfinished job may.
    required: bool = True
    #: Called by `backup` with the path of a copy. It raises if the content is corrupt.
    verify: Callable[[Path], object] | None = None
    #: Called by `backup` with the path of a directory's copy. It returns the orphans inside it.
    find_orphans: Callable[[Path], Iterable[Path]] | None = None


Inventory = Callable[[], Iterable[StoredFile]]

_inventories: dict[Inventory, tuple[str, ...]] = {}
_created_paths: ContextVar[list[Path] | None] = ContextVar("created_paths", default=None)


def generate_name() -> str:
    """Return 32 random hexadecimal digits, a name that is never reused."""
    return uuid.uuid4().hex


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically and durably, creating its parent directories."""
    with _open_replacement(path) as file:
        file.write(content)


def copy_file(source: Path, path: Path) -> None:
    """Copy `source` to `path`, with the guarantees of `write_file`."""
    with source.open("rb") as source_file, _open_replacement(path) as file:
        shutil.copyfileobj(source_file, file)


def move_files(paths: Iterable[Path], directory: Path) -> None:
    """Move flushed files, under names from ``generate_name``, durably into ``directory``."""
    directory.mkdir(parents=True, exist_ok=True)
    created_paths = _created_paths.get()
    for path in paths:
        os.utime(path)  # The age of an orphan counts from the move.
        destination = path.replace(directory / path.name)
        if created_paths is not None:
            created_paths.append(destination)
    sync_directory(directory)


@contextmanager
def _open_replacement(path: Path) -> Iterator[IO[bytes]]:
    with replace_atomically(path) as temporary_path:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if (created_paths := _created_paths.get()) is not None and not path.exists():
            created_paths.append(path)
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Call fsync on `directory` and on each of its ancestors within the data directory."""
    ancestors = (path for path in directory.parents if path.is_relative_to(settings.DATA_DIR))
    for path in (directory, *ancestors):
        # Windows cannot open a directory, and its file system journals directory entries.
        with suppress(PermissionError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def open_transaction() -> Iterator[None]:
    """Run a transaction whose rollback deletes the files that this module created during it."""
    outer_paths = _created_paths.get()
    created_paths: list[Path] = []
    token = _created_paths.set(created_paths)
    try:
        with transaction.atomic():
            # An error from a later commit hook must not delete the files of committed rows.
            transaction.on_commit(created_paths.clear)
            yield
    except (OperationalError, InterfaceError):
        # The commit may have succeeded before the connection failed: `delete_orphans` decides.
        raise
    except Exception:
        for path in created_paths:
            delete_path(path)
        raise
    else:
        if outer_paths is not None:
            outer_paths.extend(created_paths)
    finally:
        _created_paths.reset(token)


def delete_path(path: Path) -> None:
    """Delete a file or a directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def delete_on_commit(*paths: Path) -> None:
    """Delete files or directory trees once the current transaction has committed."""

    def delete_paths() -> None:
        for path in paths:
            delete_path(path)

    transaction.on_commit(delete_paths, robust=True)


def register_inventory(*patterns: str) -> Callable[[Inventory], Inventory]:
    """Register a function that lists every recorded path among those matching `patterns`.

    The patterns are globs relative to the data directory, such as ``"cases/*/*"``.
    """

    def decorator(inventory: Inventory) -> Inventory:
        _inventories[inventory] = patterns
        return inventory

    return decorator


def list_stored_files() -> list[StoredFile]:
    """Return the files that the rows of all apps record."""
    autodiscover_modules("stored_files")
    return [stored_file for inventory in _inventories for stored_file in inventory()]


def delete_orphans() -> None:
    """Delete the files that no row records and that are ORPHAN_MIN_AGE_SECONDS old."""
    # Taken before the query, so that a slow query does not age a file whose row it missed.
    cutoff_time = time.time() - ORPHAN_MIN_AGE_SECONDS
    delete_unrecorded(settings.DATA_DIR, list_stored_files(), modified_before=cutoff_time)


def delete_unrecorded(
    root: Path, stored_files: Iterable[StoredFile], modified_before: float = float("inf")
) -> None:
    """Delete the orphans under `root`, a data directory or its copy, given `list_stored_files`."""
    recorded_paths = {root / file.path.relative_to(settings.DATA_DIR) for file in stored_files}
    patterns = {pattern for patterns in _inventories.values() for pattern in patterns}
    for path in {path for pattern in patterns for path in root.glob(pattern)} - recorded_paths:
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < modified_before:
                delete_path(path)


@contextmanager
def acquire_lock(path: Path) -> Iterator[bool]:
    """Yield whether an exclusive lock on `path` was acquired. A process's death releases it."""
    # SQLite implements file locks on every supported operating system.
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        try:
            lock.execute("PRAGMA journal_mode=OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            is_acquired = False
        else:
            is_acquired = True
        yield is_acquired


def measure_size(path: Path) -> int:
    """Return the bytes in a file or a directory tree, or 0 if it does not exist."""
    # Workers delete files during the traversal.
    with suppress(FileNotFoundError):
        status = path.lstat()
        return sum(map(measure_size, path.iterdir())) if S_ISDIR(status.st_mode) else status.st_size
    return 0
