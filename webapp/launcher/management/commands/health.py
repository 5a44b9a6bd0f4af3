import socket
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from classifier_core.errors import PatchlensError
from webapp.jobs.health import check_health
from webapp.jobs.models import Worker


class Command(BaseCommand):
    help = "Succeed if the database, the broker and a worker of each queue are alive."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--worker", action="store_true", help="ask only about a worker on this machine"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        if options["worker"]:
            local_workers = Worker.objects.filter_alive().filter(
                name__endswith=f"@{socket.gethostname()}"
            )
            health = {"worker": local_workers.exists()}
        else:
            health = check_health()
        if down := [name for name, alive in health.items() if not alive]:
            raise PatchlensError(f"Unavailable: {', '.join(down)}.")
        self.stdout.write(f"Alive: {', '.join(health)}.")
