"""Write a consistent snapshot of the database, the secret key and the files to one zip."""

import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from django.conf import settings
from django.db import OperationalError, connection, connections

from classifier_core.errors import PatchlensError
from classifier_core.features.backbones import weights
from webapp import storage
from webapp.accounts.site_address import PORT_FILE
from webapp.backups import encryption, restore_journal, rows, sequences, startup
from webapp.backups.archive_format import (
    DATABASE,
    FILES,
    FORMAT,
    MANIFEST,
    Manifest,
    read_chunks,
    write_member,
)
from webapp.backups.private_file import PARTIAL_SUFFIX, create_private_file
from webapp.backups.services import integrity
from webapp.jobs import disk

#: Entries of the data directory that are regenerated, or are specific to this installation.
TRANSIENT_ENTRIES = {
    *("attempts", "backbones", "cache", "numba", "tmp", "lost+found", PORT_FILE, disk.RESERVE_FILE),
    *(restore_journal.STAGING_DIRECTORY, restore_journal.JOURNAL_FILE, restore_journal.LOCK_FILE),
}
#: A running backup writes to its partial file more often than this.
ABANDONED_AFTER_SECONDS = 3600
_ZIP_HEADER_BYTES = 30


def write_backup(path: Path) -> list[str]:
    """Back up a site, which may be running. Return its files that are missing or corrupt."""
    if path.exists():
        raise PatchlensError(f"{path} exists already. Choose a new name.")
    if path.resolve().is_relative_to(settings.DATA_DIR):
        raise PatchlensError("A backup belongs outside the data folder. Choose another path.")
    if rows.is_empty():
        raise PatchlensError(
            f"There is nothing to back up in {settings.DATA_DIR}. Check PATCHLENS_DATA_DIR."
        )
    if startup.needs_migration():
        raise PatchlensError(
            "The database is older than this release. Back it up with the release that wrote it, "
            "or run `patchlens migrate` first."
        )
    _delete_abandoned_backups(path.parent)
    keys = settings.BACKUP_PUBLIC_KEYS
    with (
        create_private_file(path) as file,
        encryption.open_encrypting_stream(file, keys) if keys else nullcontext(file) as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        return _write_members(archive)


def _delete_abandoned_backups(directory: Path) -> None:
    """Delete the partial files of killed backups, recognised by their content and name."""
    for path in directory.glob(f"*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            if path.is_file() and time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                with path.open("rb") as file:
                    header = file.read(_ZIP_HEADER_BYTES + len(MANIFEST))
                first_member = header[_ZIP_HEADER_BYTES:]
                if first_member.startswith((MANIFEST.encode(), DATABASE.encode())) or (
                    header.startswith(encryption.HEADER) and path.name.startswith("patchlens")
                ):
                    path.unlink()


def _write_members(archive: zipfile.ZipFile) -> list[str]:
    with _create_copy_directory() as copy:
        with closing(connection):
            with _lock_database():
                _start_snapshot()
                _link_files(copy)
            stored_files = storage.list_stored_files()
            manifest = Manifest(
                format=FORMAT,
                schema=rows.get_latest_migrations(),
                high_water_marks=sequences.read_high_water_marks(),
                downloads_disabled=weights.has_download_opt_out(),
            )
            lines = (line.encode() for line in rows.dump_rows())
            manifest.checksums[DATABASE] = write_member(archive, DATABASE, lines)
        _delete_orphans(copy, stored_files)
        for path in sorted(copy.rglob("*")):
            name = f"{FILES}/{path.relative_to(copy).as_posix()}"
            if path.is_dir():
                archive.write(path, name)
                continue
            with path.open("rb") as file:
                manifest.checksums[name] = write_member(archive, name, read_chunks(file))
        manifest.problems = integrity.find_problems(copy, stored_files)
        write_member(archive, MANIFEST, [manifest.model_dump_json(by_alias=True).encode()])
        return manifest.problems


def _delete_orphans(copy_directory: Path, stored_files: list[storage.StoredFile]) -> None:
    storage.delete_unrecorded(copy_directory, stored_files)
    for stored_file in stored_files:
        if stored_file.find_orphans:
            directory = copy_directory / stored_file.path.relative_to(settings.DATA_DIR)
            for path in stored_file.find_orphans(directory):
                path.unlink()


@contextmanager
def _create_copy_directory() -> Iterator[Path]:
    """Yield a temporary directory that the supervisor deletes only if this process has died."""
    parent = settings.DATA_DIR / "tmp"
    parent.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=parent) as name,
        storage.acquire_lock(Path(name, disk.LOCK_FILE)),
    ):
        copy = Path(name, FILES)
        copy.mkdir()
        yield copy


@contextmanager
def _lock_database() -> Iterator[None]:
    """Block other writers, so that the files and the rows form one consistent snapshot."""
    with closing(connections.create_connection("default")) as database:
        cursor = database.cursor()
        if database.vendor == "sqlite":
            cursor.execute("BEGIN IMMEDIATE")
        else:
            tables = ", ".join(
                database.ops.quote_name(model._meta.db_table) for model in rows.list_models()
            )
            # Time out before PostgreSQL's deadlock detection can abort a request instead.
            cursor.execute("SET statement_timeout = '500ms'")
            cursor.execute("SET idle_in_transaction_session_timeout = 0")
            for remaining_attempts in reversed(range(60)):
                try:
                    cursor.execute(f"BEGIN; LOCK TABLE {tables} IN EXCLUSIVE MODE")
                    break
                except OperationalError:
                    if not remaining_attempts:
                        raise
                    cursor.execute("ROLLBACK")
                    time.sleep(0.5)
        yield


def _start_snapshot() -> None:
    """Begin a read transaction whose snapshot lasts until the connection closes."""
    cursor = connection.cursor()
    if connection.vendor == "sqlite":
        cursor.execute("BEGIN DEFERRED")
    else:
        cursor.execute("SET idle_in_transaction_session_timeout = 0")
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    rows.is_empty()  # the first read establishes the snapshot


def _list_stored_entries() -> list[Path]:
    entries = settings.DATA_DIR.iterdir()
    return [
        path
        for path in entries
        if path.name not in TRANSIENT_ENTRIES and ".sqlite3" not in path.name
    ]


def _link_files(copy_directory: Path) -> None:
    """Hard-link the stored files into ``copy_directory``, or copy them where that fails.

    A link costs no space, and preserves a file that is deleted during the backup.
    """
    for entry in _list_stored_entries():
        for file in [entry] if entry.is_file() else entry.rglob("*"):
            target = copy_directory / file.relative_to(settings.DATA_DIR)
            if file.is_dir():
                target.mkdir(parents=True, exist_ok=True)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                try:
                    target.hardlink_to(file)
                except OSError:
                    shutil.copyfile(file, target)
