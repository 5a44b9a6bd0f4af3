"""A read-only index of images, which pages filter and paginate.

It is a separate SQLite file, so rewriting 100,000 entries after an edit does not lock the site's
database, and deleting a dataset leaves no file name or patient id in that database.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from classifier_core.datasets.records import DocumentFormat
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.format_migrations.datasets import migrate_catalogue
from webapp.text_folding import fold_text


class CatalogueEntry(NamedTuple):
    """One row. The field names are the column names of stored catalogues."""

    file: str
    #: "used", "left-out", "rejected" or "ignored" in the catalogue of a dataset.
    state: str
    digest: str = ""
    label: str = ""
    group: str = ""
    split: str = ""
    #: The index of the image in the arrays of a run.
    number: int = 0
    reason: str = ""
    predicted: str = ""
    confidence: float = 0.0
    #: ``Item.id``; empty for a skipped file.
    image_id: str = ""


#: The version is SQLite's ``user_version``, which is 0 in format 1.
CATALOGUE_FORMAT = DocumentFormat("catalogue", keys={}, tables={"entries": CatalogueEntry})
_COLUMNS = ", ".join(f'"{name}"' for name in CatalogueEntry._fields)


def write_catalogue(path: Path, entries: Iterable[CatalogueEntry]) -> None:
    """Create the catalogue at ``path``. Queries preserve the order of ``entries``."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode=OFF")
        database.execute(f"PRAGMA user_version={FORMAT_VERSION}")
        database.execute(f"CREATE TABLE entries ({_COLUMNS})")
        placeholders = ", ".join("?" * len(CatalogueEntry._fields))
        database.executemany(f"INSERT INTO entries VALUES ({placeholders})", entries)


@dataclass(frozen=True)
class Catalogue:
    """A lazy query over a catalogue file. It supports ``len`` and slices, for ``Paginator``."""

    path: Path
    conditions: tuple[str, ...] = ("1",)
    values: tuple[Any, ...] = ()

    def filter_by(self, **field_values: Any) -> Catalogue:
        """Select the entries whose fields equal ``field_values``."""
        return self._add_conditions(
            [f'"{name}" = ?' for name in field_values], field_values.values()
        )

    def filter_by_text(self, text: str) -> Catalogue:
        """Select the entries whose file name contains ``text``, or whose group equals it."""
        return self._add_conditions(
            ['(instr(fold_text(file), ?) OR "group" = ?)'], [fold_text(text), text]
        )

    def filter_by_query(self, query: Mapping[str, Any]) -> Catalogue:
        """Select what the Images tab shows for the parameters show, label, split and q."""
        show = query.get("show")
        entries = self.filter_by(state="left-out" if show == "left-out" else "used")
        if show == "unlabelled":
            entries = entries.filter_by(label="")
        entries = entries.filter_by(
            **{name: value for name in ("label", "split") if (value := query.get(name))}
        )
        text = query.get("q", "").strip()
        return entries.filter_by_text(text) if text else entries

    def filter_by_run_query(self, query: Mapping[str, Any]) -> Catalogue:
        """Select one cell of a run's confusion matrix, or else its misclassified images."""
        cell = {name: value for name in ("label", "predicted") if (value := query.get(name))}
        entries = self.filter_by(state="test" if "test" in query else "validation", **cell)
        return entries if len(cell) == 2 else entries.filter_misclassified()

    def filter_by_numbers(self, numbers: list[int]) -> Catalogue:
        return self._filter_by_membership("number", numbers)

    def filter_by_image_ids(self, image_ids: Collection[str]) -> Catalogue:
        return self._filter_by_membership("image_id", image_ids)

    def sample_entries(self, entry_count: int, sample_count: int) -> list[CatalogueEntry]:
        """Return up to ``sample_count`` entries, evenly spaced over the first ``entry_count``."""
        stride = max(1, entry_count // sample_count)
        return self._add_conditions(["(rowid - 1) % ? = 0"], [stride])[:sample_count]

    def filter_misclassified(self) -> Catalogue:
        return self._add_conditions(["label != predicted"], [])

    def __len__(self) -> int:
        return int(self._select_rows("count(*)")[0][0])

    def __getitem__(self, rows: slice) -> list[CatalogueEntry]:
        start = rows.start or 0
        limit = -1 if rows.stop is None else rows.stop - start
        records = self._select_rows(_COLUMNS, f"ORDER BY rowid LIMIT {limit:d} OFFSET {start:d}")
        return [CatalogueEntry(*row) for row in records]

    def _filter_by_membership(self, column: str, values: Collection[Any]) -> Catalogue:
        return self._add_conditions([f"{column} IN ({', '.join('?' * len(values))})"], values)

    def _add_conditions(self, conditions: Iterable[str], values: Iterable[Any]) -> Catalogue:
        return replace(
            self, conditions=(*self.conditions, *conditions), values=(*self.values, *values)
        )

    def _select_rows(self, columns: str, suffix: str = "") -> list[tuple[Any, ...]]:
        query = f"SELECT {columns} FROM entries WHERE {' AND '.join(self.conditions)} {suffix}"
        uri = f"{self.path.as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            _check_format(database)
            database.create_function("fold_text", 1, fold_text, deterministic=True)
            return database.execute(query, self.values).fetchall()


def _check_format(database: sqlite3.Connection) -> None:
    """Migrate format 1, and check the columns: SQLite reads an unknown quoted name as text."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    CATALOGUE_FORMAT.check_version(version or 1)
    if version < FORMAT_VERSION:
        migrate_catalogue(database)
    columns = database.execute("SELECT * FROM entries LIMIT 0").description
    CATALOGUE_FORMAT.check_columns("entries", {name for name, *_ in columns} - {"rowid"})
