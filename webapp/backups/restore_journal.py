"""The record of a restore in progress, from which an interrupted one is rolled back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from pydantic import BaseModel

from classifier_core.errors import PatchlensError
from webapp import storage
from webapp.backups import rows
from webapp.backups.archive_format import FILES

STAGING_DIRECTORY = "restore-staging"
JOURNAL_FILE = "restore-journal.json"
LOCK_FILE = "restore.lock"


class Journal(BaseModel):
    #: Identifies the backup, so that a repeated command can complete a committed restore.
    backup_digest: str
    #: The entries that the restore moves into the data directory.
    names: list[str]


@contextmanager
def lock_restore() -> Iterator[None]:
    with storage.acquire_lock(settings.DATA_DIR / LOCK_FILE) as is_acquired:
        if not is_acquired:
            raise PatchlensError(f"A restore into {settings.DATA_DIR} is running. Wait for it.")
        yield


def write_journal(journal: Journal) -> None:
    storage.write_file(settings.DATA_DIR / JOURNAL_FILE, journal.model_dump_json().encode())


def delete_journal() -> None:
    storage.delete_path(settings.DATA_DIR / JOURNAL_FILE)


def roll_back_uncommitted() -> Journal | None:
    """Delete the files of a restore whose rows did not commit; return the journal if they did."""
    storage.delete_path(settings.DATA_DIR / STAGING_DIRECTORY)
    journal_path = settings.DATA_DIR / JOURNAL_FILE
    if not journal_path.exists():
        return None
    journal = Journal.model_validate_json(journal_path.read_bytes())
    if not rows.is_empty():
        return journal
    for name in journal.names:
        storage.delete_path(settings.DATA_DIR / name)
    delete_journal()
    return None


def list_legacy_staging_directories() -> list[Path]:
    """Return the directories that killed restores of release 0.1.0 left in ``tmp``.

    They are recognised by name and content, because the rest of ``tmp`` may be a user's files.
    """
    return [
        path
        for path in settings.DATA_DIR.glob("tmp/tmp????????")
        if path.is_dir() and all(entry.name == FILES for entry in path.iterdir())
    ]


def recover_interrupted_restore() -> None:
    """Leave the installation empty or fully restored, before the site uses it."""
    if any((settings.DATA_DIR / name).exists() for name in (STAGING_DIRECTORY, JOURNAL_FILE)):
        with lock_restore():
            roll_back_uncommitted()
            delete_journal()
