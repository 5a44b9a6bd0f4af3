"""Requeue the steps of dead workers and resend lost messages.

This is a loop rather than a periodic task, since it must run while messages are being lost.
"""

import logging
import threading
import time

from django.conf import settings
from django.db import connection

from webapp.jobs import alerts, disk, dispatch, lifecycle, steps
from webapp.jobs.models import STOPPED_STATUSES, Job, Queue, Step, Worker, match_current_heartbeat
from webapp.jobs.runner import DATABASE_CONNECTION_ERRORS

logger = logging.getLogger(__name__)


def requeue_timed_out_steps() -> None:
    for step in Step.objects.filter(~match_current_heartbeat(), state=Step.State.RUNNING):
        logger.warning("Worker %s missed its heartbeat during %s", step.worker, step)
        remove_worker(step.worker, crashed=True)


def remove_worker(name: str, *, crashed: bool) -> None:
    """Delete the registration of the worker ``name``, and requeue its running steps."""
    registration = Worker.objects.filter(name=name)
    queue = registration.values_list("queue", flat=True).first()
    registration.delete()
    steps.requeue_steps(Step.objects.filter(state=Step.State.RUNNING, worker=name), crashed=crashed)
    if crashed and queue:
        alerts.report_dead_worker(queue)


def resend_lost_messages(unclaimed_ids: set[int]) -> set[int]:
    """Resend the steps of ``unclaimed_ids``, the previous call's result, that are still unclaimed.

    Return the ids of the steps that are sent but unclaimed although a worker is idle.
    """
    sent_ids: set[int] = set()
    for queue in filter(dispatch.count_idle_workers, Queue.values):
        sent = dispatch.filter_ready_steps(queue).filter(is_sent=True)
        if lost_ids := unclaimed_ids.intersection(sent.values_list("pk", flat=True)):
            Step.objects.filter(pk__in=lost_ids).update(is_sent=False)
        dispatch.send_ready_steps(queue)
        sent_ids.update(sent.values_list("pk", flat=True))
    return sent_ids


def run_recovery_loop(stop_event: threading.Event) -> None:
    """Monitor workers and jobs until ``stop_event`` is set."""
    timeout = settings.WORKER_TIMEOUT.total_seconds()
    monitoring_since, last_poll_time = time.monotonic(), time.time()
    unclaimed_ids: set[int] = set()
    while not stop_event.wait(min(2.0, timeout / 6)):
        # Every heartbeat is stale after a database outage, a system suspend or a clock change.
        if abs(time.time() - last_poll_time) > timeout / 2:
            monitoring_since = time.monotonic()
        try:
            disk.update_reserve_file()
            if time.monotonic() - monitoring_since > timeout / 3:
                requeue_timed_out_steps()
            unclaimed_ids = resend_lost_messages(unclaimed_ids)
            for job in Job.objects.filter(status__in=STOPPED_STATUSES, needs_cleanup=True):
                lifecycle.clean_up_job(job)
            last_poll_time = time.time()
        except DATABASE_CONNECTION_ERRORS:
            logger.warning("The database does not answer. Jobs go on when it is back.")
            connection.close()
            last_poll_time = 0
        except Exception:
            logger.exception("A supervisor iteration failed")
            last_poll_time = time.time()
