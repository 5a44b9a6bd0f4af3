from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from classifier_core.errors import PatchlensError
from webapp.audit.services import record_event
from webapp.backups.services.integrity import format_problems
from webapp.backups.services.restoration import restore_backup
from webapp.backups.startup import install_exit_handlers, wait_for_database


class Command(BaseCommand):
    help = "Fill an empty, stopped installation from a backup, on either database."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="a zip that `patchlens backup` wrote")
        parser.add_argument("--key", type=Path, help="the private key's file, if it is encrypted")

    def handle(self, *args: Any, **options: Any) -> None:
        file = options["file"]
        wait_for_database()
        install_exit_handlers()
        try:
            problems = restore_backup(file, options["key"])
        except OSError as error:
            raise PatchlensError(f"{file} could not be restored: {error.strerror}.") from None
        record_event(None, "backup.restored")
        if problems:
            raise PatchlensError(
                f"{file} is incomplete:\n{format_problems(problems)}\nEverything else is now in "
                f"{settings.DATA_DIR}. Copy these files there from an earlier backup."
            )
        self.stdout.write(f"Restored {file} into {settings.DATA_DIR}.")
