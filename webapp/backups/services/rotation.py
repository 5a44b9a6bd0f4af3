"""Write a scheduled backup, and delete those that it supersedes."""

import logging
import re
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.backups import history
from webapp.backups.services.creation import write_backup
from webapp.backups.services.verification import verify_backup

logger = logging.getLogger(__name__)

_NAME_PATTERN = re.compile(r"patchlens-\d{8}T\d{6}Z(?P<incomplete>-incomplete)?\.zip(\.age)?")


def write_scheduled_backup(directory: Path, retained_count: int) -> tuple[Path, list[str]]:
    """Return the new backup and its missing or corrupt files. Record the outcome, even a failure.

    ``directory`` is never created: its absence usually means that its disk is not mounted.
    """
    stem = f"patchlens-{timezone.now():%Y%m%dT%H%M%SZ}"
    suffix = ".zip.age" if settings.BACKUP_PUBLIC_KEYS else ".zip"
    path = directory / f"{stem}{suffix}"
    try:
        problems = write_backup(path)
        if not settings.BACKUP_PUBLIC_KEYS:
            _verify_or_delete(path)
        if problems:
            path = path.rename(directory / f"{stem}-incomplete{suffix}")
        _delete_superseded(path, retained_count, is_complete=not problems)
    except Exception as error:
        reason = _describe_error(error, directory)
        history.record_scheduled_failure(reason)
        raise PatchlensError(reason) from None
    history.record_backup(path, len(problems), is_scheduled=True)
    return path, problems


def _verify_or_delete(path: Path) -> None:
    try:
        verify_backup(path)
    except PatchlensError:
        path.unlink()
        raise


def _delete_superseded(new_path: Path, retained_count: int, *, is_complete: bool) -> None:
    """An incomplete backup supersedes only incomplete ones, so it never displaces a good one."""
    complete_paths = []
    for path in sorted(new_path.parent.iterdir(), reverse=True):
        if path != new_path and (match := _NAME_PATTERN.fullmatch(path.name)):
            if match["incomplete"]:
                path.unlink()
            else:
                complete_paths.append(path)
    if is_complete:
        for path in complete_paths[retained_count - 1 :]:
            path.unlink()


def _describe_error(error: Exception, directory: Path) -> str:
    if isinstance(error, OSError):
        return f"It could not be written to {directory}: {error.strerror}."
    if isinstance(error, PatchlensError):
        return str(error)
    logger.error("A scheduled backup failed", exc_info=error)
    return f"The log has the cause ({type(error).__name__})."
