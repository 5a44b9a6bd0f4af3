"""Test whether a column, such as the site, separates the images in feature space.

The statistic is the fraction of an image's nearest neighbours that share its value. Neighbours
come from other groups, so a column that follows the patient scores chance. Chance is conditional
on the neighbour's class, so a column that follows the class does too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import compute_squared_distances
from classifier_core.parallel import map_in_threads, split_range

MAX_ROWS = 6_000
MAX_VALUES = 50
_NEIGHBOUR_COUNT = 5
_MIN_ROWS = 30
_MIN_BATCH_ROWS, _MIN_BATCH_GROUPS = 10, 3
#: A statistic must exceed its value in every permutation.
_PERMUTATION_COUNT = 299
#: Thresholds on kappa, (agreement - chance) / (1 - chance).
_MIN_DOMINANT_KAPPA, _MIN_CLEAR_KAPPA, _MIN_OUTLYING_KAPPA = 0.25, 0.5, 0.7
#: Above this chance agreement, a column cannot be told from the class.
_MAX_CHANCE = 0.995
#: A column is permuted by group if this fraction of rows has its group's most frequent value.
_GROUP_LEVEL_FRACTION = 0.8
_OUTLYING_DISTANCE_QUANTILE = 0.99
_MIN_TAU = 0.5


@dataclass(frozen=True)
class Agreement:
    """The observed and the expected fraction of neighbours that share a value."""

    observed: float
    chance: float

    @property
    def kappa(self) -> float:
        return (self.observed - self.chance) / (1 - self.chance) if self.chance < _MAX_CHANCE else 0


@dataclass(frozen=True)
class Separation:
    #: "dominant": the column separates better than the classes. "clear": it separates well.
    #: "outlying": the rows with ``value`` are each other's neighbours. "distant": they are too few
    #: groups for that test, and far from all other rows.
    kind: Literal["dominant", "clear", "outlying", "distant"]
    column: str
    value: str | None = None
    agreement: Agreement | None = None


@dataclass(frozen=True)
class SeparationReport:
    #: None with fewer than two classes.
    class_agreement: Agreement | None
    tested_columns: list[str]
    separations: list[Separation]


@dataclass(frozen=True)
class _NeighbourGraph:
    """An edge from each row to each of its nearest rows in other groups."""

    sources: Array
    targets: Array
    groups: Array
    #: The class index of each row, observed or imputed.
    strata: Array
    #: The squared distance from each row to its nearest neighbour.
    distances: Array

    def sum_agreement(self, codes: Array, strata: Array) -> Array:
        """Return the edges, agreeing edges and expected agreeing edges of each value: (3, n).

        ``codes`` holds each row's value index, or -1 if it is missing.
        """
        present = codes >= 0
        is_used = present[self.sources] & present[self.targets]
        sources, targets = self.sources[is_used], self.targets[is_used]
        values, value_count = codes[sources], codes.max() + 1
        # The targets are the pool, so that a row that is often a neighbour counts as often.
        cells = strata[targets] * value_count
        pool = np.bincount(cells + codes[targets], minlength=(strata.max() + 1) * value_count)
        chance = pool[cells + values] / np.bincount(strata[targets])[strata[targets]]
        weights = (None, values == codes[targets], chance)
        return np.array([np.bincount(values, each, value_count) for each in weights], float)


def analyse_separation(
    points: Array,
    labels: Sequence[str | None],
    groups: Array,
    columns: Mapping[str, Sequence[str | None]],
    *,
    batch_column: str | None = None,
    seed: int = 0,
) -> SeparationReport:
    """Test each of ``columns``, which have a value or None for each row of ``points``.

    At most ``MAX_ROWS`` random rows are used. A column with more than ``MAX_VALUES`` values is
    skipped. A value of ``batch_column`` is also tested if it is a single group.
    """
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.permutation(len(points))[:MAX_ROWS])
    groups = np.unique(groups[rows], return_inverse=True)[1]
    if len(rows) < _MIN_ROWS or groups.max() == 0:
        return SeparationReport(None, [], [])
    class_codes = _encode_values([labels[row] for row in rows])[1]
    graph = _build_graph(points[rows], class_codes, groups)
    edge_counts = graph.sum_agreement(class_codes, np.zeros_like(groups)).sum(axis=1)
    has_classes = class_codes.max() > 0 and edge_counts[0] >= _MIN_ROWS * _NEIGHBOUR_COUNT
    class_agreement = _to_agreement(edge_counts) if has_classes else None
    tested_columns, separations = [], []
    for column, values in columns.items():
        names, codes = _encode_values([values[row] for row in rows])
        if _follows_class(codes, class_codes):
            # Imputed classes are too inexact to condition such a column on.
            codes[class_codes < 0] = -1
        if 2 <= len(names) <= MAX_VALUES and np.count_nonzero(codes >= 0) >= _MIN_ROWS:
            tested_columns.append(column)
            separations += _test_column(graph, column, names, codes, class_agreement, rng)
            if column == batch_column:
                distant = _find_distant_values(graph, codes, class_codes)
                separations += [Separation("distant", column, names[code]) for code in distant]
    return SeparationReport(class_agreement, tested_columns, separations)


def _encode_values(values: Sequence[str | None]) -> tuple[list[str], Array]:
    """Return the distinct values, and each row's index among them, which is -1 for None."""
    names = sorted({value for value in values if value is not None})
    codes: dict[str | None, int] = {name: code for code, name in enumerate(names)}
    return names, np.array([codes.get(value, -1) for value in values])


