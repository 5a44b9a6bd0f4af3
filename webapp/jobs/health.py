"""The state of the database, the broker, the disk and the queues."""

from dataclasses import dataclass

from django.db import Error

from webapp.jobs import broker, disk
from webapp.jobs.models import Job, Queue, Status, Worker


@dataclass(frozen=True)
class QueueState:
    name: str
    queued: int
    running: int
    workers: list[Worker]


def list_queue_states() -> list[QueueState]:
    return [
        QueueState(
            name=queue,
            queued=Job.objects.filter(queue=queue, status=Status.QUEUED).count(),
            running=Job.objects.filter(queue=queue, status=Status.RUNNING).count(),
            workers=list(Worker.objects.filter_alive().filter(queue=queue)),
        )
        for queue in Queue.values
    ]


def check_health() -> dict[str, bool]:
    """Return whether the database, the broker, disk space and each queue are available."""
    try:
        served_queues, database = Worker.objects.list_served_queues(), True
    except Error:
        served_queues, database = set(), False
    workers = {queue: queue in served_queues for queue in Queue.values}
    return {
        "database": database,
        "broker": broker.is_reachable(),
        "disk": not disk.is_full(),
        **workers,
    }
