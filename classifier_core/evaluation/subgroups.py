"""Score the subgroups that a metadata column defines. Numbers and dates are binned."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

import numpy as np
from natsort import natsorted

from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.performance import Performance, measure_performance
from classifier_core.evaluation.scores import Estimate

MISSING, OTHER = "(missing)", "(all other values)"
MAX_SUBGROUPS = 50
#: A numeric column with at most this many distinct values, such as a grade, is not binned.
_MAX_UNBINNED_VALUES = 6

CellValue = str | float | date | None


class Subgroup(Performance):
    value: str
    image_count: int
    #: None unless every image has a patient id. A patient can be in several subgroups.
    patient_count: int | None
    #: For a multi-label model, by finding. It has no value if the subgroup lacks either state.
    finding_aucs: dict[str, Estimate] = {}


def _format_number(value: float) -> str:
    return f"{value:.12g}"


def find_cut_points(values: Sequence[float]) -> list[float]:
    """Return the distinct quartiles above the minimum, rounded as far as they stay distinct."""
    lowest, highest = min(values), max(values)
    quartiles = set(np.quantile(values, [0.25, 0.5, 0.75], method="higher").tolist()) - {lowest}
    # If three quarters of the values are the minimum, it is compared with the rest.
    quartiles = quartiles or {min(value for value in values if value > lowest)}
    for digit_count in range(2, 12):
        rounded = {float(f"{value:.{digit_count}g}") for value in quartiles}
        if len(rounded) == len(quartiles) and lowest < min(rounded) <= max(rounded) <= highest:
            return sorted(rounded)
    return sorted(quartiles)


def _bin_numbers(values: list[float], cut_points: Sequence[float]) -> dict[float, str]:
    """Return the bin's name for each distinct value, in ascending order."""
    distinct = sorted(set(values))
    if not cut_points and len(distinct) <= _MAX_UNBINNED_VALUES:
        return {value: _format_number(value) for value in distinct}
    edges = sorted(set(cut_points)) or find_cut_points(values)
    texts = list(map(_format_number, edges))
    names = [f"<{texts[0]}", *(f"{a} to <{b}" for a, b in pairwise(texts)), f"≥{texts[-1]}"]
    indices = np.searchsorted(edges, distinct, side="right")
    return {value: names[index] for value, index in zip(distinct, indices, strict=True)}


def _bin_dates(values: list[date]) -> dict[date, str]:
    pattern = "%Y" if len({value.year for value in values}) > 1 else "%Y-%m"
    return {value: value.strftime(pattern) for value in sorted(set(values))}


def _bin_categories(values: list[str]) -> dict[str, str]:
    counts = Counter(values)
    if len(counts) <= MAX_SUBGROUPS:
        return {value: value for value in natsorted(sorted(counts))}
    largest = sorted(counts, key=lambda value: (-counts[value], value))[: MAX_SUBGROUPS - 1]
    names = {value: value for value in natsorted(sorted(largest))}
    return names | {value: OTHER for value in counts if value not in names}


def assign_subgroups(
    values: Sequence[CellValue], cut_points: Sequence[float] = ()
) -> dict[str, list[int]]:
    """Return the row indices of each non-empty subgroup, in display order.

    ``values`` have one type, or are None. A cut point belongs to the bin above it.
    """
    names: dict[CellValue, str] = {}
    names.update(_bin_numbers([v for v in values if isinstance(v, float)], cut_points).items())
    names.update(_bin_dates([v for v in values if isinstance(v, date)]).items())
    names.update(_bin_categories([v for v in values if isinstance(v, str)]).items())
    names[None] = MISSING
    rows = defaultdict(list)
    for index, value in enumerate(values):
        rows[names[value]].append(index)
    return {name: rows[name] for name in names.values() if name in rows}


def measure_subgroup(
    held_out: HeldOutPredictions,
    positives: Sequence[int],
    patients: Sequence[str] | None,
    value: str,
    rows: Sequence[int],
) -> Subgroup:
    """Score ``rows``. ``patients`` has an id for each row of ``held_out``, or is None."""
    return Subgroup(
        value=value,
        image_count=len(rows),
        patient_count=len({patients[row] for row in rows}) if patients else None,
        **dict(measure_performance(held_out, positives, np.array(rows))),
    )
