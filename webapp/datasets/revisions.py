"""A revision is an immutable directory with the state of a dataset after one import or edit.

It contains the scan, the researcher's choices, the resulting ``core.Dataset``, and precomputed data
for the pages. An edit writes a new revision and then updates ``Dataset.revision_key``.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from django.utils.crypto import salted_hmac

from classifier_core import datasets as core
from classifier_core.datasets.audit_issues import ImportReport, MetadataColumn, SkippedFile
from classifier_core.datasets.choices import CHOICES_FORMAT
from classifier_core.datasets.choices_upgrade import upgrade_choices
from classifier_core.datasets.patient_ids import count_patients, get_patient_id
from classifier_core.datasets.records import Document, DocumentFormat
from classifier_core.format_migrations.datasets import migrate_choices, migrate_overview
from classifier_core.images.margins import Margins
from webapp.datasets.catalogue import Catalogue, CatalogueEntry, write_catalogue
from webapp.datasets.history import EditHistory

EXAMPLES_PER_CLASS = 8
PREVIEW_IMAGES_PER_CLASS = 3
MAX_IMAGES_PER_SET = 6


class _ClassOverview(TypedDict):
    name: str
    images: int
    #: The number of patients.
    groups: int
    #: Digests.
    examples: list[str]


class _PreviewImage(TypedDict):
    file: str
    digest: str
    patient: str | None


_COUNT_KEYS = {
    "images": int,
    "groups": int,
    "unlabelled": int,
    "splits": dict[str, int],
    "fields": int,
}
OVERVIEW_FORMAT = DocumentFormat(
    "dataset overview",
    keys={
        **_COUNT_KEYS,
        "ignored": int,
        "rejected": int,
        "excluded": int,
        "excluded_classes": list[str],
        "margins": Margins,
        "import_report": ImportReport,
        "classes": list[_ClassOverview],
        "patients": int,
        #: By class name; the empty name has the unlabelled images.
        "preview_images": dict[str, list[_PreviewImage]],
        # Here ``sets`` holds catalogue entries in place of file names.
        "audit_issues": list[core.AuditIssue],
    },
    added={"patients": None, "preview_images": {}},
)
#: The keys are those of ``patchlens inspect --json``.
SUMMARY_FORMAT = DocumentFormat(
    "dataset summary",
    keys={
        **_COUNT_KEYS,
        "classes": dict[str, int],
        "files": int,
        "imported": int,
        "ignored": list[str],
        "rejected": list[SkippedFile],
        "copies": list[list[str]],
        "understood": list[str],
        "findings": list[core.AuditIssue],
        "ambiguities": list[core.Ambiguity],
        "patients": int | None,
        "columns": list[MetadataColumn],
        "dropped_columns": list[str],
    },
    added={"ambiguities": [], "patients": None, "columns": [], "dropped_columns": []},
)


def derive_patient_key() -> bytes:
    """Return the HMAC key with which DICOM patient ids are pseudonymised."""
    return salted_hmac("patchlens.patient-ids", "", algorithm="sha256").digest()


@dataclass(frozen=True)
class Revision:
    directory: Path
    store: core.PixelStore

    def read_inputs(self) -> tuple[core.Scan, core.Choices]:
        """Return the scan and the choices, from which the next revision is built."""
        return self.read_scan(), self.read_choices()

    def read_scan(self) -> core.Scan:
        return core.Scan.load(self.directory / "scan")

    def read_choices(self) -> core.Choices:
        def migrate_document(document: Document) -> Document:
            scan, report = self.read_scan(), self.read_overview()["import_report"]
            choices = core.Choices(**migrate_choices(document, scan.map_files_to_ids()))
            return upgrade_choices(scan, choices, report, derive_patient_key()).model_dump()

        data = (self.directory / "choices.json").read_bytes()
        return core.Choices(**CHOICES_FORMAT.decode(data, migrate_document))

    def read_queued_choices(self, path: Path) -> core.Choices:
        """Return the choices at ``path``, which an edit job is to apply to this revision."""

        def migrate_document(document: Document) -> Document:
            # Format 1 did not record the label source that the edits belong to.
            scan, current = self.read_inputs()
            pins = current.model_dump(include={"edits_source", "inferred"})
            return migrate_choices(document, scan.map_files_to_ids()) | pins

        return core.Choices(**CHOICES_FORMAT.decode(path.read_bytes(), migrate_document))

    def read_contents(self) -> core.Dataset:
        return core.Dataset.load(self.directory / "dataset.json", self.store)

    def read_overview(self) -> dict[str, Any]:
        data = (self.directory / "overview.json").read_bytes()
        overview = OVERVIEW_FORMAT.decode(data, migrate_overview)
        report = overview["import_report"] = asdict(ImportReport()) | overview["import_report"]
        if overview["patients"] is None:
            # Without a group source, the groups that earlier releases counted are whole fields.
            overview["patients"] = 0 if report["group_from"] == "none" else overview["groups"]
        return overview

    def read_summary(self) -> dict[str, Any]:
        return SUMMARY_FORMAT.decode((self.directory / "summary.json").read_bytes())

    def read_history(self) -> EditHistory:
        """The history is empty after an erasure, and in a revision of an earlier release."""
        # Listing raises FileNotFoundError if the whole revision was replaced.
        if self.history_path not in self.directory.iterdir():
            return EditHistory()
        return EditHistory.decode(self.history_path.read_bytes())

    def write_choices(self, choices: core.Choices) -> None:
        (self.directory / "choices.json").write_bytes(choices.encode())

    def write_history(
        self, history: EditHistory, previous_choices: core.Choices, *, keep_table: bool
    ) -> None:
        """Store ``history`` after ``write``, with the changes from ``previous_choices``."""
        history = history.complete_edit(previous_choices, self.read_choices())
        if not keep_table:
            history = history.make_permanent("drop_columns")
        self.history_path.write_bytes(history.encode())

    @property
    def history_path(self) -> Path:
        return self.directory / "history.json"

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.directory / "catalogue.sqlite3")

    def write(self, scan: core.Scan, choices: core.Choices, *, keep_table: bool) -> core.Dataset:
        """Interpret and audit the scan. Without ``keep_table``, unused columns are dropped."""
        scan, choices, contents = core.apply_choices(
            scan, self.store, choices, key=derive_patient_key(), keep_table=keep_table
        )
        summary = {**SUMMARY_FORMAT.added, **contents.build_summary()}
        self.directory.mkdir(parents=True)
        scan.save(self.directory / "scan")
        contents.save(self.directory / "dataset.json")
        overview = _build_overview(contents, choices, summary)
        self.write_choices(choices)
        (self.directory / "summary.json").write_bytes(SUMMARY_FORMAT.encode(summary))
        (self.directory / "overview.json").write_bytes(OVERVIEW_FORMAT.encode(overview))
        write_catalogue(self.catalogue.path, _generate_entries(contents))
        return contents


def build_catalogue_entry(item: core.Item, state: str) -> CatalogueEntry:
    return CatalogueEntry(
        item.file,
        state,
        item.digest,
        item.label or "",
        item.group or "",
        item.split or "",
        image_id=item.id,
    )


def _generate_entries(contents: core.Dataset) -> Iterator[CatalogueEntry]:
    for state, items in (("used", contents.items), ("left-out", contents.excluded_items)):
        yield from sorted(build_catalogue_entry(item, state) for item in items)
    for state, files in (("rejected", contents.rejected), ("ignored", contents.ignored)):
        yield from (CatalogueEntry(file.file, state, reason=file.reason) for file in files)


def _select_preview_images(items: list[core.Item]) -> list[_PreviewImage]:
    """Prefer images of different groups, which show how the group source varies."""
    distinct = list({item.group: item for item in items}.values())[:PREVIEW_IMAGES_PER_CLASS]
    candidates = {item.id: item for item in [*distinct, *items[:PREVIEW_IMAGES_PER_CLASS]]}
    return [
        {"file": item.file, "digest": item.digest, "patient": get_patient_id(item)}
        for item in list(candidates.values())[:PREVIEW_IMAGES_PER_CLASS]
    ]


def _build_overview(
    contents: core.Dataset, choices: core.Choices, summary: dict[str, Any]
) -> dict[str, Any]:
    """Return the content of overview.json."""
    by_file = {item.file: item for item in [*contents.excluded_items, *contents.items]}
    by_label = defaultdict(list)
    for item in contents.items:
        by_label[item.label].append(item)

    def select_examples(files: list[str]) -> list[dict[str, Any]]:
        items = [by_file[file] for file in files if file in by_file]
        # List each label, split and group first, so that truncation keeps the conflicting images.
        representatives = {(item.label, item.split): item for item in items}.values()
        by_group = {item.group: item for item in items}.values()
        items = list({item.file: item for item in [*representatives, *by_group, *items]}.values())
        return [
            build_catalogue_entry(item, "used")._asdict() for item in items[:MAX_IMAGES_PER_SET]
        ]

    return {
        **{name: summary[name] for name in _COUNT_KEYS},
        "patients": contents.patient_count,
        "preview_images": {
            label or "": _select_preview_images(items) for label, items in by_label.items()
        },
        "ignored": len(contents.ignored),
        "rejected": len(contents.rejected),
        "excluded": len(contents.excluded_items),
        "excluded_classes": list(choices.excluded_classes),
        "margins": asdict(contents.margins),
        "import_report": asdict(contents.import_report),
        "classes": [
            {
                "name": name,
                "images": count,
                "groups": count_patients(by_label[name]),
                "examples": [item.digest for item in by_label[name][:EXAMPLES_PER_CLASS]],
            }
            for name, count in contents.class_counts.items()
        ],
        "audit_issues": [
            {**asdict(issue), "sets": [select_examples(files) for files in issue.sets]}
            for issue in contents.audit_issues
        ],
    }
