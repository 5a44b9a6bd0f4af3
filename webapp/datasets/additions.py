"""Compare an addition of files with what the dataset already has."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from classifier_core import datasets as core
from classifier_core.datasets.audit_issues import SkippedFile
from classifier_core.datasets.contributed import is_contributed
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.patient_ids import get_patient_id
from classifier_core.text import format_count
from webapp.datasets.history import EditHistory, PendingTables

_MAX_TRANSITIONS = 6


def restore_open_rejections(scan: core.Scan, previous: core.Scan) -> core.Scan:
    """Add the rejections of ``previous`` whose files the latest upload did not send again.

    ``scan`` must extend ``previous`` without its rejections.
    """
    upload_index = previous.upload_count
    received = [image.path for image in scan.images if image.upload_index == upload_index]
    received += [table.file for table in scan.tables if table.upload_index == upload_index]
    received += scan.box_files[len(previous.box_files) :]
    received += [skipped.file for skipped in scan.rejected]
    return replace(scan, rejected=[*_filter_unsent(previous.rejected, received), *scan.rejected])


def _filter_unsent(rejected: list[SkippedFile], received: Iterable[str]) -> list[SkippedFile]:
    """An image may come back in another format, and with more or fewer leading directories."""

    def list_suffixes(path: str) -> list[str]:
        parts = IMAGE_EXTENSION.sub("", path).split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    files_by_path, files_by_suffix = defaultdict(set), defaultdict(set)
    for skipped in rejected:
        suffixes = list_suffixes(skipped.file)
        files_by_path[suffixes[0]].add(skipped.file)
        for suffix in suffixes:
            files_by_suffix[suffix].add(skipped.file)
    sent: set[str] = set()
    for suffixes in map(list_suffixes, received):
        candidates = [*(files_by_path[each] for each in suffixes), files_by_suffix[suffixes[0]]]
        sent |= next((files for files in candidates if len(files) == 1), set())
    return [skipped for skipped in rejected if skipped.file not in sent]


def record_addition(
    history: EditHistory, user_id: int, before: core.Dataset, after: core.Dataset, scan: core.Scan
) -> EditHistory:
    """Return ``history`` with the images and tables that the last upload put into use, if any."""
    earlier_ids = {item.id for item in before.items + before.excluded_items}
    image_ids = [i.id for i in after.items + after.excluded_items if i.id not in earlier_ids]
    tables = _map_added_tables(after, scan)
    parts = [format_count(len(image_ids), "image")] if image_ids else []
    parts += [format_count(len(tables), "table")] if tables else []
    if not earlier_ids <= {item.id for item in after.items + after.excluded_items}:
        # No choice restores the replaced images, so this edit is permanent.
        return history.record_addition("Added files that replace earlier images", user_id, [], [])
    if not parts:
        return history
    summary = f"Added {' and '.join(parts)}"
    return history.record_addition(summary, user_id, image_ids, list(tables))


def _map_added_tables(dataset: core.Dataset, scan: core.Scan) -> dict[str, str]:
    """Return the file of each table in use from the last upload in ``scan``, by key."""
    prefix = f"{scan.upload_count - 1}/"
    return {t.key: t.file for t in dataset.import_report.tables if t.key.startswith(prefix)}


def has_spurious_labels(before: core.Dataset, after: core.Dataset, choices: core.Choices) -> bool:
    """Return whether an addition to a dataset labelled by hand made paths look like classes.

    A second directory, such as batch2/ beside batch1/, has that effect. Paths are believed only
    if they name a known class and label no earlier image. ``choices`` are those of ``before``.
    """
    source = after.import_report.label_from
    if before.import_report.label_from != "none" or source.startswith(("none", "column:", "boxes")):
        return False
    if not (known := {name.casefold() for name in choices.list_classes()}):
        return False
    earlier = {item.id: item.label for item in before.items}
    added = {item.label.casefold() for item in after.items if item.label and item.id not in earlier}
    return known.isdisjoint(added) or any(
        i.label != earlier.get(i.id, i.label) for i in after.items
    )


def find_overwriting_tables(
    before: core.Dataset, after: core.Dataset, scan: core.Scan
) -> PendingTables | None:
    """Describe the tables of the last upload in ``scan``, if they overwrite a label or group."""
    if not (tables := _map_added_tables(after, scan)):
        return None
    earlier = {item.id: item for item in before.items}
    pairs = [(earlier[i.id], i) for i in after.items + after.excluded_items if i.id in earlier]
    transitions = Counter(
        (old.label, new.label or "") for old, new in pairs if old.label and old.label != new.label
    )
    # A contributed image only follows the patient whose id is its reference.
    changed_group_count = sum(
        get_patient_id(old) not in (None, new.group) and not is_contributed(old)
        for old, new in pairs
    )
    if not (transitions or changed_group_count):
        return None
    return PendingTables(
        keys=list(tables),
        files=list(tables.values()),
        changed_label_count=transitions.total(),
        changed_group_count=changed_group_count,
        transitions=[(*pair, n) for pair, n in transitions.most_common(_MAX_TRANSITIONS)],
    )
