"""Periodic maintenance of the job tables, sessions and temporary files."""

import shutil
import time
from contextlib import suppress
from datetime import timedelta

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now
from django.utils import timezone

from webapp import storage
from webapp.jobs import disk, scrubbing
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import ACTIVE_STATUSES, Job, Status, Step, Worker
from webapp.jobs.runner import format_attempt_name, get_attempts_directory

#: The time that a process has between creating its lock file and locking it.
LOCK_DELAY_SECONDS = 10

_scrubber = scrubbing.Scrubber()


def erase_deleted_data() -> None:
    """Erase what deleted rows leave in the database: their jobs' errors, and stale pages."""
    failed_jobs = Job.objects.filter(status=Status.FAILED).exclude(error="")
    for kind in set(failed_jobs.values_list("kind", flat=True)) & set(get_job_kinds()):
        rows = get_job_kinds()[kind].model._default_manager.filter(job=OuterRef("pk"))
        # An error can quote a file name or a table value.
        if (unlinked_jobs := failed_jobs.filter(~Exists(rows), kind=kind)).exists():
            unlinked_jobs.update(error="")
            if database_path := scrubbing.get_database_path():
                scrubbing.request_scrub(database_path)
    if database_path := scrubbing.get_database_path():
        _scrubber.scrub_database(database_path)


def delete_expired_sign_ins() -> None:
    """Delete expired sessions and failed sign-ins, both of which can hold patient data."""
    SessionStore.clear_expired()
    cutoff_time = timezone.now() - settings.AXES_COOLOFF_TIME
    AccessAttempt.objects.filter(attempt_time__lt=cutoff_time).delete()


def delete_abandoned_attempts() -> None:
    """Delete the output directories of attempts that are no longer running."""
    # Listed first: a directory is created only after its step is claimed.
    directories = list(get_attempts_directory().glob("*"))
    running_names = {
        format_attempt_name(step) for step in Step.objects.filter(state=Step.State.RUNNING)
    }
    for directory in directories:
        if directory.name not in running_names:
            shutil.rmtree(directory, ignore_errors=True)


def delete_stale_temporary_files() -> None:
    """Delete what killed processes left in `tmp`. A backup holds a lock while it uses its copy."""
    for path in settings.DATA_DIR.glob("tmp/*"):
        with suppress(FileNotFoundError):
            age_seconds = time.time() - path.stat().st_mtime
            is_stale = age_seconds > storage.ORPHAN_MIN_AGE_SECONDS
            if (path / disk.LOCK_FILE).exists():
                with storage.acquire_lock(path / disk.LOCK_FILE) as is_acquired:
                    is_stale = is_acquired and age_seconds > LOCK_DELAY_SECONDS
            if is_stale:
                storage.delete_path(path)


def delete_stale_rows() -> None:
    """Delete the jobs that no row references, and workers, an hour after their last activity."""
    ended = Job.objects.exclude(status__in=ACTIVE_STATUSES).filter(
        finished__lt=timezone.now() - timedelta(hours=1)
    )
    for kind, job_kind in get_job_kinds().items():
        linked = job_kind.model._default_manager.filter(job__isnull=False).values("job")
        ended.filter(kind=kind).exclude(pk__in=linked).delete()
    Worker.objects.filter(heartbeat__lt=Now() - timedelta(hours=1)).delete()
