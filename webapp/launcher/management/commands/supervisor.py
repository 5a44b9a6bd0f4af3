from typing import Any

from django.core.management import BaseCommand

from webapp.backups import startup
from webapp.jobs.models import Queue
from webapp.launcher.consumer import start_supervisor
from webapp.launcher.processes import POLL_INTERVAL_SECONDS, OnDemandWorker, stop_children


class Command(BaseCommand):
    help = "Recover lost work, run the periodic tasks, and start an import worker on demand."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        startup.wait_for_migration()
        stop_event = startup.create_stop_event()
        import_worker = OnDemandWorker(Queue.IMPORT)
        try:
            start_supervisor(stop_event)
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                import_worker.restart_if_dead()
        finally:
            stop_children([import_worker])
