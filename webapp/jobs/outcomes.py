"""Report the end of a job, in the log and to its owner. Both omit ``Job.error``, and all names."""

import json
import logging

from django.db import transaction

from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Job, Status
from webapp.notifications.services import notify_user

logger = logging.getLogger(__name__)

#: The kinds of job whose owner is notified.
TITLES_BY_KIND = {"run": "Run", "experiment": "Experiment", "evaluation": "External validation"}


def notify_owner(job: Job, status: Status) -> None:
    """Notify the owner that ``job`` is done or has failed, in the transaction that records it."""
    if job.kind not in TITLES_BY_KIND or job.owner is None:
        return
    if row := get_job_kinds()[job.kind].get_row(job):
        outcome = "has finished" if status == Status.DONE else "has failed"
        text = f"{TITLES_BY_KIND[job.kind]} #{row.pk} {outcome}."
        notify_user(job.owner, text, row.get_absolute_url())


def log_ended_jobs(job_ids: list[int]) -> None:
    """Log one line of JSON for each job, once the current transaction has committed."""
    if not logger.isEnabledFor(logging.INFO):
        return
    lines = [_format_log_line(job) for job in Job.objects.filter(pk__in=job_ids)]

    def write_lines() -> None:
        for line in lines:
            logger.info(line)

    transaction.on_commit(write_lines)


def _format_log_line(job: Job) -> str:
    assert job.finished is not None
    start_time = job.started or job.finished
    fields = {
        "time": job.finished.isoformat(timespec="milliseconds"),
        "event": "job.ended",
        "job_id": job.pk,
        "kind": job.kind,
        "queue": job.queue,
        "status": job.status,
        "user_id": job.owner_id,
        "queued_seconds": round((start_time - job.created).total_seconds(), 3),
        "running_seconds": round((job.finished - start_time).total_seconds(), 3),
    }
    return json.dumps(fields)
