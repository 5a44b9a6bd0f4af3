"""A content-addressed image store: a directory of pack files (see packs.py).

Each scan writes one pack under a temporary name and renames it when complete, so a failed or
cancelled scan cannot affect another. An image that an earlier pack holds is not written again. An
erasure replaces packs under their existing names, so readers reload an index that has become stale.
"""

from __future__ import annotations

import secrets
import threading
import zlib
from bisect import bisect_left
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from classifier_core.arrays import Array
from classifier_core.atomic_write import replace_atomically, write_atomically
from classifier_core.datasets.pixels.packs import (
    DamagedPackError,
    PackRecord,
    encode_index,
    read_image,
    read_index,
)
from classifier_core.datasets.records import DocumentFormat
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Picture

_ERASED_MARGINS_FILE = "erased-margins.json"
ERASED_MARGINS_FORMAT = DocumentFormat("record of erased margins", {"margins": Margins})


class PixelStore:
    """Read losslessly stored images by digest. Threads and processes may share a store."""

    def __init__(self, directory: Path | str) -> None:
        self.directory = Path(directory)
        self._indexes: dict[Path, Array] = {}
        #: By digest, the fingerprints that ``read_dataset`` computed, so that a run can reuse them.
        self.fingerprints: dict[str, Array] = {}

    def __contains__(self, digest: str) -> bool:
        if self._find_record(digest):
            return True
        self._load_indexes()
        return self._find_record(digest) is not None

    def load_reduced(self, digest: str) -> Picture:
        """Return the image's `Picture.reduced`, which needs no decoding of a large original."""
        return self.load_image(digest, reduced=True)

    def load_image(self, digest: str, *, reduced: bool = False) -> Picture:
        """Return the verified image, or raise a `DatasetError` that names the damaged pack."""
        # The loaded index is stale if an import has added a pack or an erasure has replaced one.
        with suppress(FileNotFoundError, DamagedPackError):
            if location := self._find_record(digest):
                return read_image(*location, reduced=reduced)
        index_errors = self._load_indexes()
        with suppress(FileNotFoundError):
            if location := self._find_record(digest):
                return read_image(*location, reduced=reduced)
        message = f"The image {digest} is missing from {'/'.join(self.directory.parts[-2:])}."
        if index_errors:
            raise DatasetError(f"{message} {index_errors[0]}")
        packs = ", ".join(path.name for path in self._indexes) or "none"
        raise DatasetError(
            f"{message} Its .pack files are: {packs}. "
            "Restore them from a backup, or import the images as a new dataset."
        )

    def list_packs(self) -> list[Path]:
        return sorted(self.directory.glob("*.pack"))

    def read_erased_margins(self) -> Margins:
        """Return the margins that are erased from every stored image, and from later imports."""
        try:
            data = (self.directory / _ERASED_MARGINS_FILE).read_bytes()
        except FileNotFoundError:
            return Margins()
        return Margins(**ERASED_MARGINS_FORMAT.decode(data)["margins"])

    def write_erased_margins(self, margins: Margins) -> None:
        self.fingerprints.clear()
        data = ERASED_MARGINS_FORMAT.encode({"margins": asdict(margins)})
        write_atomically(self.directory / _ERASED_MARGINS_FILE, data)

    def _load_indexes(self) -> list[DamagedPackError]:
        """Load every intact index, and return the errors of the others."""
        indexes, errors = {}, []
        for path in self.list_packs():
            try:
                indexes[path] = read_index(path)
            except DamagedPackError as error:
                errors.append(error)
            except FileNotFoundError:
                continue
        self._indexes = indexes
        return errors

    def _find_record(self, digest: str) -> tuple[Path, PackRecord] | None:
        key = digest.encode()
        for path, index in self._indexes.items():
            row = bisect_left(index["digest"], key)
            if row < len(index) and index["digest"][row] == key:
                return path, PackRecord.from_row(index[row])
        return None


class PackWriter:
    """A context manager that writes one pack. Without ``commit`` it leaves no file.

    Parameters
    ----------
    path : Path, optional
        The pack's path, for a caller that moves it into the store later. Default: a new name in the
        store.
    """

    def __init__(self, store: PixelStore, path: Path | None = None) -> None:
        self._store = store
        self._path = path or store.directory / f"{secrets.token_hex(16)}.pack"
        self._records: dict[str, PackRecord] = {}
        self._size = 0
        self._lock = threading.Lock()

    def __enter__(self) -> PackWriter:
        with ExitStack() as stack:
            self._temporary_path = stack.enter_context(replace_atomically(self._path))
            self._file = stack.enter_context(self._temporary_path.open("w+b", buffering=1 << 20))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not self._file.closed:
            # An exception makes replace_atomically discard the pack, which has no index yet.
            with self._stack:
                raise error or RuntimeError(f"The pack {self._path} was closed without commit().")

    def __contains__(self, digest: str) -> bool:
        return digest in self._records

    @cached_property
    def erased_margins(self) -> Margins:
        return self._store.read_erased_margins()

    def add_image(self, image: Picture) -> None:
        """Append ``image`` unless its digest is already in this pack. Thread-safe."""
        digest, data = image.digest, image.to_bytes()
        checksum = zlib.crc32(data)
        with self._lock:
            if digest not in self._records:
                self._records[digest] = PackRecord(digest, self._size, len(data), checksum)
                self._size += self._file.write(data)

    def load_reduced(self, digest: str) -> Picture:
        return self.load_image(digest, reduced=True)

    def load_image(self, digest: str, *, reduced: bool = False) -> Picture:
        """Return an image from this pack, or else from the store."""
        if digest not in self._records:
            return self._store.load_image(digest, reduced=reduced)
        with self._lock:
            self._file.flush()
        return read_image(self._temporary_path, self._records[digest], reduced=reduced)

    def commit(self, retained_digests: Collection[str]) -> None:
        """Compact the pack to `retained_digests`, write its index and move it to its path."""
        records, end = [], 0
        for record in self._records.values():
            if record.digest not in retained_digests:
                continue
            if record.start != end:
                self._file.seek(record.start)
                data = self._file.read(record.size)
                self._file.seek(end)
                self._file.write(data)
            records.append(record._replace(start=end))
            end += record.size
        self._file.seek(end)
        self._file.write(encode_index(records))
        self._file.truncate()
        self._stack.close()
