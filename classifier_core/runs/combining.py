"""Combine several datasets for one run, each as a site."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from classifier_core.datasets.audit_issues import ImportReport, MetadataColumn, SkippedFile
from classifier_core.datasets.dataset import Dataset, Item, WholeField
from classifier_core.datasets.metadata import infer_column_kind
from classifier_core.datasets.patient_ids import STUDY_PREFIX, get_patient_id
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.datasets.tables.columns import canonicalize_heading
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.groups import label_connected_groups
from classifier_core.runs.cohort import DATASET_COLUMN, normalize_value, read_column

#: The ``ImportReport.label_from`` of a combined dataset, whose parts each had their own source.
_COMBINED_SOURCE = "combined"


class CombinedStore(PixelStore):
    """Reads the images of several stores."""

    def __init__(self, stores: Sequence[PixelStore]) -> None:
        super().__init__(stores[0].directory)
        self._stores = stores

    def list_packs(self) -> list[Path]:
        return [path for store in self._stores for path in store.list_packs()]


def combine_datasets(named_datasets: Sequence[tuple[str, Dataset]]) -> Dataset:
    """Return one dataset, whose column ``dataset`` holds the name of each image's own.

    Equal patient ids in two datasets denote different patients. Identical images share a fold.
    Headings and classes that differ only in letter case get their first spelling.
    """
    datasets = [dataset for _, dataset in named_datasets]
    if len(datasets) == 1:
        return datasets[0]
    if len({dataset.margins for dataset in datasets}) > 1:
        raise UntrainableError(
            "The datasets have different margins, and a model has one set. Give them the same."
        )
    names = _make_unique([name for name, _ in named_datasets])
    headings = {canonicalize_heading(DATASET_COLUMN): DATASET_COLUMN}
    classes: dict[str, str] = {}
    parts = []
    for index, (name, dataset) in enumerate(zip(names, datasets, strict=True)):
        parts.append(_qualify_names(dataset, name, index, len(names), headings, classes))
        classes = {normalize_value(label): label for label in dataset.classes} | classes

    def concatenate_lists(attribute: str) -> list[Any]:
        return [entry for part in parts for entry in getattr(part, attribute)]

    items = _link_copies(sorted(concatenate_lists("items"), key=lambda item: item.digest))
    lists = ("fields", "ignored", "rejected", "excluded_items", "audit_issues")
    return Dataset(
        CombinedStore([dataset.store for dataset in datasets]),
        items,
        margins=datasets[0].margins,
        import_report=_combine_reports(names, datasets, items, headings.values()),
        **{attribute: concatenate_lists(attribute) for attribute in lists},
    )


def list_dataset_names(dataset: Dataset) -> list[str]:
    """Return the names that ``combine_datasets`` joined in ``dataset``; none for a single one."""
    if dataset.import_report.label_from != _COMBINED_SOURCE:
        return []
    return read_column(dataset, DATASET_COLUMN).list_distinct()


def _make_unique(names: list[str]) -> list[str]:
    keys = list(map(normalize_value, names))
    return [
        f"{name} ({index + 1})" if keys.count(keys[index]) > 1 else name
        for index, name in enumerate(names)
    ]


def _qualify_names(
    dataset: Dataset,
    name: str,
    index: int,
    dataset_count: int,
    headings: dict[str, str],
    classes: dict[str, str],
) -> Dataset:
    """Make the files, groups and studies of ``dataset`` unique, and add to ``headings``."""
    own_headings = {*dataset.columns, *(key for item in dataset.items for key in item.columns)}
    spellings = {}
    for heading in sorted(own_headings):
        is_reserved = canonicalize_heading(heading) == canonicalize_heading(DATASET_COLUMN)
        spelling = f"{heading} (table)" if is_reserved else heading
        spellings[heading] = headings.setdefault(canonicalize_heading(spelling), spelling)

    def qualify_links(image: Item | WholeField) -> dict[str, Any]:
        group, source = image.group, getattr(image, "source", image.file)
        if get_patient_id(image) or group in (image.file, source):
            group = f"{name}/{group}"
        elif group:
            # A study keeps its prefix, and a field or placeholder must not become a patient id.
            group = f"{group} ({name})" if group.startswith(STUDY_PREFIX) else f"{name}/{source}"
        return {
            "file": f"{name}/{image.file}",
            "group": group,
            "copy_set": image.copy_set and f"{name}/{image.copy_set}",
            "study": None if image.study is None else image.study * dataset_count + index,
        }

    def rename_columns(values: dict[str, str]) -> dict[str, str]:
        renamed = {spellings.get(heading, heading): value for heading, value in values.items()}
        return renamed | {DATASET_COLUMN: name}

    def qualify_item(item: Item) -> Item:
        return replace(
            item,
            **qualify_links(item),
            id="",
            source=f"{name}/{item.source}",
            label=item.label and classes.get(normalize_value(item.label), item.label),
            columns=rename_columns(item.columns),
            metadata=rename_columns(item.columns | item.metadata),
        )

    def qualify_files(files: list[SkippedFile]) -> list[SkippedFile]:
        return [replace(skipped, file=f"{name}/{skipped.file}") for skipped in files]

    return replace(
        dataset,
        items=list(map(qualify_item, dataset.items)),
        excluded_items=list(map(qualify_item, dataset.excluded_items)),
        fields=[replace(field, **qualify_links(field)) for field in dataset.fields],
        ignored=qualify_files(dataset.ignored),
        rejected=qualify_files(dataset.rejected),
    )


def _link_copies(items: list[Item]) -> list[Item]:
    """Join the sets of copies that have an identical image in common."""
    keys = (filter(None, (item.digest, item.copy_set)) for item in items)
    copy_sets = defaultdict(list)
    for item, index in zip(items, label_connected_groups(map(list, keys)), strict=True):
        copy_sets[index].append(item)
    for copies in copy_sets.values():
        for item in copies if len(copies) > 1 else ():
            item.copy_set = copies[0].digest
    return items


def _combine_reports(
    names: list[str], datasets: list[Dataset], items: list[Item], headings: Iterable[str]
) -> ImportReport:
    reports = [dataset.import_report for dataset in datasets]
    columns = {heading: [item.metadata.get(heading) for item in items] for heading in headings}
    kinds = {heading: infer_column_kind(heading, values) for heading, values in columns.items()}
    kinds[DATASET_COLUMN] = "category"
    class_sources: dict[str, list[str]] = {}
    for label, sources in (pair for report in reports for pair in report.class_sources.items()):
        class_sources[label] = list(dict.fromkeys([*class_sources.get(label, []), *sources]))
    return ImportReport(
        label_from=_COMBINED_SOURCE,
        group_from=reports[0].group_from,
        class_sources=class_sources,
        relabelled_count=sum(report.relabelled_count for report in reports),
        kept_columns=sorted({heading for item in items for heading in item.columns}),
        has_boxes=any(report.has_boxes for report in reports),
        files_seen=sum(report.files_seen for report in reports),
        files_imported=sum(report.files_imported for report in reports),
        ambiguities=[
            replace(ambiguity, message=f"{name}: {ambiguity.message}")
            for name, report in zip(names, reports, strict=True)
            for ambiguity in report.ambiguities
        ],
        metadata_columns=[
            MetadataColumn(heading, kinds[heading], len(set(values) - {None}))
            for heading, values in columns.items()
        ],
    )
