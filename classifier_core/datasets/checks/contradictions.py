"""Report where the selected sources contradict the directories, themselves or an addition."""

from collections import Counter
from collections.abc import Iterator

from classifier_core.datasets.audit_issues import MAX_LISTED, AuditIssue
from classifier_core.datasets.choices import Inferences
from classifier_core.datasets.labels import scoring
from classifier_core.datasets.labels.label_sources import casefold_unique, describe_source
from classifier_core.datasets.labels.labelling import find_class_directories
from classifier_core.datasets.labels.resolution import Resolution, is_using_boxes
from classifier_core.datasets.tables.columns import find_label_columns
from classifier_core.identifiers import normalize_id
from classifier_core.text import format_count, quote_names

_KIND = "table-contradicts-folders"


def find_contradictions(resolution: Resolution) -> Iterator[AuditIssue]:
    choices = resolution.choices
    if choices.label_from == "auto" and resolution.label_from.startswith("column:"):
        yield from _check_class_directories(resolution)
    if choices.group_from == "auto" and resolution.group_from.startswith("column:"):
        yield from _check_patient_directories(resolution)
    yield from _check_columns(resolution)
    if resolution.scan.upload_count > 1 or choices.match_column != "auto":
        issues = list(_report_unused_sources(resolution))
        yield from issues
        if all(issue.kind != "label-column-unused" for issue in issues):
            yield from _report_unused_corrections(resolution)


def _check_class_directories(resolution: Resolution) -> Iterator[AuditIssue]:
    sources, source = resolution.sources, resolution.label_from
    labels = sources.get_values(source)
    directories = find_class_directories(sources, source)
    if contradicted := [
        (image.name, name, label)
        for image, name, label in zip(sources.images, directories, labels, strict=True)
        if name and label and name.casefold() != label.casefold()
    ]:
        listed = contradicted[:MAX_LISTED]
        yield AuditIssue(
            _KIND,
            "warning",
            "The label table contradicts the folders",
            f"The table and the folders give {format_count(len(contradicted), 'image')} "
            "different labels. They stay unlabelled, and out of training, until you choose "
            "where labels come from or relabel them.",
            len(contradicted),
            sets=[[file] for file, _, _ in listed],
            names=[
                f"{f}: “{name}” by its folder, “{label}” by the table" for f, name, label in listed
            ],
            fix={"label_from": source},
            fix_title="Believe the table",
        )
    if any(directories) or resolution.ambiguities or sources.images[-1].upload_index:
        return
    if scoring.score_label_directories(sources, resolution.joined).get("folder:1", 0) > 0.7:
        pairs = Counter(zip(sources.get_values("folder:1"), resolution.labels, strict=True))
        lines = [
            f"folder “{name}”, label “{label}”: {format_count(count, 'image')}"
            for (name, label), count in sorted(pairs.items(), key=str)
            if name and label
        ]
        yield AuditIssue(
            _KIND,
            "note" if len(lines) == len(casefold_unique(labels)) else "warning",
            "The table's labels are not the folder names",
            f"Labels were taken from {describe_source(source)}. If the folders are the "
            "classes, take labels from them instead.",
            len(lines),
            names=lines[:MAX_LISTED],
            fix={"label_from": "folder:1"},
            fix_title="Use the folders as classes",
        )


def _check_patient_directories(resolution: Resolution) -> Iterator[AuditIssue]:
    sources, patients = resolution.sources, casefold_unique(resolution.groups)
    for level in sources.level_sources:
        directories = sources.get_values(level)
        if 2 * len(casefold_unique(directories) & patients) <= len(patients):
            continue
        if names := [
            f"{image.name}: “{name}” by its folder, “{group}” by the table"
            for image, name, group in zip(
                sources.images, directories, resolution.groups, strict=True
            )
            if name and group and name != group and normalize_id(name) != normalize_id(group)
        ]:
            yield AuditIssue(
                _KIND,
                "warning",
                "The table's patients contradict the folders",
                f"The table and the folders give {format_count(len(names), 'image')} different "
                "patients. The table was followed. Correct it, or group by the folders.",
                len(names),
                names=names[:MAX_LISTED],
                fix={"group_from": level},
                fix_title="Group by the folders",
            )
        return


