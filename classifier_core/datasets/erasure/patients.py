"""Selects the files of one patient, and removes every mention of them from a scan."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import BaseModel

from classifier_core.datasets.audit_issues import AuditIssue, SkippedFile
from classifier_core.datasets.choices import Choices
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.erasure.pixels import list_scan_items
from classifier_core.datasets.interpretation import drop_unused_columns, interpret_scan
from classifier_core.datasets.labels.matching import TableJoin, get_table_key
from classifier_core.datasets.labels.resolution import Resolution, resolve_choices
from classifier_core.datasets.paths import get_stem
from classifier_core.datasets.scan import ImageFile, Scan, hash_identifier
from classifier_core.datasets.scanning.variants import add_related_files
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.errors import DatasetError
from classifier_core.identifiers import normalize_id

_QUOTED_TEXT = re.compile("“(.*?)”")


class PatientSelection(BaseModel):
    """What a patient erasure removes. It identifies the patient, so never log it."""

    #: The patient's group names and hashed DICOM ids.
    identifiers: list[str]
    #: `ImageFile.name` of each of the patient's files.
    files: list[str]
    #: Files under other names that are exact or near copies of `files`.
    copies: list[str]

    @property
    def all_files(self) -> set[str]:
        return {*self.files, *self.copies}


def select_patient(
    scan: Scan, choices: Choices, contents: Dataset, query: str, *, key: bytes
) -> PatientSelection:
    """Resolve `query`: a group name, a DICOM patient id, or the name of one of the patient's files.

    Raises
    ------
    DatasetError
        If `query` matches no patient, several patients, or every image.
    """
    groups = _map_files_to_groups(scan, choices, contents, key)
    text, dicom_hash = query.strip().casefold(), hash_identifier(query.strip(), key)
    images = [i for i in scan.images if text and groups.get(i.name, "").casefold() == text]
    if text and not (images or choices.is_legacy):
        names = {name for name in set(groups.values()) if normalize_id(name) == normalize_id(text)}
        images = [image for image in scan.images if groups.get(image.name) in names]
    images = images or [image for image in scan.images if image.patient == dicom_hash]
    if not images:
        images = [i for i in scan.images if f"/{i.name}".casefold().endswith(f"/{text}")]
        if len({groups.get(image.name, image.name) for image in images}) > 1:
            raise DatasetError("Several patients have a file of that name. Give its whole path.")
    if not images and text and _is_in_patient_column(scan, contents, {text, dicom_hash}):
        return PatientSelection(identifiers=[query.strip(), dicom_hash], files=[], copies=[])
    if not images:
        raise DatasetError(
            "No patient or file in this dataset has that name. Copy it from the Images tab."
        )
    group_names = {groups[image.name] for image in images if image.name in groups}
    files = {image.name for image in images}
    files |= {file for file, group in groups.items() if group in group_names}

    own_images = [image for image in scan.images if image.name in files]
    other_images = [image for image in scan.images if image.name not in files]
    distinct_ids = set(choices.distinct_image_ids)
    copy_keys = {each for image in own_images for each in _get_copy_keys(scan, image, distinct_ids)}
    copies = [i.name for i in other_images if _get_copy_keys(scan, i, distinct_ids) <= copy_keys]
    if len(copies) == len(other_images):
        raise DatasetError("No image would remain. Delete the dataset instead.")
    dicom_hashes = {i.patient for i in own_images} - {i.patient for i in other_images}
    return PatientSelection(
        identifiers=sorted({*group_names, *filter(None, dicom_hashes)}),
        files=sorted(files),
        copies=sorted(copies),
    )


def erase_patient(
    scan: Scan, choices: Choices, contents: Dataset, selection: PatientSelection, *, key: bytes
) -> tuple[Scan, Choices, Redactor]:
    """Return the scan and choices without `selection`, and without unused table columns.

    The third value removes the same names from the snapshots of runs.
    """
    # A removed table is kept only for an undo, and its rows cannot be attributed to a patient.
    tables = [table for table in scan.tables if get_table_key(table) not in choices.removed_tables]
    scan = drop_unused_columns(replace(scan, tables=tables), choices, key=key)
    files = add_related_files(scan, selection.all_files)
    selection = selection.model_copy(update={"files": sorted(files - set(selection.copies))})
    # A table that the chosen match column hides is still stored, and matches automatically.
    resolution = resolve_choices(scan, choices, key)
    joins: defaultdict[int, list[TableJoin]] = defaultdict(list)
    for match in (*resolution.automatic.matches, *resolution.joined.matches):
        earlier = joins[id(match.table)] if match.sides else []
        joins[id(match.table)] = [*earlier, match]
    choices = _pin_top_directories(choices, resolution, selection)
    redactor = Redactor(scan, selection)
    group_heading = contents.import_report.group_from.removeprefix("column:")
    tables = [
        _filter_rows(joins[id(table)], resolution.scan, selection, group_heading, redactor)
        for table in scan.tables
        if id(table) in joins
    ]
    erased_ids = {f.id for i in scan.images if i.name in files for f in i.list_all_frames()}
    scan = replace(scan, images=[image for image in scan.images if image.name not in files])
    digests = sorted({item.digest for item in list_scan_items(scan)})
    rows = [scan.row_by_digest[digest] for digest in digests]
    first_digests: dict[str, str] = {}
    scan = replace(
        scan,
        tables=[table for table in tables if table.rows],
        box_files=[file for file in scan.box_files if not redactor.is_mentioned(file)],
        class_lists={redactor.redact_text(file): names for file, names in scan.class_lists.items()},
        ignored=redactor.filter_skipped(scan.ignored),
        rejected=redactor.filter_skipped(scan.rejected),
        audit_issues=list(redactor.filter_audit_issues(scan.audit_issues)),
        digests=digests,
        sketches=scan.sketches[rows],
        fingerprints=scan.fingerprints[rows],
        near_duplicates={
            digest: first_digests.setdefault(scan.near_duplicates[digest], digest)
            for digest in digests
            if digest in scan.near_duplicates
        },
    )
    return scan, _preserve_labels(scan, choices.drop_images(erased_ids), contents, key), redactor


class Redactor:
    """Finds a patient's ids and file names in lists of skipped files and in audit issues."""

    def __init__(self, scan: Scan, selection: PatientSelection) -> None:
        files = selection.all_files
        # A mask or a box file repeats the stem of its image.
        stems = {get_stem(image.path) for image in scan.images if image.name in files}
        stems -= {get_stem(image.path) for image in scan.images if image.name not in files}
        self._names = {*selection.identifiers, *files, *stems}
        self.add_names([])

    def add_names(self, names: Iterable[str]) -> None:
        self._names.update(names)
        alternatives = map(re.escape, sorted(filter(None, self._names), key=len, reverse=True))
        self._pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(alternatives)})(?![^\W_])", re.I)

    def is_mentioned(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def redact_text(self, text: str) -> str:
        return self._pattern.sub("erased", text)

    def filter_skipped(self, files: Iterable[SkippedFile]) -> list[SkippedFile]:
        return [
            replace(each, reason=self._redact_quotations(each.reason))
            for each in files
            if not self.is_mentioned(each.file)
        ]

    def filter_audit_issues(self, audit_issues: Iterable[AuditIssue]) -> Iterator[AuditIssue]:
        for issue in audit_issues:
            names = [name for name in issue.names if not self.is_mentioned(name)]
            if names or not issue.names:
                message = self._redact_quotations(issue.message)
                yield replace(issue, names=names, message=message)

    def redact_snapshot(self, snapshot: Dataset) -> Dataset:
        """Redact a run's snapshot that has none of the patient's images, but may name them."""
        return replace(
            snapshot,
            import_report=replace(
                snapshot.import_report, label_options=[], group_options=[], example_path=""
            ),
            ignored=self.filter_skipped(snapshot.ignored),
            rejected=self.filter_skipped(snapshot.rejected),
            audit_issues=list(self.filter_audit_issues(snapshot.audit_issues)),
        )

    def _redact_quotations(self, text: str) -> str:
        """Only quoted text comes from the data: the id "2" must not match "2 images"."""
        return _QUOTED_TEXT.sub(lambda match: self.redact_text(match[0]), text)


def _map_files_to_groups(
    scan: Scan, choices: Choices, contents: Dataset, key: bytes
) -> dict[str, str]:
    items = [*contents.items, *contents.excluded_items]
    groups = {field.file: field.group for field in contents.fields}
    if contents.fields:
        # A field without a usable box file is in no list of `contents`, yet its pixels are stored.
        unboxed = choices.replace_fields(
            use_boxes=False, group_from=contents.import_report.group_from
        )
        whole_images = interpret_scan(scan, contents.store, unboxed, key=key)
        items += [*whole_images.items, *whole_images.excluded_items]
    groups |= {item.source: item.group for item in items if item.group}
    return {file: group for file, group in groups.items() if group}


def _is_in_patient_column(scan: Scan, contents: Dataset, identifiers: set[str]) -> bool:
    """A table can describe a patient who has no stored image."""
    headings = {
        columns.canonicalize_heading(contents.import_report.group_from.removeprefix("column:"))
    }
    if not contents.import_report.group_from.startswith("column:"):
        headings = {
            columns.canonicalize_heading(table.column) for table in contents.import_report.tables
        }
    return any(
        cell.casefold() in identifiers
        for table in scan.tables
        for heading in table.header
        if columns.canonicalize_heading(heading) in headings
        and not columns.is_file_heading(heading)
        for cell in table.get_column(heading)
    )


def _get_copy_keys(scan: Scan, image: ImageFile, distinct_ids: set[str]) -> set[str]:
    near = scan.near_duplicates
    return {
        f"{f.digest}-distinct" if f.id in distinct_ids else near.get(f.digest, f.digest)
        for f in image.frames
    }


def _filter_rows(
    joins: list[TableJoin],
    scan: Scan,
    selection: PatientSelection,
    group_heading: str,
    redactor: Redactor,
) -> LabelTable:
    """Drop the patient's rows, and add the files that only those rows name to `redactor`."""
    match = joins[-1]
    table, files = match.table, selection.all_files
    identifiers = set(map(normalize_id, selection.identifiers))
    erased_rows: set[int] = set()
    retained_rows: set[int] = set()
    for index, image_rows in (pair for join in joins for pair in join.rows_by_image.items()):
        (erased_rows if scan.images[index].name in files else retained_rows).update(image_rows)
    key_column = table.header.index(match.column)
    # Elsewhere an equal value, such as the label "1" or the file "1", is a coincidence.
    is_id_column = [
        columns.canonicalize_heading(name) == columns.canonicalize_heading(group_heading)
        or (name == match.column and match.source != "file")
        for name in table.header
    ]
    rows, lines, unmatched_files = [], [], []
    for index, (row, line) in enumerate(zip(table.rows, table.lines, strict=True)):
        cells = [
            "" if is_id and normalize_id(cell) in identifiers else cell
            for cell, is_id in zip(row, is_id_column, strict=True)
        ]
        names_patient = cells != row or row[key_column] in files
        if index in retained_rows or not (index in erased_rows or names_patient):
            rows.append(cells)
            lines.append(line)
        elif index not in erased_rows and match.source == "file":
            unmatched_files.append(row[key_column])
    redactor.add_names(unmatched_files)
    return replace(table, rows=rows, lines=lines)


def _preserve_labels(scan: Scan, choices: Choices, previous: Dataset, key: bytes) -> Choices:
    """Removing files can change how the directories are read. No remaining label may change."""
    labels = {item.id: item.label for item in [*previous.items, *previous.excluded_items]}
    current = interpret_scan(scan, previous.store, choices, key=key)
    changed = {
        item.id: label
        for item in [*current.items, *current.excluded_items]
        if (label := labels.get(item.id)) and label != item.label
    }
    return choices.replace_fields(labels_by_image_id=choices.labels_by_image_id | changed)


def _pin_top_directories(
    choices: Choices, resolution: Resolution, selection: PatientSelection
) -> Choices:
    """Record the top-level directories, so that a last remaining one is not taken for a wrapper."""
    sources, files = resolution.sources, selection.all_files
    pairs = list(zip(sources.images, sources.get_values("folder:1"), strict=True))
    names = {*choices.inferred.top_directories, *(name for _, name in pairs if name)}
    erased = {name for image, name in pairs if name and image.name in files}
    erased -= {name for image, name in pairs if image.name not in files}
    # The name of an emptied directory is kept only if it is a class, which can be added to later.
    if resolution.label_from != "folder:1" or len(sources.level_sources) < 2:
        names -= erased
    return choices.pin_inferences(top_directories=sorted(names))
