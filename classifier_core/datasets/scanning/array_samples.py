"""The labels of arrays: their variables, .npy files that belong together, and tables by row."""

import posixpath
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from classifier_core.datasets.paths import get_stem
from classifier_core.datasets.scan import ImageFile, hash_identifier
from classifier_core.datasets.sources.traversal import Entry
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.images.decoders.array_layout import is_conventional_name

#: Fewer files are more likely the splits, classes or batches of a dataset.
_MIN_PATIENT_FILES = 8
_MIN_STACK_ROWS = 5

#: The values of one image's variables, by heading. The first heading is "file".
Record = dict[str, str]


class SiblingArrays(ExitStack):
    """Spools array files until the files that hold their labels have arrived."""

    def __init__(self) -> None:
        super().__init__()
        self._directory: Path | None = None
        self._files: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        self._stacks: list[tuple[Entry, Path]] = []
        #: Of all array files, deferred or not.
        self.names: list[str] = []

    def defer_entry(self, entry: Entry) -> bool:
        """Keep ``entry`` if it is like ``X_train.npy`` or one of the first arrays, and say so."""
        stem, extension = posixpath.splitext(entry.name.lower())
        if extension not in (".npy", ".npz", ".mat") or not entry.data:
            return False
        self.names.append(entry.name)
        is_sibling = extension == ".npy" and is_conventional_name(posixpath.basename(stem))
        if not is_sibling and len(self.names) >= _MIN_PATIENT_FILES:
            return False
        if self._directory is None:
            self._directory = Path(tempfile.mkdtemp())
            self.callback(shutil.rmtree, self._directory)
        path = self._directory / str(len(self.names))
        path.write_bytes(entry.data)
        if is_sibling:
            self._files[posixpath.dirname(entry.name)].append((entry.name, path))
        else:
            self._stacks.append((replace(entry, data=b""), path))
        return True

    def iterate_groups(self) -> Iterator[list[tuple[str, Path]]]:
        """Yield the name and the spooled path of each sibling, a list for each directory."""
        return map(sorted, self._files.values())

    def iterate_stacks(self) -> Iterator[Entry]:
        """Yield the deferred files that are no siblings."""
        return (replace(entry, data=path.read_bytes()) for entry, path in self._stacks)


def find_ordered_tables(tables: Sequence[LabelTable], names: Sequence[str]) -> list[LabelTable]:
    """Return the tables that may each have a row for every image of one array file in ``names``."""
    if not 0 < len(names) <= min(len(tables), _MIN_PATIENT_FILES - 1):
        return []
    stems = set(map(get_stem, names))
    return [
        table
        for table in tables
        if len(table.rows) >= _MIN_STACK_ROWS
        and not any(get_stem(cell).partition("#")[0] in stems for r in table.rows for cell in r)
        and not any(_is_shuffled_index(table.get_column(name)) for name in table.header)
    ]


def link_rows(tables: Sequence[LabelTable], collections: Sequence[Sequence[ImageFile]]) -> None:
    """Name the images in each of ``tables`` that is the only one as long as exactly one stack."""
    stacks: dict[str, list[str]] = defaultdict(list)
    for image in (image for images in collections for image in images):
        stacks[image.path.rpartition("#")[0]].append(image.path)
    row_counts = [len(table.rows) for table in tables]
    for table in tables:
        found = [paths for paths in stacks.values() if len(paths) == len(table.rows)]
        if len(found) == row_counts.count(len(table.rows)) == 1:
            table.header.append("image by row order")
            for row, path in zip(table.rows, found[0], strict=True):
                row.append(path)


def _is_shuffled_index(cells: list[str]) -> bool:
    """Return whether ``cells`` number the rows in another order, so that row order is doubtful."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    orders = [list(range(start, start + len(cells))) for start in (0, 1)]
    return numbers not in orders and sorted(numbers) in orders


def link_collections(collections: Sequence[Sequence[ImageFile]], key: bytes) -> None:
    """Keep the samples of each file in one fold, if the files are so many as to be patients."""
    if len(collections) >= _MIN_PATIENT_FILES:
        for images in collections:
            uid_hash = hash_identifier(images[0].frames[0].digest, key)
            for image in images:
                image.uid_hashes = [uid_hash]


def build_tables(records: Iterable[Record]) -> list[LabelTable]:
    """Return one table for all ``records`` with the same headings."""
    rows_by_header: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for record in records:
        rows_by_header[tuple(record)].append(list(record.values()))
    tables = []
    for header, rows in sorted(rows_by_header.items()):
        # Without a directory, so that the rows' paths are relative to the upload.
        first_file = posixpath.basename(min(row[0] for row in rows)).partition("#")[0]
        lines = list(range(1, len(rows) + 1))
        tables.append(LabelTable(f"{first_file} (variables)", list(header), sorted(rows), lines))
    return tables
