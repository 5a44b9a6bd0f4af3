"""Classify and parse the non-image files of an upload: tables, annotations, class lists."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from classifier_core.annotations import formats
from classifier_core.datasets.audit_issues import SkippedFile
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.tables.box_tables import split_box_table
from classifier_core.datasets.tables.conventions import (
    add_file_column,
    decode_one_hot_labels,
    name_classes,
    read_single_column,
    read_split_list,
)
from classifier_core.datasets.tables.json_tables import read_json_table
from classifier_core.datasets.tables.parsing import TABLE_EXTENSIONS, LabelTable, read_tables
from classifier_core.errors import DatasetError
from classifier_core.text import decode_text, is_unicode

_PLACEHOLDER_TABLE = re.compile(r"sample[ _-]?submission[^/]*$", re.I)
_TEXT_SAMPLE_BYTES = 1 << 16
#: By the pattern of the file name.
_REMEDIES = {
    r"\.(czi|nd2|lif|oi[bfr]|vsi|mrxs|ims|zvi|dm[34]|isyntax|e2e|fda|dng|cr[23]|nef|arw|jxl)$": (
        "Export it as OME-TIFF, TIFF or PNG."
    ),
    r"\.(mh[ad]|nhdr|hdr|img|mg[hz]|mnc|mrc)$": "Export it as NIfTI, NRRD or DICOM.",
    r"\.(h5|hdf5?|pkl|pickle|pt|tfrec(ords?)?|lmdb)$|-ubyte(\.gz)?$": (
        "Save its images and labels as .npz."
    ),
    r"\.(parquet|feather|arrow|sav|dta|sas7bdat|rds|rdata|arff|numbers|xlsb|accdb|mdb|sqlite3?)$"
    r"|\.[ct]sv\.(gz|bz2|xz)$": "Save its table as CSV or xlsx.",
    r"\.(roi|qpdata|ndpa|annotations)$": "Export its objects as GeoJSON, COCO or a table of boxes.",
}


@dataclass
class DocumentCollector:
    """Accumulates the parsed non-image files of one upload, and those that were skipped."""

    #: The index of the upload, from 0.
    upload_index: int
    #: Includes the class lists of earlier uploads.
    class_lists: dict[str, list[str]]
    tables: list[LabelTable] = field(default_factory=list)
    annotations: list[formats.Annotation] = field(default_factory=list)
    ignored: list[SkippedFile] = field(default_factory=list)
    rejected: list[SkippedFile] = field(default_factory=list)
    damaged_box_files: list[str] = field(default_factory=list)
    #: The tables that are not Unicode, whose code page was guessed.
    guessed_files: list[str] = field(default_factory=list)
    #: Rejected tables of one column, which may list a class or label an array stack by row order.
    single_columns: list[LabelTable] = field(default_factory=list)
    has_explicit_table: bool = False
    has_keypoints: bool = False

    def add_explicit_table(self, path: Path) -> None:
        """Read the label table at ``path``. Label tables inside the upload are then ignored."""
        try:
            data = path.read_bytes()
            if json_table := read_json_table(path.name, data):
                self.tables.append(replace(json_table, upload_index=self.upload_index))
            elif path.suffix.lower() in (".json", ".jsonl"):
                raise DatasetError(
                    "It holds no label table. Give a list of records, each with a file and a label."
                )
            else:
                self._add_tables(path.name, data)
        except OSError:
            raise DatasetError(f"The label table “{path}” cannot be opened. Check it.") from None
        except DatasetError as error:
            raise DatasetError(f"“{path.name}”: {error}") from None
        self.has_explicit_table = True

    def add_file(self, name: str, data: bytes) -> None:
        try:
            if reason := self._parse_file(name, data):
                self.ignored.append(SkippedFile(name, reason))
        except DatasetError as error:
            self.rejected.append(SkippedFile(name, str(error)))
            if not self.has_explicit_table and (table := read_single_column(name, data)):
                self.single_columns.append(replace(table, upload_index=self.upload_index))
            if not name.lower().endswith(TABLE_EXTENSIONS) and not _find_remedy(name):
                self.damaged_box_files.append(name)

    def accept_linked_columns(self) -> None:
        """Turn the ``single_columns`` that have gained a key or a class into tables."""
        self.tables = name_classes(self.tables)
        linked = {t.file: t for t in name_classes(self.single_columns) if len(t.header) > 1}
        self.tables += linked.values()
        self.rejected = [skipped for skipped in self.rejected if skipped.file not in linked]

    def add_array_tables(self, tables: list[LabelTable]) -> None:
        """Add the labels that array files hold. An explicit table replaces all but their split."""
        for table in tables:
            table = table.select_columns({"file", "split"}) if self.has_explicit_table else table
            if len(table.header) > 1:
                self.tables.append(replace(table, upload_index=self.upload_index))

    def list_annotations(self) -> list[formats.Annotation]:
        """Return the annotations. A ``data.yaml`` anywhere in the upload can declare keypoints."""
        if not self.has_keypoints:
            return self.annotations
        return [replace(each, boxes=each.pose_boxes or each.boxes) for each in self.annotations]

    def _parse_file(self, name: str, data: bytes) -> str | None:
        """Add the content of a file and return None, or return the reason to ignore it."""
        lower = name.lower()
        if (names := formats.read_class_list(name, data)) is not None:
            self.class_lists[name] = names
            self.has_keypoints |= formats.declares_keypoints(data)
        elif annotations := formats.read_annotations(name, data):
            self.annotations += annotations
        elif json_table := read_json_table(name, data):
            if self.has_explicit_table:
                return "Another label table was given."
            self.tables.append(replace(json_table, upload_index=self.upload_index))
        elif split_list := read_split_list(name, data):
            self.tables.append(replace(split_list, upload_index=self.upload_index))
        elif _PLACEHOLDER_TABLE.search(name):
            return "A competition's form, with made-up labels."
        elif lower.endswith(TABLE_EXTENSIONS) or _is_text_table(lower, data):
            if not self._add_tables(name, data):
                return "Another label table was given."
        elif remedy := _find_remedy(name):
            raise DatasetError(f"This format is not read. {remedy}")
        else:
            if lower.endswith((".txt", ".xml", ".json")):
                self.damaged_box_files.append(name)
            return "Not an image, a label table or a box file."
        return None

    def _add_tables(self, name: str, data: bytes) -> bool:
        """Add the tables in a file, and return whether any was accepted."""
        tables, annotations = [], []
        for table in read_tables(name, data):
            if not table.rows:
                continue
            if parts := split_box_table(table):
                annotations += parts[0]
                tables.append(parts[1])
            elif not self.has_explicit_table:
                tables.append(add_file_column(decode_one_hot_labels(table)))
        if tables and not data.startswith(b"PK") and not is_unicode(data):
            self.guessed_files.append(name)
        self.annotations += annotations
        self.tables += [replace(table, upload_index=self.upload_index) for table in tables]
        return bool(tables)


def _find_remedy(name: str) -> str | None:
    """Return what to export in place of a file whose format is known, but is not read."""
    matches = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, name, re.I))
    return next(matches, None)


def _is_text_table(name: str, data: bytes) -> bool:
    """Return whether a .txt file is tab-separated, or has an image name on most lines."""
    if not name.endswith(".txt"):
        return False
    lines = decode_text(data[:_TEXT_SAMPLE_BYTES]).splitlines()[:20]
    rows = [re.split(r"[\t,; ]+", line.strip()) for line in lines]
    named = [row for row in rows if any(map(IMAGE_EXTENSION.search, row))]
    is_tabbed = all("\t" in line for line in lines[-2:])
    return len(lines) > 1 and (is_tabbed or 2 * sum(len(row) > 1 for row in named) >= len(rows))
