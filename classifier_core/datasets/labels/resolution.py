"""Resolve the automatic choices against a scan, and pin the result for later uploads.

The steps are: list the sources, join the tables, select the label, then the group, then the split.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from classifier_core.datasets.ambiguities import Ambiguity, AmbiguityOption
from classifier_core.datasets.choices import Choices
from classifier_core.datasets.contributed import select_uploaded_images
from classifier_core.datasets.labels import scoring
from classifier_core.datasets.labels.label_sources import (
    LabelSources,
    Values,
    describe_source,
    format_source_title,
)
from classifier_core.datasets.labels.labelling import read_groups, read_labels, restore_spelling
from classifier_core.datasets.labels.merging import JoinResult, join_tables
from classifier_core.datasets.labels.splitting import SplitAssignment, infer_splits
from classifier_core.datasets.scan import Scan
from classifier_core.datasets.scanning.variants import select_images
from classifier_core.datasets.tables import columns
from classifier_core.errors import DatasetError
from classifier_core.identifiers import reject_rounded_ids
from classifier_core.text import format_count

#: If a smaller fraction of the images is annotated, the images are used whole by default.
_MIN_BOXED_FRACTION = 0.1


@dataclass(frozen=True)
class Resolution:
    """The label, group and split of each image file, before the researcher's edits."""

    #: The scan with the image files that are in effect.
    scan: Scan
    sources: LabelSources
    joined: JoinResult
    #: The joins under match_column="auto", to which the researcher can always return.
    automatic: JoinResult
    use_boxes: bool
    label_from: str
    labels: Values
    group_from: str
    groups: Values
    splitting: SplitAssignment
    ambiguities: list[Ambiguity]
    #: The input choices, with the inferences pinned and the label source's edits active.
    choices: Choices


def resolve_choices(scan: Scan, choices: Choices, key: bytes) -> Resolution:
    """Select the sources. Whatever ``choices.inferred`` pins is reused, and is never a question."""
    scan, ambiguities = select_images(select_uploaded_images(scan), choices)
    sources = LabelSources(scan.images, choices)
    automatic = joined = join_tables(scan.tables, sources, "auto", key)
    if choices.match_column != "auto":
        joined = join_tables(scan.tables, sources, choices.match_column, key)
    is_table_lost = (
        len(joined.unmatched) > len(automatic.unmatched) and choices.match_column != "none"
    )
    requested = _look_up_sources(choices, joined, is_table_lost)
    use_boxes = is_using_boxes(scan, choices)
    if use_boxes and choices.inferred.box_labels is None:
        # Boxes that all say "lesion" only locate what the class directories name.
        has_classes = any(scoring.score_label_directories(sources, joined).values())
        requested = requested.pin_inferences(box_labels=len(_list_box_labels(scan)) > has_classes)

    label_options = _list_label_options(scan, sources, joined, requested)
    label_from = label_options[0]
    conflicts = joined.conflicts.get(label_from.removeprefix("column:"), {})
    labels = read_labels(sources, label_from, conflicts if requested.label_from == "auto" else None)
    group_options = _list_group_options(sources, joined, requested, label_options, labels)
    groups = read_groups(sources, group_options[0])
    _reject_rounded_ids(groups, group_options[0], joined)
    splitting = infer_splits(sources, requested.split_from, label_from)
    ambiguities += joined.ambiguities
    ambiguities += _build_ambiguities(sources, label_options, group_options, labels, groups)
    resolution = Resolution(
        scan, sources, joined, automatic, use_boxes, label_from, labels, group_options[0], groups,
        splitting, ambiguities + splitting.ambiguities, choices,
    )  # fmt: skip

    # The split is inferred anew each time, so a doubt about it delays no pin.
    if not is_table_lost and (not ambiguities or label_from == requested.inferred.label_from):
        choices = _pin_sources(resolution, requested, is_settled=not ambiguities)
    if not is_table_lost or choices.edits_source:
        choices = choices.activate_edits(label_from)
        labels = restore_spelling(labels, choices.source_labels or [])
        names = _list_box_labels(scan) if label_from == "boxes" else set(filter(None, labels))
        choices = choices.replace_fields(source_labels=sorted(names))
    return replace(
        resolution, labels=labels, choices=choices.pin_inferences(matches=automatic.keys)
    )


def is_using_boxes(scan: Scan, choices: Choices) -> bool:
    if not any(image.crops for image in scan.images):
        return False
    for decision in (choices.use_boxes, choices.inferred.use_boxes):
        if decision is not None:
            return decision
    boxed_count = sum(image.crops is not None for image in scan.images)
    return boxed_count >= _MIN_BOXED_FRACTION * len(scan.images)


