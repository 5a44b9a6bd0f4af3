from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from classifier_core.errors import PatchlensError
from classifier_core.sizes import format_size
from webapp.backups import encryption, history
from webapp.backups.services.creation import write_backup
from webapp.backups.services.integrity import format_problems
from webapp.backups.services.rotation import write_scheduled_backup
from webapp.backups.services.verification import verify_backup
from webapp.backups.startup import install_exit_handlers


class Command(BaseCommand):
    help = "Write the database and all files to one zip. The site may keep running."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, nargs="?", help="the zip to create")
        modes = parser.add_mutually_exclusive_group()
        for flag, description in {
            "--verify": "check the existing backup FILE, without restoring it",
            "--generate-key": "write a new private key to FILE, and print its public key",
            "--scheduled": "with no FILE: back up into PATCHLENS_BACKUP_DIR now, and rotate",
        }.items():
            modes.add_argument(flag, action="store_true", help=description)
        parser.add_argument("--key", type=Path, help="with --verify: the private key's file")

    def handle(self, *args: Any, file: Path | None, key: Path | None, **options: Any) -> None:
        if bool(file) == options["scheduled"]:
            raise PatchlensError("Give either a file or --scheduled.")
        if key and not options["verify"]:
            raise PatchlensError("--key needs --verify. PATCHLENS_BACKUP_PUBLIC_KEYS encrypts.")
        install_exit_handlers()
        try:
            if file is None:
                self.write_scheduled()
            elif options["verify"]:
                self.verify_file(file, key)
            elif options["generate_key"]:
                public_key = encryption.generate_key_file(file)
                self.stdout.write(
                    f"Keep {file} away from this server. Without it, no encrypted backup can be "
                    f"restored. To encrypt, set:\nPATCHLENS_BACKUP_PUBLIC_KEYS={public_key}"
                )
            else:
                problems = write_backup(file)
                history.record_backup(file, len(problems), is_scheduled=False)
                self.report_backup(file, problems)
        except OSError as error:
            verb = "verified" if options["verify"] else "written"
            raise PatchlensError(f"{file} could not be {verb}: {error.strerror}.") from None

    def write_scheduled(self) -> None:
        if not (schedule := settings.BACKUP_SCHEDULE):
            raise PatchlensError("--scheduled needs PATCHLENS_BACKUP_DIR.")
        self.report_backup(*write_scheduled_backup(schedule.directory, schedule.retained_count))

    def verify_file(self, file: Path, key_path: Path | None) -> None:
        manifest = verify_backup(file, key_path)
        if manifest.problems:
            raise PatchlensError(
                f"{file} was incomplete when it was written:\n{format_problems(manifest.problems)}"
            )
        self.stdout.write(f"{file} is intact: every file in it matches its checksum.")

    def report_backup(self, file: Path, problems: list[str]) -> None:
        note = (
            "It is encrypted."
            if settings.BACKUP_PUBLIC_KEYS
            else "It holds patients' images and is not encrypted, so keep it safe."
        )
        self.stdout.write(f"Wrote {file} ({format_size(file.stat().st_size)}). {note}")
        if problems:
            raise PatchlensError(
                f"The backup is incomplete. In {settings.DATA_DIR}:\n{format_problems(problems)}\n"
                "Copy these files back from an earlier backup, or delete on the site the "
                "datasets, runs, models or cases that they belong to."
            )
