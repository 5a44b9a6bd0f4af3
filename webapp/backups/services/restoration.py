"""Restore a backup atomically: the installation ends up either empty or complete.

The commit of the rows decides which. Before any file is moved into the data directory, a journal
lists them, so that the next restore or start can undo a restore that did not reach that commit.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.db import OperationalError, connection, transaction

from classifier_core.errors import PatchlensError
from classifier_core.features.backbones import weights
from webapp import storage
from webapp.backups import restore_journal, rows, sequences, startup
from webapp.backups.archive_format import (
    DATABASE,
    FILES,
    MANIFEST,
    DamagedBackupError,
    Manifest,
    extract_backup,
)
from webapp.backups.services import integrity
from webapp.environment import SECRET_FILE

NOT_EMPTY_MESSAGE = (
    "This installation is not empty, and a restore overwrites nothing. Point "
    "PATCHLENS_DATA_DIR (and DATABASE_URL, if set) at a new one."
)


def restore_backup(path: Path, key_path: Path | None = None) -> list[str]:
    """Fill an empty, stopped installation. Return the files that are missing or corrupt."""
    with restore_journal.lock_restore():
        committed_journal = restore_journal.roll_back_uncommitted()
        if committed_journal is None and (startup.has_stored_files() or not rows.is_empty()):
            raise PatchlensError(NOT_EMPTY_MESSAGE)
        for directory in restore_journal.list_legacy_staging_directories():
            storage.delete_path(directory)
        with _create_staging_directory() as staging_directory:
            manifest = extract_backup(path, staging_directory, key_path)
            digest = _compute_digest(staging_directory)
            if committed_journal is None:
                _install_backup(path, staging_directory, manifest, digest)
            elif committed_journal.backup_digest != digest:
                raise PatchlensError(NOT_EMPTY_MESSAGE)
        startup.apply_migrations()
        stored_files = storage.list_stored_files()
        storage.delete_unrecorded(settings.DATA_DIR, stored_files)
        problems = integrity.find_problems(settings.DATA_DIR, stored_files)
        restore_journal.delete_journal()
    return problems


@contextmanager
def _create_staging_directory() -> Iterator[Path]:
    directory = settings.DATA_DIR / restore_journal.STAGING_DIRECTORY
    directory.mkdir(mode=0o700)
    try:
        yield directory
    finally:
        restore_journal.roll_back_uncommitted()


def _compute_digest(staging_directory: Path) -> str:
    digest = hashlib.sha256((staging_directory / MANIFEST).read_bytes())
    with (staging_directory / DATABASE).open("rb") as file:
        for line in file:
            digest.update(line)
    return digest.hexdigest()


def _install_backup(path: Path, staging_directory: Path, manifest: Manifest, digest: str) -> None:
    files_directory = staging_directory / FILES
    (files_directory / SECRET_FILE).chmod(0o600)
    names = sorted(entry.name for entry in files_directory.iterdir() if entry.name != SECRET_FILE)
    for target in (settings.DATA_DIR / name for name in names):
        if target.is_dir() and not any(target.iterdir()):
            target.rmdir()
        elif target.exists():
            raise PatchlensError(f"{target} exists. {NOT_EMPTY_MESSAGE}")
    for directory in (entry for entry in files_directory.rglob("*") if entry.is_dir()):
        storage.sync_directory(directory)
    apps = rows.migrate_to(manifest.migrations)
    with transaction.atomic():
        try:
            with (staging_directory / DATABASE).open(encoding="utf-8") as lines:
                rows.load_rows(lines, apps)
            connection.check_constraints()
        except (OperationalError, OSError):
            raise
        except Exception as error:
            raise DamagedBackupError(path, f"{DATABASE!r} holds invalid rows") from error
        if rows.is_empty():
            raise DamagedBackupError(path, f"{DATABASE!r} holds no rows")
        if manifest.downloads_disabled:
            # Before the commit, so that no interruption leaves a restored site that downloads.
            weights.set_downloads_enabled(False)
        restore_journal.write_journal(restore_journal.Journal(backup_digest=digest, names=names))
        for name in (*names, SECRET_FILE):
            (files_directory / name).replace(settings.DATA_DIR / name)
        storage.sync_directory(settings.DATA_DIR)
        sequences.raise_high_water_marks(manifest.high_water_marks)
        sequences.raise_high_water_marks(sequences.infer_high_water_marks())
