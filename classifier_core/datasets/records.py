"""Declared, versioned JSON documents, whose records are stored as named columns.

The version, the keys and the column names are checked once for each file, never for each row.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar

from classifier_core.errors import DamagedRecordError, DatasetError
from classifier_core.format_migrations import FORMAT_VERSION, FormatError, check_format_version

Record = TypeVar("Record")
Document = dict[str, Any]
#: Columns of equal length, by name.
Table = dict[str, list[Any]]

_VERSION_KEY = "format"


@dataclass(frozen=True)
class DocumentFormat:
    """The declaration of one kind of stored file."""

    name: str
    #: Each top-level key, with the type of its value.
    keys: Mapping[str, Any]
    #: The further keys that hold a ``Table``, each with the dataclass whose fields are its columns.
    tables: Mapping[str, type] = field(default_factory=dict)
    #: The value of each key, or "table.column", that files of earlier releases lack.
    added: Mapping[str, Any] = field(default_factory=dict)

    def encode(self, document: Document) -> bytes:
        self._check_names(document)
        return json.dumps(
            {_VERSION_KEY: FORMAT_VERSION, **document}, separators=(",", ":")
        ).encode()

    def decode(self, data: bytes, migrate: Callable[[Document], Document] = dict) -> Document:
        """Parse ``data``, and pass it through ``migrate`` if it has format 1.

        Raises
        ------
        DatasetError
            If it has a newer version, or if its keys or columns are not the declared ones.
        """
        with self.report_damage():
            document = dict(json.loads(data))
            version = document.pop(_VERSION_KEY, 1)
            self.check_version(version)
            if version < FORMAT_VERSION:
                document = migrate(document)
            self._fill_added_values(document)
            self._check_names(document)
        return document

    def _fill_added_values(self, document: Document) -> None:
        for name, value in self.added.items():
            key, _, column = name.partition(".")
            if not column:
                document.setdefault(key, copy(value))
            elif column not in document[key]:
                document[key][column] = [copy(value) for _ in next(iter(document[key].values()))]

    @contextmanager
    def report_damage(self) -> Iterator[None]:
        """Convert the errors of parsing corrupt content to DatasetError."""
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._build_damage_error(f"{type(error).__name__} while parsing it") from error

    def check_version(self, version: int, file_name: str = "") -> None:
        try:
            check_format_version(version, f"The {self.name} {file_name}".strip())
        except FormatError as error:
            raise DatasetError(str(error)) from None

    def check_columns(self, key: str, names: Collection[str]) -> None:
        """Raise DatasetError unless ``names`` are the declared columns of the table ``key``."""
        self._compare_names(f"columns of “{key}”", names, list_columns(self.tables[key]))

    def _check_names(self, document: Document) -> None:
        self._compare_names("keys", document, [*self.keys, *self.tables])
        for key in self.tables:
            self.check_columns(key, document[key])
            if len(set(map(len, document[key].values()))) > 1:
                raise self._build_damage_error(f"the columns of “{key}” differ in length")

    def _compare_names(self, title: str, names: Collection[str], expected: Collection[str]) -> None:
        if differing := sorted({*names} ^ {*expected}):
            raise self._build_damage_error(f"missing or unknown {title}: {', '.join(differing)}")

    def _build_damage_error(self, cause: str) -> DamagedRecordError:
        return DamagedRecordError(
            f"This {self.name} is damaged ({cause}). Restore it from a backup."
        )


def list_columns(record_type: Any) -> list[str]:
    """Return the field names of a dataclass or a named tuple."""
    return list(getattr(record_type, "_fields", None) or (f.name for f in fields(record_type)))


def to_table(records: Sequence[Any], record_type: type) -> Table:
    return {name: list(map(attrgetter(name), records)) for name in list_columns(record_type)}


def from_table(table: Mapping[str, Iterable[Any]], record_type: type[Record]) -> list[Record]:
    return list(map(record_type, *(table[name] for name in list_columns(record_type))))


def restore_boxes(table: Table) -> Table:
    """Return ``table`` with tuples in its column "box", which JSON stores as lists."""
    return table | {"box": [box and tuple(box) for box in table["box"]]}
