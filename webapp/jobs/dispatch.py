"""Send ready steps to Celery, one message for each idle worker.

A broker's queue is first in, first out. If every ready step were sent at once, a short run would
wait for all the steps of a long one.
"""

import logging

from django.db.models import F, QuerySet
from django.db.models.lookups import GreaterThan

from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Step, Worker

logger = logging.getLogger(__name__)


def filter_ready_steps(queue: str) -> QuerySet[Step]:
    """Return the ready steps of ``queue``, those of the job with the least worker time first."""
    ready = Step.objects.filter(state=Step.State.READY, job__queue=queue).select_related("job")
    # Zero-weight steps go first, or a long run would wait at 99% for every newer job.
    return ready.order_by(GreaterThan(F("weight"), 0), "job__worker_seconds", "job_id", "id")


def count_idle_workers(queue: str) -> int:
    busy = Step.objects.filter(state=Step.State.RUNNING).values("worker")
    return Worker.objects.filter_alive().filter(queue=queue).exclude(name__in=busy).count()


def send_ready_steps(queue: str) -> Step | None:
    """Send a step for each idle worker of ``queue``. Return the step that the broker refused.

    It never raises, since the supervisor calls it again.
    """
    unsent_step = None
    try:
        if not (idle_count := count_idle_workers(queue)):
            return None
        ready = filter_ready_steps(queue)
        message_count = max(0, idle_count - ready.filter(is_sent=True).count())
        for step in ready.filter(is_sent=False)[:message_count]:
            unsent_step = step
            send_step(step)
            unsent_step = None
            unclaimed = Step.objects.filter(pk=step.pk, attempt=step.attempt)
            unclaimed.update(is_sent=True)
    except Exception as error:
        logger.warning("No message could be sent (%s). The job is safe.", type(error).__name__)
    return unsent_step


def send_step(step: Step) -> None:
    from webapp.celery import app

    task_name = get_job_kinds()[step.job.kind].get_task_name(step.name)
    app.send_task(task_name, kwargs={"step_id": step.pk})
