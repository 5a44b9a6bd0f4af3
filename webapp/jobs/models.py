from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone


class Queue(models.TextChoices):
    IMPORT = "import"
    TRAIN = "train"
    PREDICT = "predict"


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)
STOPPED_STATUSES = (Status.FAILED, Status.CANCELLED)


class Job(models.Model):
    """A background job. The row that it processes references it through a ``job`` field."""

    kind = models.CharField(max_length=32)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)
    queue = models.CharField(max_length=16, choices=Queue)
    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED)
    error = models.TextField(blank=True)
    activity = models.CharField(max_length=200, blank=True)
    #: The completed fraction, from 0 to 1: the weighted mean over the steps.
    progress = models.FloatField(default=0)
    #: The value of ``progress`` when the job last started to run.
    progress_at_start = models.FloatField(default=0)
    #: Worker time used, in seconds. The job with the lowest value is sent next.
    worker_seconds = models.FloatField(default=0)
    #: True from a failure or cancellation until ``JobKind.clean_up`` has succeeded.
    needs_cleanup = models.BooleanField(default=False)
    created = models.DateTimeField(default=timezone.now)
    started = models.DateTimeField(null=True)
    finished = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["status", "queue"])]

    def __str__(self) -> str:
        return f"{self.kind} job {self.pk}"

    @property
    def active(self) -> bool:
        return self.status in ACTIVE_STATUSES

    @property
    def percent(self) -> int:
        return int(100 * self.progress)

    @property
    def seconds_left(self) -> float | None:
        """The remaining time at the mean rate so far, or None before 2% of progress."""
        fraction_gained = self.progress - self.progress_at_start
        if self.status != Status.RUNNING or self.started is None or fraction_gained < 0.02:
            return None
        return (
            (timezone.now() - self.started).total_seconds() * (1 - self.progress) / fraction_gained
        )

    @property
    def time_left(self) -> str:
        """``seconds_left`` as rounded text for pages."""
        seconds = self.seconds_left
        if seconds is None:
            return ""
        if seconds < 8:
            return "a few seconds"
        if seconds < 95:
            return f"about {5 * round(seconds / 5)} seconds"
        if seconds < 5700:
            return f"about {round(seconds / 60)} minutes"
        return f"about {round(seconds / 3600)} hours"

    @property
    def queue_position(self) -> int | None:
        """The 1-based position in the queue, or None if the job is not waiting for a worker."""
        if not self.active or self.steps.filter(state=Step.State.RUNNING).exists():
            return None
        ahead = Job.objects.filter(
            Q(worker_seconds__lt=self.worker_seconds)
            | Q(worker_seconds=self.worker_seconds, pk__lt=self.pk),
            queue=self.queue,
            steps__state=Step.State.READY,
        )
        return ahead.distinct().count() + 1


class Step(models.Model):
    """The unit that a worker claims and commits. A crash loses at most one step's work."""

    class State(models.TextChoices):
        BLOCKED = "blocked"
        READY = "ready"
        RUNNING = "running"
        DONE = "done"

    job = models.ForeignKey(Job, models.CASCADE, related_name="steps")
    stage = models.PositiveIntegerField()
    name = models.CharField(max_length=200)
    title = models.CharField(max_length=200)
    weight = models.FloatField()
    state = models.CharField(max_length=16, choices=State, default=State.BLOCKED, db_index=True)
    #: The completed fraction of this step, from 0 to 1.
    progress = models.FloatField(default=0)
    #: Whether a message for this ready step was sent. The supervisor clears it to resend one.
    is_sent = models.BooleanField(default=False)
    #: A fencing token: each claim increments it, and only the latest attempt may commit.
    attempt = models.PositiveIntegerField(default=0)
    crashes = models.PositiveIntegerField(default=0)
    worker = models.CharField(max_length=200, blank=True)
    heartbeat = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"step {self.name} of job {self.job_id}"


def match_current_heartbeat() -> Q:
    """Match a heartbeat within the timeout of the database's clock, which all workers share.

    One from the future is stale too: it was written before the clock was set back.
    """
    timeout = settings.WORKER_TIMEOUT
    return Q(heartbeat__gte=Now() - timeout, heartbeat__lte=Now() + timeout)


class WorkerQuerySet(models.QuerySet["Worker"]):
    def filter_alive(self) -> "WorkerQuerySet":
        return self.filter(match_current_heartbeat())

    def list_served_queues(self) -> set[str]:
        return set(self.filter_alive().values_list("queue", flat=True))


class Worker(models.Model):
    """The registration of a worker process, which its heartbeat keeps current."""

    name = models.CharField(max_length=200, unique=True)
    queue = models.CharField(max_length=16, choices=Queue)
    started = models.DateTimeField(default=timezone.now)
    heartbeat = models.DateTimeField()

    objects = WorkerQuerySet.as_manager()

    class Meta:
        ordering = ["queue", "name"]

    def __str__(self) -> str:
        return self.name
