"""The execution of a step inside a Celery task, and the worker's heartbeat."""

import logging
import os
import secrets
import shutil
import socket
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from django.db.models.functions import Now

from classifier_core.atomic_write import sync_files
from classifier_core.errors import PatchlensError
from webapp.jobs import batching, disk, dispatch, lifecycle, steps
from webapp.jobs.kinds import JobKind, get_job_kinds
from webapp.jobs.models import Step, Worker

logger = logging.getLogger(__name__)
T = TypeVar("T")

HEARTBEAT_INTERVAL_SECONDS = 0.5
#: The worker exits if a revoked attempt keeps running for this long.
EXIT_DELAY_SECONDS = 30
DATABASE_CONNECTION_ERRORS = (OperationalError, InterfaceError)
OUT_OF_MEMORY_MESSAGE = (
    "The worker ran out of memory. Use fewer or smaller images, or ask an admin to give the "
    "workers more memory, then try again."
)
UNEXPECTED_ERROR_MESSAGE = (
    "Something unexpected went wrong ({name}). Try again. If it happens again, ask an admin to "
    "look for “{job}” in the worker's log."
)


class Interrupted(BaseException):
    """The attempt was revoked, or the worker is stopping. ``except Exception`` cannot catch it."""


class TaskFailedError(Exception):
    """Marks a task as failed. It names only the cause's type, whose text can hold patient data."""


def register_worker(name: str, queue: str) -> None:
    Worker.objects.update_or_create(name=name, defaults={"queue": queue, "heartbeat": Now()})


def generate_worker_name(queue: str) -> str:
    # Random, because a restarted container reuses its process id.
    return f"{queue}-{secrets.token_hex(3)}@{socket.gethostname()}"


def get_attempts_directory() -> Path:
    return settings.DATA_DIR / "attempts"


def format_attempt_name(step: Step) -> str:
    return f"{step.pk}-{step.attempt}"


def describe_failure(error: Exception, step: Step) -> str:
    """Return the message for the job's owner. It omits Retry, which not every job offers."""
    if isinstance(error, PatchlensError):
        return str(error)
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY_MESSAGE
    if disk.is_disk_full_error(error):
        return disk.DISK_FULL_MESSAGE
    logger.error("%s failed", step.job, exc_info=error)
    return UNEXPECTED_ERROR_MESSAGE.format(name=type(error).__name__, job=step.job)


def _is_database_outage(error: Exception) -> bool:
    """Return whether ``error`` is transient (locked or disconnected), not a rejected query."""
    busy = getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
    return busy or connection.connection is None or not connection.is_usable()


@dataclass
class Attempt:
    """One execution of a step, shared by the main thread and the heartbeat thread."""

    step: Step
    #: All the steps of a batch, of which ``step`` is the first.
    batch: list[Step] = field(default_factory=list)
    fraction_done: float = 0.0
    reported_until: float = field(default_factory=time.monotonic)
    revoked_at: float | None = None

    def pop_elapsed_seconds(self) -> float:
        """Return the seconds since the previous call, or since the attempt started."""
        since, self.reported_until = self.reported_until, time.monotonic()
        return self.reported_until - since


