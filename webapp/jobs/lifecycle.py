"""Status transitions of a job. The lock order is the job's row, then its steps."""

import logging

from django.db import models, transaction
from django.db.models import F, Max, Min, Sum
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.jobs import dispatch, outcomes, quotas
from webapp.jobs.kinds import Stages, get_job_kinds
from webapp.jobs.models import ACTIVE_STATUSES, STOPPED_STATUSES, Job, Status, Step

logger = logging.getLogger(__name__)


@transaction.atomic
def enqueue_job(kind: str, row: models.Model, owner: User | None) -> Job:
    """Create a job of ``kind`` for the saved ``row``, and assign it to ``row.job``."""
    quotas.require_job_quota(kind, owner)
    job_kind = get_job_kinds()[kind]
    job = Job.objects.create(kind=kind, owner=owner, queue=job_kind.queue)
    row.job = job  # type: ignore[attr-defined]
    row.save(update_fields=["job"])
    add_stages(job, job_kind.plan_stages(row))
    start_next_stage(job, row)
    return job


def cancel_job(job: Job) -> None:
    """Cancel ``job`` if it is active. Its workers stop after their next heartbeat."""
    _stop_job(job, Status.CANCELLED, "")


def fail_job(job: Job, reason: str) -> None:
    _stop_job(job, Status.FAILED, reason)


def can_control_job(job: Job, user: User) -> bool:
    """Return whether ``user`` may cancel or retry ``job``."""
    if user.is_admin or job.owner_id == user.pk:
        return True
    job_kind = get_job_kinds()[job.kind]
    return (
        job_kind.is_controlled_by_viewers
        and job_kind.model.objects.visible_to(user).filter(job=job).exists()
    )


def can_retry_job(job: Job) -> bool:
    """Return whether ``job`` failed or was cancelled, and its row and inputs still exist."""
    if job.status not in STOPPED_STATUSES:
        return False
    job_kind = get_job_kinds()[job.kind]
    row = job_kind.get_row(job)
    return row is not None and job_kind.can_retry(row)


@transaction.atomic
def retry_job(job: Job) -> None:
    """Requeue a failed or cancelled job, without repeating its finished steps."""
    lock_job(job)
    job.refresh_from_db()
    if job.status not in STOPPED_STATUSES:
        return
    if not can_retry_job(job):
        raise PatchlensError(
            "This cannot be retried: its files are gone, or its model is. Send the files again."
        )
    quotas.require_job_quota(job.kind, job.owner)
    job.status, job.error, job.needs_cleanup = Status.QUEUED, "", False
    job.started = job.finished = None
    job.save()
    job.steps.update(crashes=0)
    start_next_stage(job, get_job_kinds()[job.kind].get_row(job))


def lock_job(job: Job) -> bool:
    """Lock the row of ``job`` until the transaction ends, and return whether it is active."""
    status = Job.objects.select_for_update().filter(pk=job.pk).values_list("status", flat=True)
    return status.first() in ACTIVE_STATUSES


def add_stages(job: Job, stages: Stages) -> None:
    first_stage = job.steps.aggregate(last=Max("stage", default=0))["last"] + 1
    Step.objects.bulk_create(
        Step(job=job, stage=index, name=step.name, title=step.title, weight=step.weight)
        for index, stage in enumerate(stages, first_stage)
        for step in stage
    )


def start_next_stage(job: Job, row: models.Model | None) -> None:
    """Make the first unfinished stage of a locked job ready, or finish the job if there is none."""
    stage = job.steps.exclude(state=Step.State.DONE).aggregate(first=Min("stage"))["first"]
    if stage is None:
        get_job_kinds()[job.kind].finish_job(row)
        mark_jobs_done([job.pk])
        outcomes.notify_owner(job, Status.DONE)
    elif job.steps.filter(stage=stage, state=Step.State.BLOCKED).update(
        state=Step.State.READY, is_sent=False
    ):
        transaction.on_commit(lambda: dispatch.send_ready_steps(job.queue))


def mark_jobs_done(job_ids: list[int]) -> None:
    Job.objects.filter(pk__in=job_ids).update(
        status=Status.DONE, progress=1, activity="", finished=timezone.now()
    )
    outcomes.log_ended_jobs(job_ids)


def update_progress(job: Job) -> None:
    """Set ``Job.progress`` to the weighted mean progress of the job's steps."""
    sums = job.steps.aggregate(done=Sum(F("weight") * F("progress")), total=Sum("weight"))
    if sums["total"]:
        Job.objects.filter(pk=job.pk).update(progress=sums["done"] / sums["total"])


def clean_up_job(job: Job) -> None:
    """Call ``JobKind.clean_up`` for a stopped job. If it raises, the supervisor retries it."""
    if not Job.objects.filter(pk=job.pk, status__in=STOPPED_STATUSES).exists():
        return
    try:
        job_kind = get_job_kinds()[job.kind]
        if row := job_kind.get_row(job):
            job_kind.clean_up(row)
    except Exception:
        logger.exception("Could not clean up after %s", job)
    else:
        Job.objects.filter(pk=job.pk).update(needs_cleanup=False)


def _stop_job(job: Job, status: Status, error: str) -> None:
    with transaction.atomic():
        if not lock_job(job):
            return
        job.status, job.error, job.needs_cleanup, job.finished = status, error, True, timezone.now()
        job.save(update_fields=["status", "error", "needs_cleanup", "finished"])
        job.steps.exclude(state=Step.State.DONE).update(state=Step.State.BLOCKED, progress=0)
        update_progress(job)
        outcomes.log_ended_jobs([job.pk])
        if status == Status.FAILED:
            outcomes.notify_owner(job, status)
    clean_up_job(job)
