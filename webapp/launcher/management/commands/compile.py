from typing import Any

from django.core.management import BaseCommand

from classifier_core.runs.warmup import compile_default_kernels, compile_paper_kernels
from webapp.launcher.child import LOWEST_PRIORITY, lower_priority


class Command(BaseCommand):
    help = "Compile the kernels now, rather than during the first run."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        compile_default_kernels()
        # A first run needs none of the others, so they take only the time that it leaves idle.
        lower_priority(LOWEST_PRIORITY)
        compile_paper_kernels()
