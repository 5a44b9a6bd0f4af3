"""Records that describe an import: skipped files, audit issues and the import report.

The field names are keys in stored datasets and in ``patchlens inspect --json``.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from classifier_core.datasets.ambiguities import Ambiguity

#: The maximum length of ``AuditIssue.names`` and ``AuditIssue.sets``. ``count`` is not capped.
MAX_LISTED = 200
#: The kind of an issue in scans of earlier releases. It is reported while there are no groups.
UNUSED_PATIENTS = "patient-column-unused"


@dataclass(frozen=True, slots=True)
class SkippedFile:
    """A file that was ignored or rejected."""

    file: str
    reason: str


@dataclass(frozen=True)
class AuditIssue:
    """One result of the dataset audit."""

    kind: str
    level: Literal["warning", "note"]
    title: str
    #: The cause, and what to do.
    message: str
    count: int = 0
    #: Images to show side by side, by ``Item.file``.
    sets: list[list[str]] = field(default_factory=list)
    #: Rows, classes, groups or files to list as text.
    names: list[str] = field(default_factory=list)
    #: The ``Choices`` fields that resolve the issue; ``fix_title`` labels the button.
    fix: dict[str, Any] | None = None
    fix_title: str = ""


@dataclass(frozen=True)
class SourceOption:
    """A selectable label source or group source."""

    #: For ``Choices.label_from`` or ``Choices.group_from``.
    value: str
    title: str
    examples: list[str] = field(default_factory=list)
    #: How many classes or groups it would give.
    count: int = 0
    #: Its (start, end) in ``ImportReport.example_path``, and its value for that image.
    span: list[int] | None = None
    example_value: str = ""


ColumnKind = Literal["category", "number", "date", "text"]


@dataclass(frozen=True)
class MetadataColumn:
    """A table column whose values are in ``Item.metadata``."""

    name: str
    kind: ColumnKind
    distinct_count: int


@dataclass(frozen=True)
class TableMatch:
    """The numbers of images and rows that a label table's key column matched."""

    file: str
    column: str
    matched_images: int
    images: int
    matched_rows: int
    rows: int
    #: For ``Choices.removed_tables``.
    key: str = ""


@dataclass(frozen=True)
class ImportReport:
    """The sources that were selected, their alternatives, and file counts."""

    statements: list[str] = field(default_factory=list)
    label_from: str = "none"
    group_from: str = "none"
    #: For each class that was renamed or merged, the classes as read that it consists of.
    class_sources: dict[str, list[str]] = field(default_factory=dict)
    #: Images whose label was set by hand and differs from the (renamed) label as read.
    relabelled_count: int = 0
    label_options: list[SourceOption] = field(default_factory=list)
    group_options: list[SourceOption] = field(default_factory=list)
    tables: list[TableMatch] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    #: The columns in ``Item.columns``, by which every run breaks its scores down.
    kept_columns: list[str] = field(default_factory=list)
    #: Columns that the scan still holds, but will lose: identifying, or of an unmatched table.
    unused_columns: list[str] = field(default_factory=list)
    has_boxes: bool = False
    #: files_seen = imported + ignored + rejected. Tables and annotation files count as imported.
    files_seen: int = 0
    files_imported: int = 0
    ambiguities: list[Ambiguity] = field(default_factory=list)
    metadata_columns: list[MetadataColumn] = field(default_factory=list)
    #: The columns that look identifying and are not kept, whether deleted already or not.
    dropped_columns: list[str] = field(default_factory=list)
    #: The path of a typical image, for pointing at a source.
    example_path: str = ""
