"""Report table rows without an image, and images without a row, a label or a group."""

from collections.abc import Iterator

from classifier_core.datasets.audit_issues import MAX_LISTED, AuditIssue
from classifier_core.datasets.contributed import is_contributed
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.labels.label_sources import LabelSources, describe_source
from classifier_core.datasets.labels.matching import TableJoin
from classifier_core.datasets.labels.merging import JoinResult
from classifier_core.datasets.labels.resolution import Resolution
from classifier_core.datasets.paths import is_generic_directory, parse_split_name
from classifier_core.datasets.scan import Scan
from classifier_core.datasets.tables.parsing import TABLE_EXTENSIONS
from classifier_core.text import format_count, quote_names


def find_unmatched(dataset: Dataset, resolution: Resolution) -> Iterator[AuditIssue]:
    """Yield an audit issue for each type of mismatch between the tables and the images."""
    scan, joined = resolution.scan, resolution.joined
    yield from _check_unusable_tables(scan, joined)
    for match in joined.matches:
        yield from _check_unmatched_rows(match)
    matched = {index for match in joined.matches for index in match.rows_by_image}
    if joined.matches and len(matched) < len(scan.images):
        files = [image.name for index, image in enumerate(scan.images) if index not in matched]
        yield AuditIssue(
            "images-without-row",
            "warning",
            f"{format_count(len(files), 'image file')} without a row",
            "No row of the label table names them, so they have neither its label nor its group. "
            "Add their rows, or leave them out.",
            len(files),
            names=files[:MAX_LISTED],
        )
    if unlabelled := sorted(item.file for item in dataset.items if item.label is None):
        yield _build_unlabelled_issue(unlabelled, dataset, resolution.sources)
    if len(dataset.classes) == 1:
        yield AuditIssue(
            "one-class",
            "warning",
            f"There is only one class, “{dataset.classes[0]}”",
            "Training needs at least two. Add the images of the other classes, such as the "
            "healthy controls, or take the labels from another source.",
            1,
        )
    contributed = list(filter(is_contributed, dataset.items))
    is_all_contributed = len(contributed) == len(dataset.items) and dataset.patient_count
    if resolution.group_from in ("none", "study") and not is_all_contributed:
        unit = (
            "field" if dataset.fields else "study" if resolution.group_from == "study" else "image"
        )
        yield AuditIssue(
            "no-groups",
            "note",
            "No patients or specimens are known",
            f"The score will be per {unit}. If a patient gave several, it will be too high. Add a "
            "label table with a “patient” column, or say which column or folder is the patient.",
        )
        return
    indices = (index for index, group in enumerate(resolution.groups) if group is None)
    files = [
        scan.images[i].name
        for i in indices
        if (i in matched or not joined.matches) and not scan.images[i].is_contributed
    ]
    if files := files + [item.file for item in contributed if item.group is None]:
        yield AuditIssue(
            "images-without-group",
            "warning",
            f"{format_count(len(files), 'image file')} without a group",
            f"They have no value in {describe_source(resolution.group_from)}, so each counts as a "
            "patient of its own. If that is wrong the score will be too high: fill in every row.",
            len(files),
            names=files[:MAX_LISTED],
        )


def _check_unusable_tables(scan: Scan, joined: JoinResult) -> Iterator[AuditIssue]:
    used = {match.table.file for match in joined.matches}
    for skipped in scan.rejected:
        if skipped.file.lower().endswith(TABLE_EXTENSIONS) and skipped.file not in used:
            title = f"The table “{skipped.file}” could not be read"
            yield AuditIssue("table-unreadable", "warning", title, skipped.reason, 1)
    for file in joined.partition_files()[1][:MAX_LISTED]:
        yield AuditIssue(
            "table-unmatched",
            "note" if joined.matches else "warning",
            f"The table “{file}” matches no image",
            "One column must hold file names, or patients as they appear in the folders, the file "
            f"names or the DICOM headers. An image here is called “{scan.images[0].name}”.",
            1,
        )


def _check_unmatched_rows(match: TableJoin) -> Iterator[AuditIssue]:
    table, ambiguous = match.table, set(match.ambiguous_rows)
    names = table.get_column(match.column)

    def format_lines(rows: list[int]) -> list[str]:
        return [
            f"line {table.lines[row]}" + ("" if match.source == "dicom" else f": {names[row]}")
            for row in rows[:MAX_LISTED]
        ]

    if rows := [row for row in match.unmatched_rows if row not in ambiguous]:
        yield AuditIssue(
            "rows-without-image",
            "note",
            f"{format_count(len(rows), 'row')} without an image",
            f"No image fits these rows of “{table.file}”. Add the images, or correct the names.",
            len(rows),
            names=format_lines(rows),
        )
    if ambiguous:
        yield AuditIssue(
            "rows-ambiguous",
            "warning",
            f"{format_count(len(ambiguous), 'row')} could mean several images",
            f"Files of these names lie in several folders. In “{table.file}”, write the folder "
            "before the name.",
            len(ambiguous),
            names=format_lines(match.ambiguous_rows),
        )


def _build_unlabelled_issue(
    files: list[str], dataset: Dataset, label_sources: LabelSources
) -> AuditIssue:
    message = "They are not trained on. Give them a class, or leave them out."
    if not dataset.classes:
        message = (
            "Training needs two classes. Label the images on the site, add a label table with the "
            "columns “file” and “label”, or put the images in a folder for each class."
        )
    parents = {image.path.rpartition("/")[0] for image in label_sources.images}
    name = parents.pop().rpartition("/")[2]
    if (
        not (dataset.classes or parents or is_generic_directory(name) or parse_split_name(name))
        and name
    ):
        message = (
            f"All are in one folder, “{name}”. If that is a class, add a folder for each other "
            "class: training needs two. Otherwise add a table with the columns “file” and “label”."
        )
    if not dataset.classes and any(map(any, label_sources.columns.values())):
        headings = quote_names(label_sources.columns, 10)
        message = f"Choose which column of the table is the label: {headings}."
    title = f"{format_count(len(files), 'image')} without a label"
    return AuditIssue("unlabelled", "warning", title, message, len(files), names=files[:MAX_LISTED])
