"""Derive a run's classes from the labels or a column: plain, merged, ordered or as findings."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.audit_issues import MetadataColumn
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.datasets.metadata import parse_values
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.intervals import MIN_GROUPS
from classifier_core.formatting import format_list
from classifier_core.inference.target import Target
from classifier_core.runs.cohort import Column, normalize_value, read_column, read_label_column
from classifier_core.runs.settings import RunSettings
from classifier_core.text import quote_names

#: Holds the dataset's own labels, once ``apply_target`` has replaced them.
ORIGINAL_COLUMN = "original class"
MAX_FINDINGS = 50
UNKNOWN = -1
_FINDING_STATES = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "-1": UNKNOWN}
_NO_FINDING = frozenset({"no finding", "no findings", "none", "normal"})


def resolve_target(dataset: Dataset, settings: RunSettings, rows: Sequence[int]) -> Target | None:
    """Return the target of ``settings`` for the cohort ``rows``, or None if it is the labels.

    Raises ``UntrainableError``.
    """
    source = _read_source(dataset, settings.target_column)
    cohort = source._replace(values=[source.values[row] for row in rows])
    target = Target(column=source.name if settings.target_column else None)
    if settings.findings or settings.multi_label:
        target.has_finding_columns = bool(settings.findings)
        names = [read_column(dataset, name).name for name in settings.findings]
        target.findings = list(dict.fromkeys(names)) or _list_findings(cohort)
        target.main_finding = _choose_main_finding(dataset, target, rows)
    elif settings.ordinal or settings.grades:
        target.grades = _order_grades(source, cohort, settings.grades)
    elif settings.positive_classes:
        target.merged_classes = _merge_classes(source, cohort, settings)
    return None if target == Target() else target


def apply_target(dataset: Dataset, target: Target | None) -> Dataset:
    """Return ``dataset`` labelled by ``target``. A value that it does not cover stays as it is."""
    if target is None or target.keeps_labels:
        return dataset
    if target.findings:
        labels = _label_by_findings(read_findings(dataset, target), target)
    else:
        values = _read_source(dataset, target.column).values
        merged = target.merged_classes.items()
        names = {normalize_value(value): name for name, members in merged for value in members}
        # Classes that differ only in letter case can be on different sides.
        exact_names = {value: name for name, members in merged for value in members}
        by_value = {
            value: exact_names.get(value) or names.get(normalize_value(value), value)
            for value in set(filter(None, values))
        }
        labels = [value and by_value[value] for value in values]
    items = [
        replace(
            item,
            label=label,
            metadata=item.metadata | {ORIGINAL_COLUMN: item.label} if item.label else item.metadata,
        )
        for item, label in zip(dataset.items, labels, strict=True)
    ]
    report = dataset.import_report
    column = MetadataColumn(ORIGINAL_COLUMN, "category", len(dataset.classes))
    columns = [*report.metadata_columns, column] if dataset.classes else report.metadata_columns
    return replace(dataset, items=items, import_report=replace(report, metadata_columns=columns))


def restore_labels(dataset: Dataset, target: Target | None) -> Dataset:
    """Return the result of ``apply_target`` with the dataset's own labels."""
    if target is None or target.keeps_labels:
        return dataset
    items = [replace(item, label=item.metadata.get(ORIGINAL_COLUMN)) for item in dataset.items]
    return replace(dataset, items=items)


def read_findings(dataset: Dataset, target: Target) -> Array:
    """Return 1, 0 or ``UNKNOWN``, of shape (n_items, n_findings), before ``apply_target``."""
    if target.has_finding_columns:
        return np.array([_parse_states(read_column(dataset, name)) for name in target.findings]).T
    values = _read_source(dataset, target.column).values
    keys = list(map(normalize_value, target.findings))
    states: dict[str | None, list[int]] = {None: [UNKNOWN] * len(keys)}
    for value in set(filter(None, values)):
        present = _split_findings(value)
        states[value] = [int(key in present) for key in keys]
    return np.array([states[value] for value in values])


def is_finding_column(column: Column) -> bool:
    """Return whether every value of ``column`` means present, absent or unknown."""
    values = column.list_distinct()
    return len(values) > 1 and all(normalize_value(value) in _FINDING_STATES for value in values)


def list_finding_keys(labels: Sequence[str]) -> set[str]:
    """Return the ``normalize_value`` of each name that ``labels`` list, "no finding" included."""
    return {*_NO_FINDING, *(key for label in labels for key in _split_findings(label))}


