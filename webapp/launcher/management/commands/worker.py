import logging
import os
import subprocess
import threading
import time
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from celery import signals
from django.core.management import BaseCommand
from django.db import connection

from classifier_core.allocator import retain_freed_memory
from webapp import environment
from webapp.backups import startup
from webapp.celery import app
from webapp.jobs import dispatch
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Queue
from webapp.jobs.runner import DATABASE_CONNECTION_ERRORS, Runner, get_runner
from webapp.jobs.supervisor import remove_worker
from webapp.launcher import child
from webapp.launcher.consumer import configure_worker
from webapp.launcher.method_warmup import MethodWarmer
from webapp.launcher.processes import IDLE_EXIT_STATUS, has_demand

logger = logging.getLogger(__name__)


class Command(BaseCommand):
    help = "Run a Celery worker for one queue."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("queue", choices=Queue.values)
        parser.add_argument("--name", help=SUPPRESS)
        parser.add_argument("--exit-when-idle", action="store_true", help=SUPPRESS)
        parser.add_argument("--compile", action="store_true", help=SUPPRESS)

    def handle(self, *args: Any, queue: str, name: str | None, **options: Any) -> None:
        runner = get_runner()
        runner.assign_queue(queue, name)
        if not name:
            startup.wait_for_migration()
        startup.configure_temporary_directory()
        if queue != Queue.PREDICT:
            # Imports and training use every core, and must yield to pages and predictions.
            child.lower_priority(5 if queue == Queue.IMPORT else 10)
        worker_options = configure_worker(queue, runner.name)
        get_job_kinds()
        heartbeat_thread = threading.Thread(target=runner.run_heartbeat_loop, daemon=True)
        heartbeat_thread.start()
        compiler = None
        if environment.read_flag("PATCHLENS_WARM_UP", default=True):
            if queue == Queue.TRAIN and (options["compile"] or not name):
                # Another process fills the cache of compiled kernels, so that no job waits for it.
                compiler = child.spawn_command("compile")
                threading.Thread(target=compiler.wait, daemon=True).start()
            _warm_up(runner)
        if options["exit_when_idle"]:
            retain_freed_memory()
            idle_seconds = environment.read_positive_integer("PATCHLENS_WORKER_IDLE_SECONDS", 20)
            threading.Thread(
                target=_exit_when_idle, args=(runner, idle_seconds, compiler), daemon=True
            ).start()
        signals.worker_ready.connect(lambda **_: dispatch.send_ready_steps(queue), weak=False)
        signals.worker_shutting_down.connect(lambda **_: runner.stop_event.set(), weak=False)
        app.Worker(quiet=True, redirect_stdouts=False, **worker_options).start()
        runner.stop_event.set()
        heartbeat_thread.join(2)
        remove_worker(runner.name, crashed=False)


def _warm_up(runner: Runner) -> None:
    try:
        if runner.queue == Queue.PREDICT:
            warmer = MethodWarmer(runner)
            polling_thread = threading.Thread(target=warmer.run_polling_loop, daemon=True)
            # Not earlier, because Celery imports modules until then.
            signals.worker_ready.connect(lambda **_: polling_thread.start(), weak=False)
            warmer.warm_new_methods()
        for job_kind in get_job_kinds().values():
            if job_kind.queue == runner.queue:
                job_kind.warm_up()
    except Exception:
        logger.exception("The warm-up failed, so the first job will be slower")


def _exit_when_idle(
    runner: Runner, idle_seconds: int, compiler: subprocess.Popen[bytes] | None
) -> None:
    """Exit once the queue has had no job for ``idle_seconds``, and ``compiler`` has finished."""
    while True:
        time.sleep(0.5)
        try:
            if has_demand(runner.queue):
                runner.last_active_time = time.monotonic()
        except DATABASE_CONNECTION_ERRORS:
            connection.close()
            continue
        is_compiling = compiler is not None and compiler.returncode is None
        is_idle = time.monotonic() > runner.last_active_time + idle_seconds
        # The lock excludes a claim. The supervisor resends a message that was just received.
        if is_idle and not is_compiling and runner.task_lock.acquire(blocking=False):
            os._exit(IDLE_EXIT_STATUS)
