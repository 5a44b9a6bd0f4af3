"""Insert many rows faster than ``bulk_create``, which compiles SQL for each value."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models


class RowBuffer:
    """Unsaved rows of one model. They are converted when added, so the transaction is short."""

    def __init__(self, model: type[models.Model]) -> None:
        self._table = model._meta.db_table
        self._columns: dict[models.Field[Any, Any], list[Any]] = {
            field: [] for field in model._meta.concrete_fields if not field.primary_key
        }

    def add_rows(self, rows: Sequence[models.Model]) -> None:
        connection = connections[DEFAULT_DB_ALIAS]
        for field, column in self._columns.items():
            column += _prepare_column(field, rows, connection)

    def insert_rows(self, **shared_values: Any) -> None:
        """Insert the rows in order, with ``shared_values`` in place of those fields' values."""
        connection = connections[DEFAULT_DB_ALIAS]
        columns = [
            [field.get_db_prep_save(shared_values[field.name], connection)] * len(column)
            if field.name in shared_values
            else column
            for field, column in self._columns.items()
        ]
        quote_name = connection.ops.quote_name
        names = ", ".join(quote_name(str(field.column)) for field in self._columns)
        placeholders = ", ".join(["%s"] * len(columns))
        with connection.cursor() as cursor:
            cursor.executemany(
                f"INSERT INTO {quote_name(self._table)} ({names}) VALUES ({placeholders})",
                list(zip(*columns, strict=True)),
            )


def _prepare_column(
    field: "models.Field[Any, Any]", rows: Sequence[models.Model], connection: Any
) -> list[Any]:
    """Return the database's value for each row, converting an object that rows share only once."""
    if type(field).pre_save is models.Field.pre_save:
        values = list(map(attrgetter(field.attname), rows))
    else:
        values = [field.pre_save(row, True) for row in rows]
    distinct = dict(zip(map(id, values), values, strict=True))
    prepared = {key: field.get_db_prep_save(value, connection) for key, value in distinct.items()}
    return [prepared[id(value)] for value in values]
