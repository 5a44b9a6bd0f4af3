"""Keep each table's highest assigned id, so that a deleted row's id is not assigned again.

A restore inserts only the surviving rows, and a migration on SQLite copies only those to a new
table. Either would lower the sequence, and URLs, printouts and the audit log would then refer to
another row.
"""

import re
from collections.abc import Iterator, Mapping

from django.apps import apps
from django.conf import settings
from django.db import connection

from webapp.audit.models import Event
from webapp.backups import rows

#: Files that are named after a row's id, by the label of its model.
ID_NAMED_FILES = {
    "predictions.Case": "cases/*/*",
    "registry.ModelVersion": "models/*",
    "datasets.Dataset": "datasets/*",
    "jobs.Job": "datasets/*/pixels/*-*.pack",
    "runs.Evaluation": "datasets/*/evaluations/*",
}
_ID_PATTERN = r"([0-9]{1,15})"


def read_high_water_marks() -> dict[str, int]:
    """Return the highest id that each table's sequence has assigned, by table name."""
    marks = {}
    with connection.cursor() as cursor:
        for table in _list_sequenced_tables():
            if connection.vendor == "sqlite":
                cursor.execute("SELECT MAX(seq) FROM sqlite_sequence WHERE name = %s", [table])
            else:
                cursor.execute(
                    "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))", [table]
                )
            marks[table] = cursor.fetchone()[0] or 0
    return marks


def raise_high_water_marks(marks: Mapping[str, int]) -> None:
    """Advance each table's sequence to at least its value in `marks`."""
    with connection.cursor() as cursor:
        for table, current_mark in read_high_water_marks().items():
            if (mark := marks.get(table, 0)) <= current_mark:
                continue
            if connection.vendor == "postgresql":
                cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, mark])
                continue
            cursor.execute("UPDATE sqlite_sequence SET seq = %s WHERE name = %s", [mark, table])
            if not cursor.rowcount:
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, mark])


def infer_high_water_marks() -> dict[str, int]:
    """Return the highest id of each table that the audit log or a file name mentions."""
    marks: dict[str, int] = {}
    for table, key in _find_used_ids():
        marks[table] = max(key, marks.get(table, 0))
    return marks


def _find_used_ids() -> Iterator[tuple[str, int]]:
    if Event._meta.db_table in connection.introspection.table_names():
        tables = {model._meta.verbose_name: model._meta.db_table for model in rows.list_models()}
        for subject in Event.objects.order_by().values_list("subject", flat=True).distinct():
            match = re.fullmatch(rf"(.+) {_ID_PATTERN}", subject)
            if match and match[1] in tables:
                yield tables[match[1]], int(match[2])
    for label, pattern in ID_NAMED_FILES.items():
        for path in settings.DATA_DIR.glob(pattern):
            if match := re.match(rf"{_ID_PATTERN}\b", path.name):
                yield apps.get_model(label)._meta.db_table, int(match[1])


def _list_sequenced_tables() -> list[str]:
    existing_tables = connection.introspection.table_names()
    return [
        model._meta.db_table
        for model in rows.list_models()
        if model._meta.auto_field and model._meta.db_table in existing_tables
    ]