def _read_source(dataset: Dataset, column: str | None) -> Column:
    return read_column(dataset, column) if column else read_label_column(dataset)


def _merge_classes(source: Column, cohort: Column, settings: RunSettings) -> dict[str, list[str]]:
    classes = cohort.list_distinct()
    known = set(map(normalize_value, source.list_distinct()))
    for name in settings.positive_classes:
        if normalize_value(name) not in known:
            raise UntrainableError(
                f"“{name}” cannot be the positive class: the classes of these images are "
                f"{quote_names(classes, 12) or 'none'}."
            )
    chosen = source.match_values(settings.positive_classes)
    positives = sort_naturally(set(chosen))
    if not (negatives := [name for name in classes if name not in chosen]):
        raise UntrainableError("Every class is positive. Leave at least one as the rest.")
    if settings.positive_name:
        return {settings.positive_name: positives, f"not {settings.positive_name}": negatives}
    if len(negatives) == len(positives) == 1 and list(settings.positive_classes) == positives:
        return {}
    name = format_list(positives, "or")
    rest = negatives[0] if len(negatives) == 1 else "rest" if "other" in positives else "other"
    return {name: positives, rest: negatives}


def _order_grades(source: Column, cohort: Column, grades: Sequence[str]) -> list[str]:
    classes = cohort.list_distinct()
    if not grades:
        numbers = dict(zip(classes, parse_values("number", classes), strict=True))
        if None in numbers.values():
            raise UntrainableError(
                f"The order of {quote_names(classes, 8)} is unknown, because they are not all "
                "numbers. List the grades from lowest to highest."
            )
        return sorted(classes, key=lambda name: float(str(numbers[name])))
    ordered = source.match_values(grades)
    if unlisted := [name for name in classes if ordered.count(name) != 1]:
        raise UntrainableError(
            f"The grades must list {quote_names(unlisted)} exactly once. To leave a class out, "
            f"add a condition such as {cohort.name}!={unlisted[0]}."
        )
    return ordered


def _split_findings(value: str) -> dict[str, str]:
    """Return the findings that ``value`` lists, by their normalised names."""
    names = (
        name.strip() for name in re.split(r"[|;]" if re.search(r"[|;]", value) else ",", value)
    )
    return {
        key: name for name in names if (key := normalize_value(name)) and key not in _NO_FINDING
    }


def _list_findings(cohort: Column) -> list[str]:
    names: dict[str, str] = {}
    for value in cohort.list_distinct():
        names = _split_findings(value) | names
    return sort_naturally(names.values())


def _parse_states(column: Column) -> list[int]:
    states = {
        value: _FINDING_STATES.get(normalize_value(value)) for value in column.list_distinct()
    }
    if invalid := [value for value, state in states.items() if state is None]:
        raise UntrainableError(
            f"The column “{column.name}” cannot be a finding: it holds {quote_names(invalid)}. Use "
            "1 or yes for present, 0 or no for absent, and -1 or an empty cell for unknown."
        )
    return [
        _FINDING_STATES[normalize_value(value)] if value else UNKNOWN for value in column.values
    ]


def _choose_main_finding(dataset: Dataset, target: Target, rows: Sequence[int]) -> str | None:
    """Return the most balanced finding if too few groups have none, and otherwise None."""
    if not 2 <= len(target.findings) <= MAX_FINDINGS:
        raise UntrainableError(
            f"A multi-label run needs 2 to {MAX_FINDINGS} findings, and there are "
            f"{len(target.findings):,}: {quote_names(target.findings) or 'none'}. Name columns of "
            "0 and 1, or separate the findings in each label by “|”."
        )
    states, groups = read_findings(dataset, target)[rows], dataset.compute_linked_groups()[rows]
    if len(np.unique(groups[states.max(axis=1) == 0])) >= MIN_GROUPS:
        return None
    minority_counts = np.minimum((states == 1).sum(axis=0), (states == 0).sum(axis=0))
    return target.findings[int(minority_counts.argmax())]


def _label_by_findings(states: Array, target: Target) -> list[str | None]:
    if target.main_finding:
        states = states[:, [target.findings.index(target.main_finding)]]
    positive, negative = target.finding_classes
    # An unknown finding does not exclude the image. That would drop only negatives of the others.
    return [{1: positive, 0: negative}.get(state) for state in states.max(axis=1).tolist()]
