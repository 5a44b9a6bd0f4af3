"""State transitions of a step. A claimed ``Step`` instance identifies one attempt."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from webapp import storage
from webapp.jobs import dispatch, lifecycle
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Job, Status, Step

MAX_CRASHES = 3
REPEATED_CRASH_MESSAGE = (
    "The worker died {count} times at “{title}”, most likely for lack of memory. Use fewer or "
    "smaller images, or ask an admin to give the workers more memory, then try again."
)


@transaction.atomic
def claim_step(step: Step, worker: str) -> Step | None:
    """Return a new attempt at ``step``, or None if it is not ready, as for a duplicate message."""
    lifecycle.lock_job(step.job)
    unclaimed = Step.objects.filter(pk=step.pk, state=Step.State.READY, attempt=step.attempt)
    if not unclaimed.update(
        state=Step.State.RUNNING,
        attempt=step.attempt + 1,
        is_sent=False,
        worker=worker,
        heartbeat=Now(),
    ):
        return None
    job = Job.objects.filter(pk=step.job_id)
    job.filter(status=Status.QUEUED).update(
        status=Status.RUNNING, started=timezone.now(), progress_at_start=F("progress")
    )
    # A nominal increment, so that the next message goes to a job with no running step.
    job.update(activity=step.title, worker_seconds=F("worker_seconds") + 0.001)
    return Step.objects.select_related("job").get(pk=step.pk)


def _lock_attempt(step: Step) -> QuerySet[Step]:
    """Lock the job, and return a query that matches ``step`` only if its attempt is current."""
    lifecycle.lock_job(step.job)
    return Step.objects.filter(pk=step.pk, state=Step.State.RUNNING, attempt=step.attempt)


def _add_elapsed_time(step: Step, seconds: float) -> None:
    Job.objects.filter(pk=step.job_id).update(worker_seconds=F("worker_seconds") + seconds)
    lifecycle.update_progress(step.job)


@transaction.atomic
def record_heartbeat(step: Step, fraction_done: float, seconds: float) -> bool:
    """Store progress and add ``seconds`` of worker time. Return whether the attempt is current."""
    if not _lock_attempt(step).update(heartbeat=Now(), progress=fraction_done):
        return False
    _add_elapsed_time(step, seconds)
    return True


@storage.open_transaction()
def commit_attempt(step: Step, output_directory: Path, result: Any, seconds: float) -> bool:
    """Mark ``step`` done and store ``result``. Return False if the attempt was revoked."""
    if not _lock_attempt(step).update(state=Step.State.DONE, progress=1):
        return False
    job_kind = get_job_kinds()[step.job.kind]
    row = job_kind.get_row(step.job)
    if row is None:
        lifecycle.cancel_job(step.job)
        return False
    if stages := job_kind.commit_step(row, step.name, output_directory, result):
        lifecycle.add_stages(step.job, stages)
    _add_elapsed_time(step, seconds)
    lifecycle.start_next_stage(step.job, row)
    return True


@transaction.atomic
def fail_attempt(step: Step, reason: str) -> None:
    if _lock_attempt(step).exists():
        lifecycle.fail_job(step.job, reason)


def requeue_steps(steps: Iterable[Step], *, crashed: bool) -> None:
    """Make running steps ready again. A step that crashes MAX_CRASHES times fails its job."""
    for step in steps:
        crashes = step.crashes + crashed
        if crashes >= MAX_CRASHES:
            fail_attempt(step, REPEATED_CRASH_MESSAGE.format(count=crashes, title=step.title))
            continue
        with transaction.atomic():
            released = _lock_attempt(step).update(
                state=Step.State.READY, progress=0, crashes=crashes
            )
        if released:
            dispatch.send_ready_steps(step.job.queue)
