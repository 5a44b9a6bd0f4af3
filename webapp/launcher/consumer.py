"""Run Celery's worker and beat inside a ``patchlens`` process."""

import threading
import warnings
from importlib import import_module
from typing import Any

from celery import beat, signals
from celery.exceptions import SecurityWarning

from webapp.celery import IS_EMBEDDED_BROKER, MAINTENANCE_QUEUE, app
from webapp.jobs.models import Queue
from webapp.jobs.runner import generate_worker_name
from webapp.jobs.supervisor import run_recovery_loop
from webapp.launcher.beat_scheduler import QuietScheduler

# A poll of the embedded broker costs about 1 ms, and only predictions need low latency.
POLL_SECONDS = {Queue.PREDICT: 0.04, Queue.IMPORT: 0.05, Queue.TRAIN: 0.2, MAINTENANCE_QUEUE: 0.5}


def configure_worker(queue: str, name: str) -> dict[str, Any]:
    """Prepare this process to consume ``queue``, and return the options for Celery's worker."""
    if IS_EMBEDDED_BROKER:
        from kombu.transport.sqlalchemy import Transport

        # As a transport option it would be passed on to SQLAlchemy, which refuses it.
        Transport.polling_interval = POLL_SECONDS[queue]
    # Any receiver at all keeps Celery from replacing the site's log format.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Under root it would advise an option that this command does not have.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    # Imported first: Celery's loader would prefer a tasks.py in the working directory.
    import_module("tasks")
    # Now, because two threads must not import at once.
    app.loader.import_default_modules()
    app.finalize()
    return {
        "hostname": name,
        "queues": [queue],
        "without_gossip": True,
        "without_mingle": True,
        "without_heartbeat": IS_EMBEDDED_BROKER,
    }


def start_supervisor(stop_event: threading.Event) -> None:
    """Start the recovery loop, beat, and the consumer of beat's tasks, each in a daemon thread."""
    options = configure_worker(MAINTENANCE_QUEUE, generate_worker_name(MAINTENANCE_QUEUE))
    # The solo pool, because a pool thread would delay the process's exit.
    worker = app.WorkController(pool_cls="solo", **options)
    # In memory: the default would write its state to the working directory.
    scheduler = beat.Service(app, scheduler_cls=QuietScheduler)
    for target in (lambda: run_recovery_loop(stop_event), worker.start, scheduler.start):
        threading.Thread(target=target, daemon=True).start()