def _check_columns(resolution: Resolution) -> Iterator[AuditIssue]:
    """Report the rows that disagree in a column in use, and the splits that are not understood."""
    sources, splitting = resolution.sources, resolution.splitting
    used = {resolution.label_from, resolution.group_from}
    used |= {f"column:{name}" for name in (*splitting.headings, *resolution.choices.keep_columns)}
    for heading, conflicts in sorted(resolution.joined.conflicts.items()):
        if conflicts and f"column:{heading}" in used:
            yield AuditIssue(
                "rows-disagree",
                "warning",
                f"Rows disagree about “{heading}”",
                f"For {format_count(len(conflicts), 'image')}, the table gives several values, so "
                "none was taken. Correct the table and add it again.",
                len(conflicts),
                names=[
                    f"{sources.images[index].name}: {quote_names(conflicts[index])}"
                    for index in sorted(conflicts)[:MAX_LISTED]
                ],
            )
    for heading in splitting.headings if resolution.choices.use_split else ():
        rows = zip(sources.images, sources.columns[heading], splitting.splits, strict=True)
        if files := [image.name for image, value, split in rows if value and not split]:
            yield AuditIssue(
                "split-not-understood",
                "warning",
                f"The split of {format_count(len(files), 'image')} is not understood",
                f"Their value in the column “{heading}” is not train, val or test, so they are "
                "trained on. If any is a test image, correct the table and add it again.",
                len(files),
                names=files[:MAX_LISTED],
            )


def _report_unused_corrections(resolution: Resolution) -> Iterator[AuditIssue]:
    """Report cells that name another class than the directory that the label is taken from."""
    sources, source = resolution.sources, resolution.label_from
    if resolution.choices.label_from != "auto" or not source.startswith("folder:"):
        return
    classes = casefold_unique(resolution.labels)
    if names := [
        f"{image.name}: “{label}” by its folder, “{cell}” by the table"
        for heading in find_label_columns(sources.columns, unambiguous_only=True)[:1]
        for image, label, cell in zip(
            sources.images, resolution.labels, sources.columns[heading], strict=True
        )
        if label and cell and label.casefold() != cell.casefold() and cell.casefold() in classes
    ]:
        yield AuditIssue(
            "label-column-unused",
            "warning",
            f"The table's label is not used for {format_count(len(names), 'image')}",
            f"Labels are taken from {describe_source(source)}, and an addition does not change "
            "that. Relabel these images on the Images tab, or add a table with a row for every "
            "image and take the labels from its column.",
            len(names),
            names=names[:MAX_LISTED],
        )


def _report_unused_sources(resolution: Resolution) -> Iterator[AuditIssue]:
    """Offer the boxes and the table columns that are unused only because of a pinned inference."""
    sources, joined, choices = resolution.sources, resolution.joined, resolution.choices
    unpinned = choices.replace_fields(inferred=Inferences())
    if not resolution.use_boxes and is_using_boxes(resolution.scan, unpinned):
        yield AuditIssue(
            "boxes-unused",
            "warning",
            "The added boxes are not used",
            "An addition does not change how the earlier images are read, so they stay whole.",
            fix={"use_boxes": True},
            fix_title="Cut the images into one crop for each box",
        )
    label = scoring.select_label_source(sources, joined, choices.group_from)
    group = scoring.select_group_source(sources, joined, resolution.label_from, resolution.labels)
    for noun, selection in (("label", label), ("group", group)):
        field, suggested = f"{noun}_from", selection[0]
        source = getattr(resolution, field)
        if getattr(choices, field) != "auto" or source in (suggested, "boxes"):
            continue
        missing_counts = [sources.get_values(each).count(None) for each in (suggested, source)]
        if suggested.startswith("column:") and missing_counts[0] <= missing_counts[1]:
            yield AuditIssue(
                f"{noun}-column-unused",
                "warning",
                f"The {noun}s in {describe_source(suggested)} are not used",
                f"An addition does not change where {noun}s come from, so they are still taken "
                f"from {describe_source(source)}.",
                fix={field: suggested},
                fix_title=f"Take the {noun}s from that column",
            )
