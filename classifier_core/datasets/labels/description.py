"""Build the ``ImportReport``: sentences about the import, and the alternative sources."""

from collections import Counter
from collections.abc import Collection, Iterator

from classifier_core.datasets.audit_issues import ImportReport, SourceOption, TableMatch
from classifier_core.datasets.contributed import is_contributed
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.datasets.labels.label_sources import describe_source, format_source_title
from classifier_core.datasets.labels.matching import get_table_key
from classifier_core.datasets.labels.resolution import Resolution
from classifier_core.datasets.paths import find_name_parts
from classifier_core.datasets.sources.traversal import SYSTEM_FILE_REASON
from classifier_core.limits import MAX_FRAMES
from classifier_core.text import format_count, quote_names

_MAX_CLASSES = 200
_EXAMPLE_COUNT = 3
_MAX_LISTED_TABLES = 10


def build_import_report(
    dataset: Dataset, resolution: Resolution, private: Collection[str]
) -> ImportReport:
    """Describe ``resolution``. No value of the columns in ``private`` is quoted."""
    scan, joined, levels = resolution.scan, resolution.joined, resolution.sources.layout.levels
    tables = [
        TableMatch(
            match.table.file,
            match.column,
            len(match.rows_by_image),
            len(scan.images),
            len(match.table.rows) - len(match.unmatched_rows),
            len(match.table.rows),
            get_table_key(match.table),
        )
        for match in joined.matches
    ]
    imported = len(dataset.fields or scan.images) + len(joined.partition_files()[0])
    imported += len(scan.box_files) + len(scan.class_lists)
    example = max(resolution.sources.sample_rows, key=lambda index: len(levels[index]))
    options = list(_list_source_options(resolution, example, private))
    return ImportReport(
        statements=list(_build_statements(dataset, resolution, tables, private)),
        label_from=resolution.label_from,
        group_from=resolution.group_from,
        label_options=[SourceOption("boxes", "The boxes")] * bool(dataset.fields)
        + [
            option
            for option in options
            if option.value == resolution.label_from
            or (option.value not in ("dicom", "study") and 0 < option.count <= _MAX_CLASSES)
        ],
        group_options=[
            *(o for o in options if o.count > 1 or o.value == resolution.group_from),
            SourceOption("none", "No groups"),
        ],
        tables=tables,
        columns=list(resolution.sources.columns),
        has_boxes=any(image.crops for image in scan.images),
        files_seen=imported + len(dataset.ignored) + len(dataset.rejected),
        files_imported=imported,
        ambiguities=resolution.ambiguities,
        example_path=scan.images[example].path,
    )


def _list_source_options(
    resolution: Resolution, example: int, private: Collection[str]
) -> Iterator[SourceOption]:
    sources, offered = resolution.sources, set()
    path = sources.images[example].path
    selected = [
        s for s in (resolution.label_from, resolution.group_from) if s not in ("none", "boxes")
    ]
    names = [*(f"column:{name}" for name in sources.columns), *sources.path_sources, *selected]
    for source in dict.fromkeys(names):
        kind, _, detail = source.partition(":")
        sample = (
            () if kind == "column" else tuple(sources.select_values(source, sources.sample_rows))
        )
        is_basic = kind in ("column", "name") or source in (*sources.level_sources, *selected)
        if not is_basic and (sample in offered or len(set(sample)) == len(sample)):
            continue
        offered.add(sample)
        values = set(filter(None, sources.get_values(source)))
        option = SourceOption(source, format_source_title(source), count=len(values))
        if kind == "dicom" or (kind == "column" and detail in private and source not in selected):
            yield option
            continue
        value = sources.get_values(source)[example] or ""
        start = path.rfind("/") + 1
        if kind == "name" and value:
            start += find_name_parts(sources.stems[example])[int(detail) - 1][0]
        elif kind == "folder":
            start = f"/{path}".rfind(f"/{value}/")
        span = [start, start + len(value)] if is_basic and kind != "column" and value else None
        span = span if path[start:].startswith(value) and start >= 0 else None
        examples = sort_naturally(sorted(values)[:100])[:_EXAMPLE_COUNT]
        yield SourceOption(source, option.title, examples, len(values), span, value)


def _build_statements(
    dataset: Dataset, resolution: Resolution, tables: list[TableMatch], private: Collection[str]
) -> Iterator[str]:
    contributed_count = sum(map(is_contributed, dataset.items))
    images = format_count(len(dataset.items) - contributed_count, "image")
    if contributed_count:
        count = format_count(contributed_count, "image")
        yield f"{count} contributed from cases, grouped by their references."
        uploaded = {i.group for i in dataset.items if i.group and not is_contributed(i)}
        if joined := [i for i in dataset.items if is_contributed(i) and i.group in uploaded]:
            yield f"{len(joined):,} of them joined an uploaded patient whose id is the reference."
    if contributed_count and contributed_count == len(dataset.items):
        return
    if dataset.fields:
        empty = len({f.file for f in dataset.fields} - {item.source for item in dataset.items})
        yield f"{images} cut from the boxes of {format_count(len(dataset.fields), 'field')}."
        if empty:
            yield f"{format_count(empty, 'field')} without boxes, taken to hold no object."
    elif clips := sum(len(image.frames) > 1 for image in resolution.scan.images):
        yield (
            f"{images}. {format_count(clips, 'file')} held several frames: all are used, or "
            f"{MAX_FRAMES} evenly spaced ones if there are more, and they stay in one fold."
        )
    else:
        yield f"{images}."
    if dataset.classes:
        classes = format_count(len(dataset.classes), "class", "classes")
        yield f"{classes}, from {describe_source(resolution.label_from)}."
    if dataset.patient_count and resolution.group_from != "none":
        groups = format_count(dataset.patient_count, "group")
        yield f"{groups}, from {describe_source(resolution.group_from)}."
    elif dataset.fields:
        yield "Each field is a group."
    if studies := {item.study for item in dataset.items} - {None}:
        count = format_count(len(studies), "study or stack", "studies or stacks")
        yield f"{count}. Each stays in one fold."
    if len(tables) > _MAX_LISTED_TABLES:
        matched = {index for match in resolution.joined.matches for index in match.rows_by_image}
        yield f"{len(matched):,} of {tables[0].images:,} files matched {len(tables):,} tables."
    for table in tables if len(tables) <= _MAX_LISTED_TABLES else ():
        yield (
            f"{table.matched_images:,} of {format_count(table.images, 'image file')} matched "
            f"a row of “{table.file}”, by its column “{table.column}”."
        )
    if private:
        yield f"Not kept, because they may identify a person: {quote_names(private, 20)}."
    splits = Counter(item.split for item in dataset.items)
    if splits["test"]:
        yield f"The dataset's own test split is held out: {format_count(splits['test'], 'image')}."
    if splits["val"]:
        yield f"Its val split joins the training images: {format_count(splits['val'], 'image')}."
    system_file_count = sum(skipped.reason == SYSTEM_FILE_REASON for skipped in dataset.ignored)
    if system_file_count:
        yield f"{format_count(system_file_count, 'system file')} ignored."
    if others := len(dataset.ignored) - system_file_count:
        yield f"{format_count(others, 'other file')} ignored."
    if dataset.rejected:
        yield f"{format_count(len(dataset.rejected), 'file')} rejected."
