"""The outcomes of backups, which the audit log stores."""

from pathlib import Path

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from webapp.audit.models import Event
from webapp.audit.services import record_event
from webapp.jobs.alerts import STATUS_PATH
from webapp.notifications.services import notify_admins, resolve_alert

WRITTEN, INCOMPLETE, FAILED = "backup.written", "backup.incomplete", "backup.failed"
_ALERT_KEY = "backup"


def record_backup(path: Path, problem_count: int, *, is_scheduled: bool) -> None:
    """Record the backup at ``path``, which lacks ``problem_count`` missing or corrupt files."""
    record_event(
        None,
        INCOMPLETE if problem_count else WRITTEN,
        scheduled=is_scheduled,
        encrypted=bool(settings.BACKUP_PUBLIC_KEYS),
        megabytes=round(path.stat().st_size / 10**6, 1),
    )
    if problem_count:
        text = (
            f"A backup is incomplete. Stored files that are missing or damaged: {problem_count}. "
            "`patchlens backup FILE --verify` names them."
        )
        notify_admins(f"{_ALERT_KEY}:incomplete", text, STATUS_PATH)
        return
    resolve_alert(f"{_ALERT_KEY}:incomplete")
    if is_scheduled:
        resolve_alert(f"{_ALERT_KEY}:failed")


def record_scheduled_failure(reason: str) -> None:
    """``reason`` is sent by email, so it must not name a stored file."""
    record_event(None, FAILED, scheduled=True)
    notify_admins(f"{_ALERT_KEY}:failed", f"A scheduled backup failed. {reason}", STATUS_PATH)


def get_last_good_backup() -> Event | None:
    return Event.objects.filter(action=WRITTEN).first()


def get_last_scheduled_attempt() -> Event | None:
    return filter_attempts().filter(detail__startswith="scheduled: yes").first()


def filter_attempts() -> QuerySet[Event]:
    """Return the outcomes, newest first. Those from before the clock was set back are omitted."""
    return Event.objects.filter(action__in=(WRITTEN, INCOMPLETE, FAILED), time__lte=timezone.now())
