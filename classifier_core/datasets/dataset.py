"""The imported dataset: its items and fields, and their JSON serialisation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from natsort import natsorted, ns

from classifier_core.arrays import Array
from classifier_core.atomic_write import write_atomically
from classifier_core.datasets.ambiguities import Ambiguity
from classifier_core.datasets.audit_issues import (
    AuditIssue,
    ColumnKind,
    ImportReport,
    MetadataColumn,
    SkippedFile,
    SourceOption,
    TableMatch,
)
from classifier_core.datasets.label_provenance import Provenance
from classifier_core.datasets.metadata import Value, parse_values
from classifier_core.datasets.paths import SplitName as SplitName
from classifier_core.datasets.patient_ids import count_patients
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.datasets.records import DocumentFormat, from_table, restore_boxes, to_table
from classifier_core.datasets.tables.columns import canonicalize_heading
from classifier_core.errors import DatasetError
from classifier_core.evaluation.groups import label_connected_groups
from classifier_core.format_migrations.datasets import migrate_dataset
from classifier_core.image_ids import derive_image_id
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Box as Box
from classifier_core.text import quote_names


# Treated as immutable. frozen=True would make construction five times slower.
@dataclass(slots=True)
class Item:
    """One image to classify: a file, a frame of one, or a crop of a field."""

    #: The name that users see; unique within a dataset.
    file: str
    #: The hash of its pixels, and their address in the store.
    digest: str
    #: The file that it came from. The frames or crops of one file share a fold.
    source: str
    width: int
    height: int
    label: str | None = None
    #: The patient, specimen or sample, if known; failing that, a crop's field.
    group: str | None = None
    split: SplitName | None = None
    #: Exact and near copies share this key; None if the image has no copy.
    copy_set: str | None = None
    #: A crop's (x0, y0, x1, y1) in its field, in pixels.
    box: Box | None = None
    #: The values of the retained label table columns, by heading.
    columns: dict[str, str] = field(default_factory=dict)
    depth: str = "8-bit"
    #: Equal for the images of one DICOM study or series. It links folds, but is not a patient.
    study: int | None = None
    #: What edits and predictions refer to. It never changes; by default it is derived.
    id: str = ""
    #: The non-empty values of ``Dataset.columns``, as text.
    metadata: dict[str, str] = field(default_factory=dict)
    #: How ``label`` was obtained; None if it was imported.
    provenance: Provenance | None = None

    def __post_init__(self) -> None:
        self.id = self.id or derive_image_id(self.digest, self.file)


@dataclass(frozen=True, slots=True)
class WholeField:
    """A microscope field. Its objects are the items whose ``source`` is its ``file``."""

    file: str
    digest: str
    width: int
    height: int
    group: str | None = None
    split: SplitName | None = None
    copy_set: str | None = None
    #: Equal for the images of one DICOM study or series. It links folds, but is not a patient.
    study: int | None = None

    @property
    def id(self) -> str:
        return derive_image_id(self.digest, self.file)


DATASET_FORMAT = DocumentFormat(
    "dataset record",
    keys={"margins": Margins, "audit_issues": list[AuditIssue], "import_report": ImportReport},
    tables={
        "items": Item,
        "excluded_items": Item,
        "fields": WholeField,
        "ignored": SkippedFile,
        "rejected": SkippedFile,
    },
    added={
        "items.metadata": {},
        "excluded_items.metadata": {},
        "items.provenance": None,
        "excluded_items.provenance": None,
    },
)


@dataclass(frozen=True)
class Dataset:
    """Labelled images in digest order, with the skipped files and the audit issues."""

    store: PixelStore
    items: list[Item]
    fields: list[WholeField] = field(default_factory=list)
    margins: Margins = field(default_factory=Margins)
    ignored: list[SkippedFile] = field(default_factory=list)
    rejected: list[SkippedFile] = field(default_factory=list)
    #: Items that the researcher excluded. They are not in ``items``.
    excluded_items: list[Item] = field(default_factory=list)
    audit_issues: list[AuditIssue] = field(default_factory=list)
    import_report: ImportReport = field(default_factory=ImportReport)

    @cached_property
    def class_counts(self) -> dict[str, int]:
        counts = Counter(item.label for item in self.items if item.label is not None)
        return {name: counts[name] for name in sort_naturally(counts)}

    @property
    def classes(self) -> list[str]:
        return list(self.class_counts)

    @property
    def ambiguities(self) -> list[Ambiguity]:
        """The unresolved questions. Training and external validation refuse while there is one."""
        return self.import_report.ambiguities

    @property
    def patient_count(self) -> int:
        return count_patients([*self.items, *self.fields])

    @property
    def columns(self) -> dict[str, ColumnKind]:
        """The type of each metadata column, by heading."""
        return {column.name: column.kind for column in self.import_report.metadata_columns}

    def get_column(self, name: str) -> list[Value]:
        """Return a value for each of ``items``: a string, float or date, or None if it is missing.

        ``name`` is a heading of ``columns``, in any letter case. Raises DatasetError otherwise.
        """
        key = canonicalize_heading(name)
        for heading, kind in self.columns.items():
            if canonicalize_heading(heading) == key:
                return parse_values(kind, [item.metadata.get(heading) for item in self.items])
        available = quote_names(self.columns, 20) or "none"
        raise DatasetError(f"The dataset has no column “{name}”. Its columns: {available}.")

    @cached_property
    def copies(self) -> list[list[Item]]:
        """The sets of exact or near duplicates."""
        sets = defaultdict(list)
        for item in self.items:
            if item.copy_set:
                sets[item.copy_set].append(item)
        return [items for items in sets.values() if len(items) > 1]

    @cached_property
    def all_groups(self) -> Array:
        """The linked group index of every item, followed by that of every field."""
        images: list[Item | WholeField] = [*self.items, *self.fields]
        return label_connected_groups(map(_list_link_keys, images))

    def compute_linked_groups(self, items: Sequence[Item | WholeField] | None = None) -> Array:
        """Return a group index for each of ``items`` (default: all), of shape (n_items,).

        Images with equal indices must share a fold. They are linked, transitively, by group, source
        file, duplicate set and DICOM study. Indices follow the order of ``items``, not their names.
        """
        if items is None or items is self.items:
            return self.all_groups[: len(self.items)]
        images: list[Item | WholeField] = [*items, *self.fields, *self.items]
        return label_connected_groups(map(_list_link_keys, images))[: len(items)]

    def build_summary(self) -> dict[str, Any]:
        """Return the output of ``patchlens inspect --json``."""
        images: list[Item | WholeField] = [*self.items, *self.fields]
        return {
            "images": len(self.items),
            "classes": self.class_counts,
            "groups": len({each.group for each in images} - {None}),
            "unlabelled": sum(item.label is None for item in self.items),
            "splits": dict(sorted(Counter(i.split for i in self.items if i.split).items())),
            "fields": len(self.fields),
            "files": self.import_report.files_seen,
            "imported": self.import_report.files_imported,
            "ignored": [skipped.file for skipped in self.ignored],
            "rejected": [asdict(skipped) for skipped in self.rejected],
            "copies": sorted(sorted(item.file for item in items) for items in self.copies),
            "understood": self.import_report.statements,
            "findings": [asdict(issue) for issue in self.audit_issues],
            "ambiguities": [asdict(ambiguity) for ambiguity in self.ambiguities],
            "patients": self.patient_count,
            "columns": [asdict(column) for column in self.import_report.metadata_columns],
            "dropped_columns": self.import_report.dropped_columns,
        }

    def save(self, path: Path | str) -> None:
        """Write the dataset to ``path`` as JSON. The pixels remain in ``store``."""
        document = {
            **{key: to_table(getattr(self, key), t) for key, t in DATASET_FORMAT.tables.items()},
            "margins": asdict(self.margins),
            "audit_issues": [asdict(issue) for issue in self.audit_issues],
            "import_report": asdict(self.import_report),
        }
        write_atomically(path, DATASET_FORMAT.encode(document))

    @classmethod
    def load(cls, path: Path | str, store: PixelStore) -> Dataset:
        """Read a file that ``save`` wrote, in format 1 or 2."""
        document = DATASET_FORMAT.decode(Path(path).read_bytes(), migrate_dataset)
        report = document["import_report"]
        for name, kind in (
            ("label_options", SourceOption),
            ("group_options", SourceOption),
            ("tables", TableMatch),
            ("metadata_columns", MetadataColumn),
        ):
            report[name] = [kind(**values) for values in report.get(name, [])]
        report["ambiguities"] = list(map(Ambiguity.from_dict, report.get("ambiguities", [])))
        return cls(
            store,
            items=from_table(restore_boxes(document["items"]), Item),
            fields=from_table(document["fields"], WholeField),
            margins=Margins(**document["margins"]),
            ignored=from_table(document["ignored"], SkippedFile),
            rejected=from_table(document["rejected"], SkippedFile),
            excluded_items=from_table(restore_boxes(document["excluded_items"]), Item),
            audit_issues=[AuditIssue(**values) for values in document["audit_issues"]],
            import_report=ImportReport(**report),
        )


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort ``names`` case-insensitively, with ``2`` before ``10``."""
    return natsorted(sorted(names), alg=ns.IGNORECASE)


def _list_link_keys(image: Item | WholeField) -> list[Hashable]:
    source = image.source if isinstance(image, Item) else image.file
    keys = (
        ("source", source),
        ("group", image.group),
        ("copy", image.copy_set),
        ("study", image.study),
    )
    return [key for key in keys if key[1] is not None]
