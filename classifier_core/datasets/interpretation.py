"""The second stage of an import: build an audited ``Dataset`` from a scan and ``Choices``."""

from collections import Counter, defaultdict
from dataclasses import replace

from classifier_core.datasets.audit_issues import UNUSED_PATIENTS, MetadataColumn, SkippedFile
from classifier_core.datasets.checks.audit import audit_dataset
from classifier_core.datasets.checks.contradictions import find_contradictions
from classifier_core.datasets.checks.unmatched import find_unmatched
from classifier_core.datasets.choices import Choices
from classifier_core.datasets.contributed import iterate_contributed_items, match_references
from classifier_core.datasets.dataset import Dataset, Item, WholeField
from classifier_core.datasets.label_provenance import find_provenance_columns
from classifier_core.datasets.labels.description import build_import_report
from classifier_core.datasets.labels.frame_rows import FrameLabelReader
from classifier_core.datasets.labels.label_sources import Values
from classifier_core.datasets.labels.resolution import Resolution, resolve_choices
from classifier_core.datasets.labels.studies import number_studies
from classifier_core.datasets.metadata import infer_column_kind
from classifier_core.datasets.pixels.margin_erasure import check_margins
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.datasets.retention import UNMATCHED_TABLE_REASON, ColumnRetention
from classifier_core.datasets.scan import ImageFile, Scan
from classifier_core.datasets.tables import columns
from classifier_core.images.margins import Margins


def interpret_scan(scan: Scan, store: PixelStore, choices: Choices, *, key: bytes) -> Dataset:
    """Assign each image its label, group and split, and audit the result.

    No pixels are read, so this is fast enough to run after every edit.

    Parameters
    ----------
    key : bytes
        The key that the scan was made with. The result does not depend on its value.

    Raises
    ------
    DatasetError
        If ``choices`` names a column that no table has.
    """
    return _build_dataset(scan, store, resolve_choices(scan, choices, key), key)


def apply_choices(
    scan: Scan, store: PixelStore, choices: Choices, *, key: bytes, keep_table: bool
) -> tuple[Scan, Choices, Dataset]:
    """Pin the inferences, drop unused columns unless ``keep_table``, and interpret the scan.

    The result equals that of ``pin_choices``, ``drop_unused_columns`` and ``interpret_scan`` in
    sequence, but the tables are joined again only if their inputs have changed.
    """
    resolution = resolve_choices(scan, choices, key)
    pinned = _record_dropped_columns(resolution)
    if pinned != choices:
        resolution = resolve_choices(scan, pinned, key)
    if not keep_table:
        reduced = ColumnRetention(resolution).reduce_scan(scan, key)
        if reduced.tables != scan.tables:
            scan, resolution = reduced, resolve_choices(reduced, pinned, key)
    return scan, pinned, _build_dataset(scan, store, resolution, key)


def pin_choices(scan: Scan, choices: Choices, *, key: bytes) -> Choices:
    """Return ``choices`` with what was inferred from ``scan`` fixed, for additions and edits."""
    return _record_dropped_columns(resolve_choices(scan, choices, key))


def drop_unused_columns(scan: Scan, choices: Choices, *, key: bytes) -> Scan:
    """Return ``scan`` without unmatched tables, or unused columns that look identifying."""
    return ColumnRetention(resolve_choices(scan, choices, key)).reduce_scan(scan, key)


def _record_dropped_columns(resolution: Resolution) -> Choices:
    """Return the pinned choices with the dropped headings, which outlast their values."""
    pinned, present = resolution.choices.inferred, resolution.sources.columns
    names = [name for name in pinned.dropped_columns if name not in present]
    names += ColumnRetention(resolution).dropped
    return resolution.choices.pin_inferences(dropped_columns=sorted(names))


def _build_dataset(scan: Scan, store: PixelStore, resolution: Resolution, key: bytes) -> Dataset:
    choices, view = resolution.choices, resolution.scan
    check_margins(choices.margins, store.read_erased_margins())
    retention, merged = ColumnRetention(resolution), resolution.sources.columns
    hidden = {*retention.identifying, *find_provenance_columns(merged)}
    metadata = {name: merged[name] for name in merged if name not in hidden}
    intensities = [name for name in merged if columns.normalize_heading(name) == "intensity"]
    requested = list(dict.fromkeys(retention.requested + intensities))
    selected = {"intensity" if name in intensities else name: merged[name] for name in requested}
    unmatched_files = resolution.joined.partition_files()[1]
    ignored = view.ignored + [SkippedFile(file, UNMATCHED_TABLE_REASON) for file in unmatched_files]
    items, fields = _build_items(resolution, scan, selected, metadata, ignored, key)
    items, excluded_items, relabelled_count = _apply_edits(items, choices)
    margins = Margins() if resolution.use_boxes else choices.margins
    dataset = Dataset(store, items, fields, margins, ignored, view.rejected, excluded_items)
    is_obsolete = resolution.group_from != "none"
    audit_issues = [
        *find_unmatched(dataset, resolution),
        *find_contradictions(resolution),
        *audit_dataset(dataset, scan),
        *(i for i in view.audit_issues if not (i.kind == UNUSED_PATIENTS and is_obsolete)),
    ]
    audit_issues.sort(key=lambda issue: issue.level != "warning")
    deleted = [name for name in choices.inferred.dropped_columns if name not in merged]
    dropped = sorted(deleted + retention.dropped)
    report = replace(
        build_import_report(dataset, resolution, dropped),
        class_sources=_list_class_sources(choices),
        relabelled_count=relabelled_count,
        kept_columns=requested,
        unused_columns=retention.list_unused_columns(scan),
        dropped_columns=dropped,
        metadata_columns=[
            MetadataColumn(name, infer_column_kind(name, values), len(set(values) - {None}))
            for name, values in metadata.items()
        ],
    )
    return replace(dataset, audit_issues=audit_issues, import_report=report)


