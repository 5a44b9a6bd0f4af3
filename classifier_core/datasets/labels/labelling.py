"""Read each image file's label and group from the selected sources."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache
from itertools import groupby

from classifier_core.datasets.labels.label_sources import LabelSources, Values, casefold_unique
from classifier_core.datasets.name_patterns import UNLABELLED, are_ids
from classifier_core.identifiers import normalize_id, remove_placeholders


def read_labels(
    sources: LabelSources, source: str, conflicts: Collection[int] | None = None
) -> Values:
    """Return the labels in ``source``.

    If a column's ``conflicts`` are given, its class directories label the images without a row,
    and an image whose row and directory differ gets no label.
    """
    labels, is_legacy = sources.get_values(source), sources.choices.is_legacy
    directories = labels if source.startswith("folder:") else [None] * len(labels)
    if conflicts is not None and source.startswith("column:"):
        directories = find_class_directories(sources, source)
        labels = _combine_labels(labels, directories, is_legacy)
        labels = [None if index in conflicts else label for index, label in enumerate(labels)]
    markers = set() if is_legacy else set(filter(UNLABELLED.match, filter(None, set(labels))))
    # Sibling directories that differ only in case, such as the grades "A" and "a", are distinct.
    spellings = defaultdict(set)
    uploads = (0 if is_legacy else image.upload_index for image in sources.images)
    for name, *parent in set(zip(directories, sources.layout.splits, uploads, strict=True)):
        spellings[name and name.casefold(), *parent].add(name)
    siblings = {name for names in spellings.values() if len(names) > 1 for name in names}
    if source.startswith("folder:") and (unlabelled := sources.unlabelled_indices):
        # "unlabelled/day1" lies at the level of "labelled/benign", but is no class.
        classes = {label for index, label in enumerate(labels) if index not in unlabelled}
        markers |= set(filter(None, labels)) - classes if any(classes) else set()
    labels = [None if label in markers else label for label in labels]
    return _normalize_spelling(labels, str.casefold if is_legacy else _normalize_label, siblings)


def read_groups(sources: LabelSources, source: str) -> Values:
    """Return the groups in ``source``, without placeholders and with one spelling for each."""
    is_legacy = sources.choices.is_legacy
    values = remove_placeholders(sources.get_values(source), is_legacy)
    is_exact = is_legacy or source == "dicom"
    return _normalize_spelling(values, str.casefold if is_exact else normalize_id)


def find_class_directories(sources: LabelSources, column_source: str) -> Values:
    """Return each image's directory at the level that is named after the classes of a column.

    The level is chosen per upload, so an addition cannot make the directories of earlier images
    contradict the column. An upload without table rows uses the previous level. The value is None
    where a later table corrected the cell, because the correction also overrides the directory.
    """
    column = sources.get_values(column_source)
    levels = [*sources.level_sources, "folder:last"]
    classes, previous_level = casefold_unique(column), "none"
    last_joint = sources.choices.inferred.last_joint_upload_index
    uploads = [max(image.upload_index, last_joint) for image in sources.images]
    directories: Values = []
    for _, upload in groupby(range(len(column)), uploads.__getitem__):
        indices = list(upload)
        overlap = {s: casefold_unique(sources.select_values(s, indices)) & classes for s in levels}
        if any(overlap.values()):
            level = previous_level = max(overlap, key=lambda source: len(overlap[source]))
        else:
            level = "none" if any(column[index] for index in indices) else previous_level
        directories += sources.select_values(level, indices)
    for index in sources.corrected_indices.get(column_source, ()):
        directories[index] = None
    names = () if sources.choices.is_legacy else filter(None, set(directories))
    markers = set(filter(UNLABELLED.match, names))
    return [None if name in markers else name for name in directories]


def restore_spelling(labels: Values, earlier_labels: list[str]) -> Values:
    """Keep each class's earlier letter case, by which the edits refer to it."""
    present, earlier = set(filter(None, labels)), set(earlier_labels)
    absent = {name.casefold(): name for name in sorted(earlier - present)}
    spellings = {name: absent.get(name.casefold(), name) for name in present - earlier}
    return [label and spellings.get(label, label) for label in labels]


def _combine_labels(cells: Values, directories: Values, is_legacy: bool) -> Values:
    """Return the label from each image's cell and class directory, or None if they differ."""
    spelling = {name.casefold(): name for name in sorted(filter(None, set(directories)))[::-1]}
    classes = casefold_unique(cells)
    with_rows = {name for name, cell in zip(directories, cells, strict=True) if cell}

    @cache
    def combine_label(cell: str | None, name: str | None) -> str | None:
        if not name:
            return cell and spelling.get(cell.casefold(), cell)
        if cell:
            return name if name.casefold() == cell.casefold() else None
        is_patient = not is_legacy and are_ids([name]) and not are_ids(classes)
        is_class = name.casefold() in classes or name not in with_rows
        return name if is_class and not is_patient else None

    return list(map(combine_label, cells, directories))


def _normalize_label(label: str) -> str:
    """Ignore letter case, full-width forms, a final full stop, and the ".0" that pandas adds."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".。,;")


def _normalize_spelling(
    values: Values, normalize: Callable[[str], str], distinct: Collection[str | None] = ()
) -> Values:
    """Replace variants with the most frequent one, except for those in ``distinct``."""
    counts = Counter(filter(None, values))
    keys = {name: normalize(name) for name in counts}
    ranked = sorted(counts, key=lambda name: (counts[name], name.isascii(), -len(name), name))
    canonical = {keys[name]: name for name in ranked}
    spelled = {name: name if name in distinct else canonical[keys[name]] for name in counts}
    return [spelled[value] if value else None for value in values]
