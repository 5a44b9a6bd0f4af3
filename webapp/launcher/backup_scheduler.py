"""Start scheduled backups in a child process, so that a long one delays no periodic task."""

import subprocess
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from webapp.audit.models import Event
from webapp.backups import history
from webapp.launcher import child

RETRY_INTERVAL = timedelta(hours=1)


class BackupScheduler:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.previous_attempt: Event | None = None

    def start_if_due(self) -> None:
        """Start a backup, if one is due and none is running."""
        if not settings.BACKUP_SCHEDULE or (self.process and self.process.poll() is None):
            return
        attempt = history.get_last_scheduled_attempt()
        process, self.process = self.process, None
        if process and attempt == self.previous_attempt:
            history.record_scheduled_failure(f"Its process ended with status {process.returncode}.")
        elif _is_due(attempt, settings.BACKUP_SCHEDULE.interval):
            self.previous_attempt = attempt
            self.process = child.spawn_command("backup", "--scheduled")


def _is_due(attempt: Event | None, interval: timedelta) -> bool:
    if attempt is None:
        # A site with no activity yet has nothing to back up.
        return Event.objects.exists()
    has_failed = attempt.action == history.FAILED
    return timezone.now() >= attempt.time + (RETRY_INTERVAL if has_failed else interval)