def _follows_class(codes: Array, class_codes: Array) -> bool:
    """Return whether the class explains much of ``codes``, by Goodman and Kruskal's tau."""
    known = (codes >= 0) & (class_codes >= 0)
    if known.sum() < _MIN_ROWS:
        return False
    joint = _tabulate_by_group(codes[known], class_codes[known]) / known.sum()
    baseline = (joint.sum(axis=0) ** 2).sum()
    conditional = (joint**2 / np.maximum(joint.sum(axis=1, keepdims=True), 1e-12)).sum()
    return bool(baseline < _MAX_CHANCE and conditional - baseline > _MIN_TAU * (1 - baseline))


def _build_graph(points: Array, class_codes: Array, groups: Array) -> _NeighbourGraph:
    labelled = np.flatnonzero(class_codes >= 0)

    def search_rows(rows: slice) -> tuple[Array, Array, Array]:
        distances = compute_squared_distances(points[rows], points)
        strata = np.zeros(len(distances), np.int64)
        if len(labelled):
            imputed = class_codes[labelled[distances[:, labelled].argmin(axis=1)]]
            strata = np.where(class_codes[rows] >= 0, class_codes[rows], imputed)
        distances[groups[rows, None] == groups] = np.inf
        nearest = np.argpartition(distances, _NEIGHBOUR_COUNT)[:, :_NEIGHBOUR_COUNT]
        return nearest, np.take_along_axis(distances, nearest, axis=1), strata

    tiles = map_in_threads(search_rows, split_range(len(points), 512))
    nearest, distances, strata = map(np.concatenate, zip(*tiles, strict=True))
    is_edge = np.isfinite(distances)
    return _NeighbourGraph(
        is_edge.nonzero()[0], nearest[is_edge], groups, strata, distances.min(axis=1)
    )


def _to_agreement(edge_counts: Array) -> Agreement:
    total, observed, expected = edge_counts.tolist()
    return Agreement(observed / total, expected / total) if total else Agreement(0, 1)


def _test_column(
    graph: _NeighbourGraph,
    column: str,
    names: list[str],
    codes: Array,
    class_agreement: Agreement | None,
    rng: np.random.Generator,
) -> list[Separation]:
    def measure_agreement(codes: Array) -> tuple[Agreement, dict[int, Agreement]]:
        """Return the agreement of the whole column, and of each value that could be a batch."""
        edge_counts = graph.sum_agreement(codes, graph.strata)
        row_counts, group_counts = _count_rows_and_groups(codes, graph.groups)
        is_batch = (row_counts >= _MIN_BATCH_ROWS) & (group_counts >= _MIN_BATCH_GROUPS)
        # The largest value is what the others lie apart from.
        is_batch[row_counts.argmax()] = False
        batches = {int(c): _to_agreement(edge_counts[:, c]) for c in np.flatnonzero(is_batch)}
        return _to_agreement(edge_counts.sum(axis=1)), batches

    agreement, batches = measure_agreement(codes)
    separations = [
        Separation("outlying", column, names[code], batch)
        for code, batch in batches.items()
        if batch.kappa >= _MIN_OUTLYING_KAPPA
    ]
    if class_agreement and agreement.kappa > max(class_agreement.kappa, _MIN_DOMINANT_KAPPA):
        separations.insert(0, Separation("dominant", column, agreement=agreement))
    elif agreement.kappa >= _MIN_CLEAR_KAPPA and not separations:
        separations.append(Separation("clear", column, agreement=agreement))
    if not separations:
        return []
    null_kappa = null_batch_kappa = 0.0
    for permuted in _generate_permutations(codes, graph.groups, rng):
        null, null_batches = measure_agreement(permuted)
        null_kappa = max(null_kappa, null.kappa)
        null_batch_kappa = max([null_batch_kappa, *(each.kappa for each in null_batches.values())])
    return [
        each
        for each in separations
        if each.agreement
        and each.agreement.kappa > (null_kappa if each.value is None else null_batch_kappa)
    ]


def _tabulate_by_group(codes: Array, groups: Array) -> Array:
    """Return row counts of shape (n_groups, n_values + 1). Missing values are in column 0."""
    width = codes.max() + 2
    counts = np.bincount(groups * width + codes + 1, minlength=(groups.max() + 1) * width)
    return counts.reshape(-1, width)


def _count_rows_and_groups(codes: Array, groups: Array) -> tuple[Array, Array]:
    table = _tabulate_by_group(codes, groups)[:, 1:]
    return table.sum(axis=0), np.count_nonzero(table, axis=0)


def _generate_permutations(
    codes: Array, groups: Array, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield ``codes`` shuffled among the groups if it follows them, or else among the rows."""
    modes = _tabulate_by_group(codes, groups).argmax(axis=1) - 1
    is_group_level = modes.max() >= 0 and np.mean(modes[groups] == codes) >= _GROUP_LEVEL_FRACTION
    for _ in range(_PERMUTATION_COUNT):
        yield rng.permutation(modes)[groups] if is_group_level else rng.permutation(codes)


def _find_distant_values(graph: _NeighbourGraph, codes: Array, class_codes: Array) -> Iterator[int]:
    """Yield each value of few groups whose typical row is unusually far from all other groups."""
    group_counts = _count_rows_and_groups(codes, graph.groups)[1]
    for code in np.flatnonzero(group_counts < _MIN_BATCH_GROUPS):
        others = codes != code
        # A new class is expected to be distant.
        rows = ~others & np.isin(class_codes, [-1, *np.unique(class_codes[others])])
        if rows.sum() >= _MIN_BATCH_ROWS and len(np.unique(graph.groups[others])) >= _MIN_ROWS // 3:
            limit = np.quantile(graph.distances[others], _OUTLYING_DISTANCE_QUANTILE)
            if np.median(graph.distances[rows]) > limit:
                yield int(code)
