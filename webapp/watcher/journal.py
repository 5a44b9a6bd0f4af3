"""The watcher's durable record of the files that it sent and the specimens that are open."""

import sqlite3
from pathlib import Path
from typing import NamedTuple

from classifier_core.errors import PatchlensError

_SCHEMA = """
CREATE TABLE IF NOT EXISTS sent_files (path TEXT PRIMARY KEY, signature TEXT, digest TEXT);
CREATE TABLE IF NOT EXISTS open_specimens (reference TEXT PRIMARY KEY);
"""


class SentFile(NamedTuple):
    #: Its size and modification time.
    signature: str
    #: The hash of its path and content, which is also its idempotency key.
    digest: str


class Journal:
    """A SQLite file, mirrored in memory. Each change is committed at once."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        try:
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise PatchlensError(f"--state {path} cannot be used: {error}.") from None
        rows = self._database.execute("SELECT path, signature, digest FROM sent_files")
        self.sent_files = {name: SentFile(*values) for name, *values in rows}
        rows = self._database.execute("SELECT reference FROM open_specimens")
        self.open_references = {reference for (reference,) in rows}

    def record_file(self, name: str, sent_file: SentFile) -> None:
        self._database.execute("REPLACE INTO sent_files VALUES (?, ?, ?)", [name, *sent_file])
        self.sent_files[name] = sent_file

    def open_specimen(self, reference: str) -> None:
        self._database.execute("INSERT OR IGNORE INTO open_specimens VALUES (?)", [reference])
        self.open_references.add(reference)

    def close_specimen(self, reference: str) -> None:
        self._database.execute("DELETE FROM open_specimens WHERE reference = ?", [reference])
        self.open_references.remove(reference)

    def close(self) -> None:
        self._database.close()
