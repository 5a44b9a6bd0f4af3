"""Child processes that are restarted when they die, or that run only while they have work."""

import logging
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from django.conf import settings
from django.db import connection

from webapp.jobs.models import ACTIVE_STATUSES, Job, Queue, Worker
from webapp.jobs.runner import DATABASE_CONNECTION_ERRORS, generate_worker_name, register_worker
from webapp.jobs.supervisor import remove_worker
from webapp.launcher import child

logger = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 3
POLL_INTERVAL_SECONDS = 0.2
STARTUP_TIMEOUT_SECONDS = 300
#: The exit status of a worker that ran with --exit-when-idle and had no work.
IDLE_EXIT_STATUS = 75


class ChildProcess:
    """A web server or worker process that is restarted when it exits."""

    def __init__(self, *command: str) -> None:
        self.command = command
        self.process: subprocess.Popen[bytes] | None = None
        self.assign_name()
        self.start_process()

    def assign_name(self) -> None:
        self.worker_name = (
            generate_worker_name(self.command[1]) if self.command[0] == "worker" else None
        )
        self.unresponsive_seconds: float | None = None

    def start_process(self) -> None:
        self.process = child.spawn_command(
            *self.command, *(["--name", self.worker_name] if self.worker_name else [])
        )
        self.start_time = time.monotonic()

    def has_died(self) -> bool:
        return self.process is not None and self.process.poll() not in (None, IDLE_EXIT_STATUS)

    def is_idle(self) -> bool:
        """Return whether the process has exited because it had no work."""
        return self.process is None or self.process.poll() == IDLE_EXIT_STATUS

    def is_stalled(self) -> bool:
        """Return whether a worker that had registered has had no current heartbeat for too long."""
        try:
            if Worker.objects.filter_alive().filter(name=self.worker_name).exists():
                self.unresponsive_seconds = 0
        except DATABASE_CONNECTION_ERRORS:
            connection.close()
            self.unresponsive_seconds = None
        if self.unresponsive_seconds is None:
            return False
        # Counted in polls, because the clock jumps when the system resumes from suspend.
        self.unresponsive_seconds += POLL_INTERVAL_SECONDS
        return self.unresponsive_seconds > max(5, settings.WORKER_TIMEOUT.total_seconds() / 2)

    def restart_if_dead(self) -> None:
        if self.process and self.worker_name and self.is_stalled():
            self.process.kill()
        # The delay limits the restart rate of a process that fails at start-up.
        if self.has_died() and time.monotonic() > self.start_time + 3:
            logger.warning("%s died, and is started again", self.worker_name or "The web server")
            self.release_step(crashed=True)
            self.assign_name()
            self.start_process()

    def release_step(self, *, crashed: bool) -> None:
        """Requeue a dead worker's step without waiting for the heartbeat timeout."""
        if self.worker_name:
            try:
                remove_worker(self.worker_name, crashed=crashed)
            except DATABASE_CONNECTION_ERRORS:
                connection.close()


class OnDemandWorker(ChildProcess):
    """A worker that exits when it is idle, since only an exit releases its libraries and kernels.

    Until the next job starts it again, the parent keeps its registration current.
    """

    def __init__(self, queue: str, *first_start_arguments: str) -> None:
        self.queue = queue
        self.next_registration_time = 0.0
        #: The last heartbeat that the parent wrote. None once the worker writes its own.
        self.parent_heartbeat: datetime | None = None
        super().__init__("worker", queue, "--exit-when-idle", *first_start_arguments)
        self.command = self.command[:3]

    def restart_if_dead(self) -> None:
        if self.process and self.process.poll() == IDLE_EXIT_STATUS:
            self.process, self.next_registration_time = None, 0.0
        try:
            if time.monotonic() > self.next_registration_time:
                if self.process is None or self._is_starting():
                    register_worker(str(self.worker_name), self.queue)
                    self.parent_heartbeat = self._read_heartbeat()
                interval_seconds = settings.WORKER_TIMEOUT.total_seconds() / 6
                self.next_registration_time = time.monotonic() + interval_seconds
            if self.process is None and has_demand(self.queue):
                self.start_process()
        except DATABASE_CONNECTION_ERRORS:
            connection.close()
        super().restart_if_dead()

    def _is_starting(self) -> bool:
        """Return whether the worker is yet to write a heartbeat, which is slow under load."""
        if self.parent_heartbeat and self._read_heartbeat() != self.parent_heartbeat:
            self.parent_heartbeat = None
        is_overdue = time.monotonic() > self.start_time + STARTUP_TIMEOUT_SECONDS
        return self.parent_heartbeat is not None and not is_overdue

    def _read_heartbeat(self) -> datetime | None:
        workers = Worker.objects.filter(name=self.worker_name)
        return workers.values_list("heartbeat", flat=True).first()


def has_demand(queue: str) -> bool:
    """Return whether ``queue`` has a job. An import counts for `train`, since a run follows it."""
    return Job.objects.filter(status__in=ACTIVE_STATUSES, queue__in={queue, Queue.IMPORT}).exists()


def stop_children(children: Sequence[ChildProcess]) -> None:
    processes = [child_process.process for child_process in children if child_process.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))
        process.kill()
        process.wait()
    for child_process in children:
        child_process.release_step(crashed=False)
