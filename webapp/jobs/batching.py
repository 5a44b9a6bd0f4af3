"""Enqueue, claim and commit many single-step jobs at once, with a constant number of queries."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from webapp.jobs import dispatch, lifecycle
from webapp.jobs.kinds import JobKind, get_job_kinds
from webapp.jobs.models import Job, Status, Step


def enqueue_jobs(kind: str, rows: Sequence[Any]) -> None:
    """Assign a new one-step job to each of ``rows``, which the same transaction must then save."""
    job_kind = get_job_kinds()[kind]
    queue, steps = job_kind.queue, []
    jobs = Job.objects.bulk_create(
        Job(kind=kind, queue=queue, owner_id=row.owner_id) for row in rows
    )
    for row, job in zip(rows, jobs, strict=True):
        row.job = job
        ((plan,),) = job_kind.plan_stages(row)
        fields = {"name": plan.name, "title": plan.title, "weight": plan.weight}
        steps.append(Step(job=job, stage=1, state=Step.State.READY, **fields))
    if Step.objects.bulk_create(steps):
        transaction.on_commit(lambda: dispatch.send_ready_steps(queue))


def select_steps(first_step: Step, job_kind: JobKind) -> list[Step]:
    """Return the ready steps to run for the message of ``first_step``."""
    # After a crash a step runs alone, so that only the one that causes it reaches MAX_CRASHES.
    if first_step.crashes:
        return [first_step]
    ready = Step.objects.filter(state=Step.State.READY, job__kind=job_kind.kind, crashes=0)
    steps = list(ready.order_by("pk")[: job_kind.max_batch_size])
    job_ids = job_kind.select_batch([step.job_id for step in steps]) if steps else []
    return [step for step in steps if step.job_id in job_ids]


@transaction.atomic
def claim_batch(candidates: list[Step], worker: str) -> list[Step]:
    """Start a new attempt at each of ``candidates`` that is still ready, and return those."""
    jobs = _lock_jobs(candidates)
    ready = Step.objects.filter(pk__in=[step.pk for step in candidates], state=Step.State.READY)
    if not (steps := list(ready.select_related("job"))):
        return []
    Step.objects.filter(pk__in=[step.pk for step in steps]).update(
        state=Step.State.RUNNING,
        attempt=F("attempt") + 1,
        is_sent=False,
        worker=worker,
        heartbeat=Now(),
    )
    jobs.filter(pk__in=[step.job_id for step in steps]).update(
        status=Status.RUNNING, started=timezone.now(), activity=steps[0].title
    )
    for step in steps:
        step.attempt += 1
    return steps


@transaction.atomic
def commit_batch(job_kind: JobKind, rows_by_step: dict[Step, Any]) -> None:
    """Store the rows whose attempt is still current, and mark their steps and jobs as done."""
    _lock_jobs(list(rows_by_step))
    running = Step.objects.filter(
        pk__in=[step.pk for step in rows_by_step], state=Step.State.RUNNING
    )
    attempts = dict(running.values_list("pk", "attempt"))
    steps = [step for step in rows_by_step if attempts.get(step.pk) == step.attempt]
    # A row may have been deleted, or given a newer job, while the batch ran.
    linked_job_ids = set(
        job_kind.get_rows([step.job_id for step in steps]).values_list("job_id", flat=True)
    )
    if rows := [rows_by_step[step] for step in steps if step.job_id in linked_job_ids]:
        job_kind.commit_batch(rows)
    running.filter(pk__in=[step.pk for step in steps]).update(state=Step.State.DONE, progress=1)
    lifecycle.mark_jobs_done([step.job_id for step in steps])


@transaction.atomic
def record_heartbeat(steps: list[Step], worker: str) -> bool:
    """Return whether ``worker`` still holds any of ``steps``."""
    _lock_jobs(steps)
    running = Step.objects.filter(pk__in=[step.pk for step in steps], state=Step.State.RUNNING)
    return bool(running.filter(worker=worker).update(heartbeat=Now()))


def _lock_jobs(steps: list[Step]) -> QuerySet[Job]:
    """Lock the jobs of ``steps`` in primary key order, so that two batches cannot deadlock."""
    jobs = Job.objects.filter(pk__in=[step.job_id for step in steps])
    list(jobs.select_for_update().order_by("pk").values_list("pk"))
    return jobs