def _look_up_sources(choices: Choices, joined: JoinResult, is_table_lost: bool) -> Choices:
    """Return ``choices`` with the tables' spelling of each explicit or pinned heading."""
    explicit = {name: getattr(choices, name) for name in ("label_from", "group_from", "split_from")}
    pinned = {name: getattr(choices.inferred, name) for name in ("label_from", "group_from")}
    named = filter(None, [*explicit.values(), *pinned.values()])
    if is_table_lost and not all(map(joined.find_source, named)):
        raise DatasetError(
            f"Nothing was changed: the column “{choices.match_column}” names none of these "
            "images or their patients. Match rows to images by another column."
        )
    look_up = joined.find_source if choices.removed_tables else joined.require_source
    choices = choices.replace_fields(**{name: look_up(s) or "auto" for name, s in explicit.items()})
    # A pin lapses with its column, as when the table is removed or its last patient is erased.
    return choices.pin_inferences(**{n: s and joined.find_source(s) for n, s in pinned.items()})


def _list_label_options(
    scan: Scan, sources: LabelSources, joined: JoinResult, choices: Choices
) -> scoring.Selection:
    if choices.label_from != "auto":
        return [choices.label_from]
    if choices.inferred.box_labels and is_using_boxes(scan, choices):
        return ["boxes"]
    if choices.inferred.label_from:
        return [choices.inferred.label_from]
    options = scoring.select_label_source(sources, joined, choices.group_from)
    # An earlier release's dataset without labels gains them only from an addition.
    is_unchanged = choices.source_labels == [] and scan.upload_count == 1
    return ["none"] if choices.is_legacy and (options[1:] or is_unchanged) else options


def _list_group_options(
    sources: LabelSources,
    joined: JoinResult,
    choices: Choices,
    label_options: scoring.Selection,
    labels: Values,
) -> scoring.Selection:
    if choices.group_from != "auto":
        return [choices.group_from]
    # The classes cannot also be the groups. The pin applies again under another label source.
    if (pinned := choices.inferred.group_from) and pinned != label_options[0]:
        return [pinned]
    best, *others = scoring.select_group_source(sources, joined, label_options[0], labels)
    # The groups of an earlier release's dataset change only when an added file names them.
    is_named = best == "dicom" or columns.find_group_columns([best.removeprefix("column:")])
    if (choices.is_legacy and (others or not is_named)) or (others and best in label_options):
        return ["none"]
    return [best, *others]


def _reject_rounded_ids(groups: Values, group_from: str, joined: JoinResult) -> None:
    """Check the groups, and the columns that match rows to images or should have."""
    reject_rounded_ids(groups, describe_source(group_from))
    keys = [(match.table, match.column) for match in joined.matches] or [
        (table, heading)
        for table in joined.unmatched
        for heading in table.header
        if columns.is_file_heading(heading) or columns.find_group_columns([heading])
    ]
    for table, heading in keys:
        reject_rounded_ids(table.get_column(heading), describe_source(f"column:{heading}"))


def _build_ambiguities(
    sources: LabelSources,
    label_options: scoring.Selection,
    group_options: scoring.Selection,
    labels: Values,
    groups: Values,
) -> Iterator[Ambiguity]:
    if label_options[1:]:
        options = []
        for source in label_options:
            patients = groups if source != group_options[0] else []
            options.append(
                _build_option("label_from", source, read_labels(sources, source), patients)
            )
        yield Ambiguity("label", "Where do the classes come from?", options)
    if group_options[1:]:
        options = [
            _build_option("group_from", s, labels, read_groups(sources, s)) for s in group_options
        ]
        message = "Which images come from one patient or specimen, and so must stay in one fold?"
        yield Ambiguity("group", message, options)


def _build_option(name: str, source: str, labels: Values, groups: Values) -> AmbiguityOption:
    class_count, group_count = (len(set(values) - {None}) for values in (labels, groups))
    patients = format_count(group_count, "patient") if group_count else "no patients known"
    absent = "No labels" if name == "label_from" else "None: every image is independent"
    return AmbiguityOption.from_choices(
        absent if source == "none" else format_source_title(source),
        f"{format_count(class_count, 'class', 'classes')}, {patients}",
        **{name: source},
    )


def _pin_sources(resolution: Resolution, requested: Choices, is_settled: bool) -> Choices:
    """Pin the inferred sources, except "none", so that a table added later can supply one."""
    label, group = resolution.label_from, resolution.group_from
    pins = dict(requested.inferred) | {"split_columns": sorted(resolution.splitting.headings)}
    if requested.label_from == "auto" and label not in ("none", "boxes"):
        pins["label_from"] = label
    elif requested.label_from == pins["label_from"]:
        # An explicit choice of this source ignores contradicting directories, and is permanent.
        pins["label_from"] = None
    if is_settled and requested.group_from == "auto" and group not in ("none", "study"):
        pins["group_from"] = pins["group_from"] or group
    if resolution.use_boxes or label != "none":
        pins["use_boxes"] = resolution.use_boxes
    if label == "none":
        pins["box_labels"] = None
    return resolution.choices.pin_inferences(**pins)


def _list_box_labels(scan: Scan) -> set[str]:
    return {crop.label for image in scan.images for crop in image.crops or [] if crop.label}
