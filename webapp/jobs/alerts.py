"""Notify admins of dead workers and of a filling disk."""

import shutil
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from classifier_core.sizes import format_size
from webapp.jobs.models import Queue, Worker, match_current_heartbeat
from webapp.notifications.models import Alert
from webapp.notifications.services import notify_admins

#: The disk is filling when its free space is below both thresholds.
MIN_FREE_FRACTION, MIN_FREE_BYTES = 0.1, 50 * 10**9
#: A condition that comes and goes is reported at most this often.
REPEAT_INTERVAL = timedelta(hours=1)
_KEY_PREFIX = "health:"
#: Not from `reverse`, which would import every view into the supervisor.
STATUS_PATH = "/manage/"


def report_dead_worker(queue: str) -> None:
    key, text = _describe_dead_worker(queue)
    notify_admins(key, text, STATUS_PATH)


def _describe_dead_worker(queue: str) -> tuple[str, str]:
    text = f"A worker of the {queue} queue died. Check its log, and the server's memory."
    return f"{_KEY_PREFIX}dead-worker:{queue}", text


def find_problems() -> dict[str, str]:
    """Return the text of each current problem, by alert key."""
    # A worker that stops normally deletes its registration.
    stale_workers = Worker.objects.filter(~match_current_heartbeat())
    problems = dict(map(_describe_dead_worker, stale_workers.values_list("queue", flat=True)))
    for queue in set(Queue.values) - Worker.objects.list_served_queues():
        problems[f"{_KEY_PREFIX}no-worker:{queue}"] = (
            f"The {queue} queue has no worker. Its jobs wait until one is started."
        )
    usage = shutil.disk_usage(settings.DATA_DIR)
    if usage.free < min(MIN_FREE_FRACTION * usage.total, MIN_FREE_BYTES):
        problems[f"{_KEY_PREFIX}disk"] = (
            f"The disk is filling up. It has {format_size(usage.free)} free of "
            f"{format_size(usage.total)}."
        )
    return problems


class HealthMonitor:
    """Reports a problem that two consecutive checks find, so start-up raises no alert."""

    def __init__(self) -> None:
        self.previous_keys: set[str] = set()

    def report_problems(self) -> None:
        problems = find_problems()
        for key in sorted(self.previous_keys & problems.keys()):
            notify_admins(key, problems[key], STATUS_PATH)
        self.previous_keys = set(problems)
        Alert.objects.filter(
            key__startswith=_KEY_PREFIX, raised_at__lt=timezone.now() - REPEAT_INTERVAL
        ).exclude(key__in=problems).delete()
