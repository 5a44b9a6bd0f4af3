from typing import Any

from django.core.management.commands import migrate
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from webapp.audit.models import Event
from webapp.backups import sequences
from webapp.jobs import scrubbing


class Command(migrate.Command):
    """Django's command, extended to keep id sequences and to erase what migrations delete."""

    def handle(self, *args: Any, **options: Any) -> None:
        recorder = MigrationRecorder(connection)
        applied_before = set(recorder.applied_migrations())
        marks = sequences.read_high_water_marks()
        try:
            super().handle(*args, **options)
        finally:
            if connection.vendor == "sqlite":
                sequences.raise_high_water_marks(marks)
        if not applied_before or applied_before == set(recorder.applied_migrations()):
            return
        sequences.raise_high_water_marks(sequences.infer_high_water_marks())
        if database_path := scrubbing.get_database_path():
            scrubbing.request_scrub(database_path)
            scrubbing.run_pending_scrub()
        elif connection.vendor == "postgresql":
            connection.cursor().execute(f"VACUUM FULL {Event._meta.db_table}")
