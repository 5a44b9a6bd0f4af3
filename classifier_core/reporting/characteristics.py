"""Table 1: the characteristics of the scored images and their patients."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.datasets.patient_ids import get_patient_id
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.wording import format_percent

MAX_COLUMNS, MAX_VALUES, MAX_CLASS_COLUMNS = 20, 15, 3
#: A category with more values than this is taken for an identifier.
_MAX_DISTINCT_VALUES = 50
#: Starts the heading of a row that belongs to the characteristic above it.
INDENT = "\u2003"

#: Row indices of ``Dataset.items``, by the heading of their column.
Subsets = Mapping[str, Sequence[int]]


def build_characteristics_table(
    dataset: Dataset,
    subsets: Subsets,
    unit_noun: str,
    first_columns: Sequence[str] = (),
    omitted_columns: Sequence[str] = (),
) -> ResultTable:
    """Summarize the classes and the metadata columns of ``dataset`` in each of ``subsets``.

    A characteristic is counted by patient if every image has a patient id and no patient has two
    values, and otherwise by image. ``unit_noun`` is the plural noun for the patients.
    ``first_columns`` are listed first, so that ``MAX_COLUMNS`` never drops them, and
    ``omitted_columns`` are not listed.
    """
    rows = sorted({row for indices in subsets.values() for row in indices})
    patients = {row: get_patient_id(dataset.items[row]) for row in rows}
    has_patients = None not in patients.values()
    patient_count = len(set(patients.values()))
    # One row for each patient.
    by_patient = {
        title: list({patients[row]: row for row in indices}.values())
        for title, indices in subsets.items()
    }
    table: list[list[Any]] = [["Images", *(f"{len(each):,}" for each in subsets.values())]]
    if has_patients:
        table.append([unit_noun.capitalize(), *(f"{len(each):,}" for each in by_patient.values())])

    labels = [item.label for item in dataset.items]
    table += _summarize_values("Class", "images", "category", labels, subsets)
    # A column can repeat the classes or another column, as that of the labels does.
    listed_values = {tuple(labels[row] for row in rows)}
    for name in _select_columns(dataset, first_columns, omitted_columns):
        values: list[Any] = dataset.get_column(name)
        if (scored_values := tuple(values[row] for row in rows)) in listed_values:
            continue
        listed_values.add(scored_values)
        pair_count = len({(patients[row], values[row]) for row in rows})
        is_constant = has_patients and pair_count == patient_count
        unit, counted = (unit_noun, by_patient) if is_constant else ("images", subsets)
        title = name.replace("_", " ")
        title = title[:1].upper() + title[1:]
        table += _summarize_values(title, unit, dataset.columns[name], values, counted)
    return ResultTable(
        title="Characteristics of the study data", columns=["Characteristic", *subsets], rows=table
    )


def _select_columns(
    dataset: Dataset, first_columns: Sequence[str], omitted_columns: Sequence[str]
) -> list[str]:
    omitted = {name.casefold() for name in omitted_columns}
    report = dataset.import_report
    names = [
        column.name
        for column in report.metadata_columns
        if report.group_from != f"column:{column.name}"
        and column.name.casefold() not in omitted
        and column.kind != "text"
        and (column.kind != "category" or column.distinct_count <= _MAX_DISTINCT_VALUES)
    ]
    return sorted(names, key=lambda name: name not in first_columns)[:MAX_COLUMNS]


def _summarize_values(
    title: str, unit: str, kind: str, values: Sequence[Any], subsets: Subsets
) -> Iterator[list[str]]:
    samples = [[values[row] for row in indices] for indices in subsets.values()]
    present = [[value for value in sample if value is not None] for sample in samples]
    if not any(present):
        return

    def format_counts(heading: str, counts: Sequence[int]) -> list[str]:
        cells = (
            f"{count:,} ({format_percent(count / len(sample))})" if count else "0"
            for count, sample in zip(counts, samples, strict=True)
        )
        return [INDENT + heading, *cells]

    yield [f"{title}, of {unit}", *[""] * len(samples)]
    if kind == "number":
        yield [f"{INDENT}Median (quartiles)", *map(_format_quartiles, present)]
    if kind == "category":
        counters = [Counter(sample) for sample in present]
        totals = sum(counters, Counter[str]())
        listed = sort_naturally(value for value, _ in totals.most_common(MAX_VALUES))
        for value in listed:
            yield format_counts(value, [counter[value] for counter in counters])
        if other_count := len(totals) - len(listed):
            counts = [each.total() - sum(each[value] for value in listed) for each in counters]
            yield format_counts(f"Other values ({other_count})", counts)
    else:
        yield [f"{INDENT}Range", *map(_format_range, present)]
    missing = [sample.count(None) for sample in samples]
    if any(missing):
        yield format_counts("Missing", missing)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _format_quartiles(values: Sequence[float]) -> str:
    if not values:
        return "–"
    lower, median, upper = map(_format_number, np.percentile(values, [25, 50, 75]))
    return f"{median} ({lower} to {upper})"


def _format_range(values: Sequence[Any]) -> str:
    """Format numbers, or dates by month: a day could identify a patient."""
    if not values:
        return "–"
    format_value = _format_number if isinstance(values[0], float) else "{:%Y-%m}".format
    return f"{format_value(min(values))} to {format_value(max(values))}"