class Runner:
    """Claims, executes and commits the steps that a worker process receives."""

    def __init__(self) -> None:
        self.queue = self.name = ""
        self.stop_event = threading.Event()
        self.task_lock = threading.Lock()
        self.last_active_time = time.monotonic()
        self.attempt: Attempt | None = None

    def assign_queue(self, queue: str, name: str | None) -> None:
        self.queue, self.name = queue, name or generate_worker_name(queue)

    def run_step(self, step_id: int) -> None:
        """Run the step ``step_id`` if it is ready, then send the queue's next step."""
        with self.task_lock:
            try:
                self._run_if_ready(step_id)
            finally:
                # While the broker is down, this worker takes the steps that it cannot send.
                while not self.stop_event.is_set() and (
                    refused_step := dispatch.send_ready_steps(self.queue)
                ):
                    with suppress(TaskFailedError):
                        self._run_if_ready(refused_step.pk)

    def _run_if_ready(self, step_id: int) -> None:
        ready = Step.objects.filter(pk=step_id, state=Step.State.READY).select_related("job")
        if self.stop_event.is_set() or not (step := self._retry_query(ready.first)):
            return
        job_kind = get_job_kinds()[step.job.kind]
        try:
            if job_kind.max_batch_size > 1:
                self._run_batch(step, job_kind)
            else:
                self._run_single_step(step)
        finally:
            self.attempt, self.last_active_time = None, time.monotonic()

    def _run_single_step(self, ready_step: Step) -> None:
        step = self._retry_query(lambda: steps.claim_step(ready_step, self.name))
        if step is None:
            return
        self.attempt = Attempt(step)
        try:
            self._run_attempt(self.attempt)
        except Interrupted:
            self._retry_query(lambda: steps.requeue_steps([step], crashed=False))
            # The step may have written more since the job was first cleaned up.
            self._retry_query(lambda: lifecycle.clean_up_job(step.job))
        except Exception as error:
            self._fail_step(step, error)
            raise TaskFailedError(type(error).__name__) from None

    def _run_batch(self, first_step: Step, job_kind: JobKind) -> None:
        candidates = self._retry_query(lambda: batching.select_steps(first_step, job_kind))
        if not (batch := self._retry_query(lambda: batching.claim_batch(candidates, self.name))):
            return
        self.attempt = Attempt(batch[0], batch)
        steps_by_job = {step.job_id: step for step in batch}
        try:
            rows = list(job_kind.get_rows(list(steps_by_job)))
            errors = job_kind.execute_batch(rows) if rows else []
            succeeded = {}
            for row, error in zip(rows, errors, strict=True):
                step = steps_by_job.pop(row.job_id)
                if error is None:
                    succeeded[step] = row
                else:
                    self._fail_step(step, error)
            for step in steps_by_job.values():  # their rows were deleted
                lifecycle.cancel_job(step.job)
            batching.commit_batch(job_kind, succeeded)
        except Exception as error:
            if isinstance(error, DATABASE_CONNECTION_ERRORS) and _is_database_outage(error):
                self._retry_query(lambda: steps.requeue_steps(batch, crashed=False))
                return
            for step in batch:
                self._fail_step(step, error)
            raise TaskFailedError(type(error).__name__) from None

    def _fail_step(self, step: Step, error: Exception) -> None:
        reason = describe_failure(error, step)
        self._retry_query(lambda: steps.fail_attempt(step, reason))

    def _run_attempt(self, attempt: Attempt) -> None:
        step = attempt.step
        job_kind = get_job_kinds()[step.job.kind]
        row = self._retry_query(lambda: job_kind.get_row(step.job))
        if row is None:
            self._retry_query(lambda: lifecycle.cancel_job(step.job))
            return

        def report_progress(fraction: float) -> None:
            if attempt.revoked_at is not None or self.stop_event.is_set():
                raise Interrupted
            attempt.fraction_done = min(1.0, max(attempt.fraction_done, float(fraction)))

        output_directory = get_attempts_directory() / format_attempt_name(step)
        try:
            disk.require_free_space()
            output_directory.mkdir(parents=True, exist_ok=True)
            result = job_kind.execute_step(row, step.name, output_directory, report_progress)
            sync_files(output_directory)
            # Wait out a database outage here, so that the result is not lost.
            self._retry_query(lambda: Step.objects.filter(pk=step.pk).exists())
            if not steps.commit_attempt(
                step, output_directory, result, attempt.pop_elapsed_seconds()
            ):
                raise Interrupted
        except DATABASE_CONNECTION_ERRORS as error:
            if not _is_database_outage(error):
                raise
            logger.warning("The database failed during %s, which will be run again", step)
            raise Interrupted from None
        finally:
            shutil.rmtree(output_directory, ignore_errors=True)

    def _retry_query(self, query: Callable[[], T]) -> T:
        """Return ``query()``, retrying each second while the database is unavailable."""
        while True:
            try:
                return query()
            except DATABASE_CONNECTION_ERRORS:
                if connection.in_atomic_block or self.stop_event.wait(1):
                    raise
                connection.close()

    def send_heartbeat(self) -> None:
        """Store the current attempt's progress, and record whether it has been revoked."""
        attempt = self.attempt
        if attempt is None or attempt.revoked_at is not None:
            return
        if attempt.batch:
            is_current = batching.record_heartbeat(attempt.batch, self.name)
        else:
            seconds = attempt.pop_elapsed_seconds()
            is_current = steps.record_heartbeat(attempt.step, attempt.fraction_done, seconds)
        if not is_current:
            attempt.revoked_at = time.monotonic()

    def run_heartbeat_loop(self) -> None:
        """Send heartbeats until stopped. Run it in a thread: one kernel call can take minutes."""
        timeout = settings.WORKER_TIMEOUT.total_seconds()
        next_registration_time = 0.0
        while not self.stop_event.is_set():
            try:
                if time.monotonic() >= next_registration_time:
                    register_worker(self.name, self.queue)
                    next_registration_time = time.monotonic() + timeout / 6
                self.send_heartbeat()
            except DATABASE_CONNECTION_ERRORS:
                connection.close()
            except Exception:
                logger.exception("A heartbeat failed")
            attempt = self.attempt
            revoked_at = attempt.revoked_at if attempt else None
            if attempt and revoked_at and time.monotonic() > revoked_at + EXIT_DELAY_SECONDS:
                # A native call that never reports progress can be stopped only by exiting.
                logger.error("%s does not stop, so its worker exits", attempt.step)
                os._exit(1)
            self.stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)


@cache
def get_runner() -> Runner:
    """Return this process's runner."""
    return Runner()


def run_step(step_id: int) -> None:
    get_runner().run_step(step_id)
