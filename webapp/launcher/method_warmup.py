"""Warm up a prediction worker for the methods in use. numba alone takes over 100 MB."""

import logging

from django.db import connection

from webapp.jobs.models import ACTIVE_STATUSES
from webapp.jobs.runner import DATABASE_CONNECTION_ERRORS, Runner
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 1


class MethodWarmer:
    """Loads the kernels of each built-in method once it has an active run or a model."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.seen_methods: set[str] = set()
        self.last_version_id = 0

    def find_new_methods(self) -> set[str]:
        """Return the names of the methods in use that no earlier call returned."""
        active_runs = Run.objects.filter(job__status__in=ACTIVE_STATUSES)
        methods = set(active_runs.values_list("method", flat=True))
        # Only new versions, because the database parses each card's JSON.
        versions = ModelVersion.objects.filter(pk__gt=self.last_version_id).order_by("pk")
        for version_id, method in versions.values_list("pk", "card_json__method"):
            self.last_version_id = version_id
            methods.add(method)
        methods -= self.seen_methods
        self.seen_methods |= methods
        return methods

    def warm_new_methods(self) -> None:
        if methods := self.find_new_methods():
            # The lock excludes a task, because two threads must not import at once.
            with self.runner.task_lock:
                from classifier_core.runs.warmup import warm_prediction

                warm_prediction(methods)

    def run_polling_loop(self) -> None:
        while not self.runner.stop_event.wait(POLL_INTERVAL_SECONDS):
            try:
                self.warm_new_methods()
            except DATABASE_CONNECTION_ERRORS:
                connection.close()
            except Exception:
                logger.exception("The warm-up failed, so the first prediction will be slower")