def _build_items(
    resolution: Resolution,
    full_scan: Scan,
    selected_columns: dict[str, Values],
    metadata_columns: dict[str, Values],
    ignored: list[SkippedFile],
    key: bytes,
) -> tuple[list[Item], list[WholeField]]:
    scan, groups, use_boxes = resolution.scan, resolution.groups, resolution.use_boxes
    if resolution.group_from == "dicom":
        groups = _number_dicom_patients(groups, scan.images)
    boxed_directories = {
        _get_directory_key(image) for image in scan.images if image.crops is not None
    }
    contributed = [image for image in full_scan.images if image.is_contributed]
    in_use = replace(scan, images=[i for i in scan.images if not i.is_contributed] + contributed)
    copies = _map_copy_sets(in_use, use_boxes, set(resolution.choices.distinct_image_ids))
    matched_groups = match_references(contributed, scan.images, groups, key)
    fields, items = [], list(iterate_contributed_items(contributed, matched_groups, copies))
    studies = number_studies(scan.images, resolution.groups)
    label_reader = FrameLabelReader(resolution)
    for index, image in enumerate(scan.images):
        if image.is_contributed:
            continue
        group, study = groups[index], studies[index]
        split = resolution.splitting.splits[index] if resolution.choices.use_split else None
        if use_boxes:
            if image.has_invalid_boxes or _get_directory_key(image) not in boxed_directories:
                ignored.append(SkippedFile(image.name, "It has no usable box file. Add one."))
                continue
            whole, group = image.frames[0], group or image.name
            size, copy_set = (whole.width, whole.height), copies.get(whole.digest)
            fields.append(
                WholeField(image.name, whole.digest, *size, group, split, copy_set, study)
            )
        elif (
            len(image.frames) > 1
            and resolution.group_from == "none"
            and not resolution.choices.is_legacy
        ):
            group = image.name
        selected, metadata = (
            {name: value for name, column in each.items() if (value := column[index])}
            for each in (selected_columns, metadata_columns)
        )
        for frame in (image.crops or ()) if use_boxes else image.frames:
            label, provenance = label_reader.read_label(index, frame)
            items.append(
                Item(
                    file=image.format_frame_name(frame),
                    digest=frame.digest,
                    source=image.name,
                    width=frame.width,
                    height=frame.height,
                    label=label,
                    group=group,
                    split=split,
                    copy_set=copies.get(frame.digest),
                    box=frame.box,
                    columns=selected,
                    depth=frame.depth,
                    study=study,
                    id=frame.id,
                    metadata=metadata,
                    provenance=provenance,
                )
            )
    items.sort(key=lambda item: (item.digest, item.label or "", item.split or "", item.file))
    fields.sort(key=lambda field: (field.digest, field.file))
    return items, fields


def _map_copy_sets(scan: Scan, use_boxes: bool, distinct_ids: set[str]) -> dict[str, str]:
    """Map each digest that has a duplicate in another file to the key of its set."""
    near = scan.near_duplicates
    if distinct_ids:
        frames = [
            f for image in scan.images for f in image.list_all_frames() if f.id in distinct_ids
        ]
        # Its own digest may be the key of the set that it leaves.
        near = near | {frame.digest: f"{frame.digest}-distinct" for frame in frames}
    keys: list[str] = []
    for image in scan.images:
        is_field = use_boxes and not image.is_contributed
        frames = [image.frames[0], *(image.crops or [])] if is_field else image.frames
        keys += {near.get(frame.digest, frame.digest) for frame in frames}
    copied = {key for key, files in Counter(keys).items() if files > 1}
    return {digest: key for digest, key in ({k: k for k in copied} | near).items() if key in copied}


def _number_dicom_patients(patients: Values, images: list[ImageFile]) -> Values:
    """Replace the keyed hashes with numbers in digest order, which do not depend on the key."""
    numbers: dict[str, int] = {}
    for index in sorted(range(len(images)), key=lambda index: images[index].frames[0].digest):
        if patient := patients[index]:
            numbers.setdefault(patient, len(numbers) + 1)
    return [patient and f"DICOM patient {numbers[patient]}" for patient in patients]


def _get_directory_key(image: ImageFile) -> tuple[int, str]:
    return image.upload_index, image.path.rpartition("/")[0]


def _apply_edits(items: list[Item], choices: Choices) -> tuple[list[Item], list[Item], int]:
    """Return the included items, the excluded ones, and how many included ones are relabelled."""
    image_ids, classes = set(choices.excluded_image_ids), set(choices.excluded_classes)
    included: list[Item] = []
    excluded: list[Item] = []
    relabelled_count = 0
    for item in items:
        renamed = choices.class_names.get(item.label or "", item.label)
        label = choices.labels_by_image_id.get(item.id, renamed)
        is_excluded = item.id in image_ids or label in classes
        provenance = choices.provenance_by_image_id.get(item.id, item.provenance)
        if label is not None and provenance == "undecided":
            provenance = None
        is_unchanged = (label, provenance) == (item.label, item.provenance)
        (excluded if is_excluded else included).append(
            item if is_unchanged else replace(item, label=label, provenance=provenance)
        )
        relabelled_count += label != renamed and not (is_excluded or provenance)
    return included, excluded, relabelled_count


def _list_class_sources(choices: Choices) -> dict[str, list[str]]:
    sources = defaultdict(list)
    for label in choices.source_labels or []:
        sources[choices.class_names.get(label, label)].append(label)
    return {name: labels for name, labels in sources.items() if labels != [name]}
