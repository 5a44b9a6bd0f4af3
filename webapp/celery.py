"""The Celery app, on Redis or on a SQLite file of its own: its routes and its beat schedule.

The site refers to tasks by name, since it may not import ``tasks``.
"""

import os
import sqlite3
import time
from datetime import UTC, datetime, timedelta

from celery import Celery
from celery.schedules import schedule
from django.conf import settings

# `celery -A webapp` imports this module without the `patchlens` command.
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")

IS_EMBEDDED_BROKER = settings.BROKER_URL.startswith("sqla+")
REDIS_OPTIONS = {
    "max_retries": 0,
    "socket_connect_timeout": 2,
    "socket_timeout": 10,
    # With it, kombu acknowledges through Redis, and a worker whose acknowledgement fails counts
    # as busy for ever. The supervisor resends lost messages instead.
    "ack_emulation": False,
}
MAINTENANCE_QUEUE = "maintenance"
TASK_ROUTES = {
    "tasks.datasets.*": {"queue": "import"},
    "tasks.training.*": {"queue": "train"},
    "tasks.predictions.*": {"queue": "predict"},
    "tasks.maintenance.*": {"queue": MAINTENANCE_QUEUE},
}
#: Each of these tasks in ``tasks.maintenance`` runs at start-up, and then at its interval.
MAINTENANCE_INTERVALS = {
    "erase_deleted_data": timedelta(seconds=2),
    "deliver_webhooks": timedelta(seconds=5),
    "synchronize_contributions": timedelta(seconds=15),
    "send_emails": timedelta(seconds=30),
    "check_site_health": timedelta(minutes=1),
    "start_scheduled_backup": timedelta(minutes=1),
    "publish_pending_labels": timedelta(minutes=1),
    "purge_abandoned_attempts": timedelta(minutes=1),
    "purge_delivered_messages": timedelta(minutes=1),
    "purge_expired_columns": timedelta(minutes=1),
    "purge_expired_sign_ins": timedelta(minutes=1),
    "purge_temporary_files": timedelta(minutes=1),
    "purge_orphaned_files": timedelta(minutes=5),
    "prune_run_files": timedelta(minutes=10),
    "purge_abandoned_uploads": timedelta(minutes=10),
    "purge_expired_cases": timedelta(minutes=10),
    "resume_erasures": timedelta(minutes=10),
    "check_model_drift": timedelta(hours=1),
    "purge_expired_notifications": timedelta(hours=1),
    "correct_format_1_runs": timedelta(hours=1),
    "purge_deleted_models": timedelta(hours=1),
    "purge_orphaned_packs": timedelta(hours=1),
    "purge_stale_jobs": timedelta(hours=1),
}


def connect_embedded_broker() -> sqlite3.Connection:
    """Open the broker's file by its path.

    No URL encodes every path: kombu splits at ``;`` and SQLAlchemy at ``?``, and only
    SQLAlchemy 2.1 and later decode ``%`` escapes.
    """
    # SQLAlchemy's pool lends a connection to one thread at a time.
    database = sqlite3.connect(settings.BROKER_FILE, timeout=30, check_same_thread=False)
    # In WAL mode a power cut can then lose only messages, which the supervisor resends.
    database.execute("PRAGMA synchronous=NORMAL")
    return database


def read_monotonic_clock() -> datetime:
    """Return the time for beat, which would pause for as long as the wall clock was set back."""
    return datetime.fromtimestamp(time.monotonic(), UTC)


app = Celery("patchlens", broker=settings.BROKER_URL, fixups=[])
app.conf.update(
    include=["tasks.datasets", "tasks.maintenance", "tasks.predictions", "tasks.training"],
    task_routes=TASK_ROUTES,
    beat_schedule={
        name: {
            "task": f"tasks.maintenance.{name}",
            "schedule": schedule(interval, nowfun=read_monotonic_clock),
            "last_run_at": read_monotonic_clock() - interval,
        }
        for name, interval in MAINTENANCE_INTERVALS.items()
    },
    accept_content=["json"],
    task_ignore_result=True,
    result_expires=None,
    # A busy worker reserves nothing, so the next message reaches an idle one.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    worker_concurrency=1,
    # Only Redis has the broadcasts that `celery inspect` and Flower need. There the task runs in a
    # thread, so that a busy worker still replies.
    worker_pool="solo" if IS_EMBEDDED_BROKER else "threads",
    worker_enable_remote_control=not IS_EMBEDDED_BROKER,
    worker_send_task_events=not IS_EMBEDDED_BROKER,
    worker_hijack_root_logger=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    # A request must not wait for a broker that is down: the supervisor resends the message.
    task_publish_retry=False,
    broker_transport_options={"creator": connect_embedded_broker}
    if IS_EMBEDDED_BROKER
    else REDIS_OPTIONS,
)
