"""Join all tables, and merge their cells into one column of values for each heading."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from classifier_core.datasets.ambiguities import Ambiguity, AmbiguityOption
from classifier_core.datasets.label_provenance import find_provenance_columns
from classifier_core.datasets.labels.label_sources import LabelSources, Values
from classifier_core.datasets.labels.matching import JoinKey, TableJoin, TableMatcher, get_table_key
from classifier_core.datasets.paths import parse_table_split
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.conventions import is_split_list
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.errors import DatasetError
from classifier_core.identifiers import find_missing_markers
from classifier_core.text import format_count, quote_names

_FINDING_SEPARATOR = re.compile(r"\s*[|;\uff1b\uff0c]\s*|(?<!\d),\s*|,\s+|(?<=\d) (?=\d)")
#: Tried in a column without any of the above: "Nodule/Mass|Effusion" has two findings.
_WEAK_SEPARATOR = re.compile(r"(?<=[^\W\d]{2})(?: \+ | ?/ ?)(?=[^\W\d]{2})")
_MAX_FINDINGS = 200


@dataclass
class JoinResult:
    """The joins of all tables. The merged values are in ``LabelSources.columns``."""

    matches: list[TableJoin] = field(default_factory=list)
    unmatched: list[LabelTable] = field(default_factory=list)
    #: By heading and image index, the conflicting values. The merged value is None.
    conflicts: dict[str, dict[int, list[str]]] = field(default_factory=dict)
    #: The merged column of each table column, by its canonical heading.
    headings: dict[str, str] = field(default_factory=dict)
    #: For each column with several findings in a cell, its yes/no columns.
    findings: dict[str, list[str]] = field(default_factory=dict)
    #: The keys that are not in doubt, for ``Inferences.matches``.
    keys: dict[str, list[JoinKey]] = field(default_factory=dict)
    ambiguities: list[Ambiguity] = field(default_factory=list)

    def find_source(self, source: str) -> str | None:
        """Return ``source`` with the table's spelling of its heading, or None if it has none."""
        if not source.startswith("column:"):
            return source
        heading = self.headings.get(columns.canonicalize_heading(source.removeprefix("column:")))
        return heading and f"column:{heading}"

    def require_source(self, source: str) -> str:
        if found := self.find_source(source):
            return found
        names, heading = dict.fromkeys(self.headings.values()), source.removeprefix("column:")
        advice = f"Its columns are {quote_names(names, 20)}." if names else "Add one."
        raise DatasetError(f"No label table has a column “{heading}”. {advice}")

    def partition_files(self) -> tuple[list[str], list[str]]:
        """Return the table files that matched, and those that did not. A workbook is one file."""
        used = {get_table_key(match.table): match.table.file for match in self.matches}
        others = {get_table_key(table): table.file for table in self.unmatched}
        return list(used.values()), [file for key, file in others.items() if key not in used]


def join_tables(
    tables: Sequence[LabelTable], sources: LabelSources, match_column: str, key: bytes
) -> JoinResult:
    """Join each of ``tables`` to the images, and fill ``sources.columns``."""
    joined, removed = JoinResult(), set(sources.choices.removed_tables)
    joined.unmatched = [table for table in tables if get_table_key(table) not in removed]
    sources.columns, sources.corrected_indices = {}, {}
    # A table of patients may reach the images only through another table's patient column.
    while joined.unmatched and match_column != "none":
        matcher, pending, joined.unmatched = TableMatcher(sources, key), joined.unmatched, []
        for table in pending:
            keys = _select_keys(table, matcher, sources, match_column)
            joins = [matcher.join_table(table, each) if each else [] for each in keys]
            if not (joins and joins[0]):
                joined.unmatched.append(table)
                continue
            joined.matches += joins[0]
            if len(keys) == 1 or sources.choices.is_legacy:
                pins = joined.keys.setdefault(get_table_key(table), [])
                pins += [(join.column, join.source) for join in joins[0]]
            elif match_column == "auto" and not joined.ambiguities:
                joined.ambiguities.append(_build_ambiguity(table, joins))
        if len(pending) == len(joined.unmatched):
            break
        _merge_columns(joined, sources)
    if not sources.choices.is_legacy:
        _expand_findings(joined, sources)
    return joined


def _select_keys(
    table: LabelTable, matcher: TableMatcher, sources: LabelSources, match_column: str
) -> list[JoinKey | None]:
    requested = match_column != "auto" and columns.normalize_heading(match_column)
    chosen = [name for name in table.header if columns.normalize_heading(name) == requested]
    pinned = sources.choices.inferred.matches.get(get_table_key(table), [])
    # Of a workbook's keys, the file names take precedence, as they do in the scores.
    for name, source in sorted(pinned, key=lambda pair: pair[1] != "file"):
        if name in (chosen or table.header):
            kind, _, heading = source.partition(":")
            return [(name, source)] if kind != "column" or heading in sources.columns else []
    return matcher.rank_keys(table, chosen)


def _build_ambiguity(table: LabelTable, alternatives: list[list[TableJoin]]) -> Ambiguity:
    options = [
        AmbiguityOption.from_choices(
            f"The column “{joins[0].column}”" if joins else "None: do not use the table",
            format_count(sum(len(join.rows_by_image) for join in joins), "image") + " with a row",
            match_column=joins[0].column if joins else "none",
        )
        for joins in alternatives
    ]
    message = f"Which column of “{table.file}” says which image a row describes?"
    return Ambiguity("match", message, options)


def _merge_columns(joined: JoinResult, sources: LabelSources) -> None:
    """Fill ``sources.columns`` and ``joined.conflicts`` from the cells of all joins."""
    is_legacy = sources.choices.is_legacy
    # train.csv beside test.csv is a split.
    splits = {m.table.file: parse_table_split(m.table.file, is_legacy) for m in joined.matches}
    has_splits = len(set(splits.values()) - {None}) > 1
    parts = defaultdict(list)
    for match in joined.matches:
        for heading, cells in _list_joined_columns(match, joined.headings):
            parts[heading].append((match, cells))
        if has_splits and (split := splits[match.table.file]) and not is_split_list(match.table):
            heading = joined.headings.setdefault("split", "split")
            parts[heading].append((match, [split] * len(match.table.rows)))
    for heading, each in parts.items():
        sources.columns[heading], joined.conflicts[heading], corrected = _merge_cells(each, sources)
        sources.corrected_indices[f"column:{heading}"] = corrected
        if columns.find_label_columns([heading]) or find_provenance_columns([heading]):
            _accept_frame_differences(heading, each, joined, sources)


def _accept_frame_differences(
    heading: str,
    parts: list[tuple[TableJoin, list[str]]],
    joined: JoinResult,
    sources: LabelSources,
) -> None:
    """The frames of one file may differ in their labels, which ``FrameLabelReader`` reads."""
    for match, _ in parts:
        for index in match.framed_images:
            if values := joined.conflicts[heading].pop(index, None):
                sources.columns[heading][index] = values[0]


def _merge_cells(
    parts: list[tuple[TableJoin, list[str]]], sources: LabelSources
) -> tuple[Values, dict[int, list[str]], set[int]]:
    """Return one column's values, the conflicting values by image index, and the corrected indices.

    A table uploaded later without images overrides earlier cells. Other differences conflict.
    """
    uploads, is_legacy = sources.upload_indices, sources.choices.is_legacy
    with_images, ranks = set(uploads), [-1] * len(uploads)
    merged: Values = [None] * len(uploads)
    conflicts: dict[int, list[str]] = {}
    corrected: set[int] = set()
    first_upload = min(match.table.upload_index for match, _ in parts)
    for match, cells in parts:
        upload = match.table.upload_index
        is_correction = upload not in with_images
        missing = {""} if is_legacy else {"", *find_missing_markers(set(cells))}
        distinct: dict[int, list[str]] = {}
        for index, rows in match.rows_by_image.items():
            if id(rows) not in distinct:
                values = dict.fromkeys(map(cells.__getitem__, rows))
                distinct[id(rows)] = [value for value in values if value not in missing][:5]
            rank = 2 + upload if is_correction else int(uploads[index] == upload)
            for value in distinct[id(rows)] or [""] * (is_correction and not is_legacy):
                current = merged[index] or ""
                if rank > ranks[index] or (rank == ranks[index] and not current):
                    ranks[index], merged[index] = rank, value or None
                    conflicts.pop(index, None)
                    is_changed = value.casefold() != current.casefold()
                    if is_changed and is_correction and upload > first_upload:
                        corrected.add(index)
                elif rank == ranks[index] and value.casefold() not in ("", current.casefold()):
                    conflicts.setdefault(index, [current]).append(value)
    for index in conflicts:
        merged[index] = None
    return merged, conflicts, {index for index in corrected if merged[index] and not is_legacy}


def _list_joined_columns(
    match: TableJoin, headings: dict[str, str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the merged heading and the cells of each column, and record it in ``headings``."""
    # Omit a key of paths, which is redundant, or of DICOM patient ids, which is private.
    hides_key = match.source == "dicom" or (
        match.source in ("file", "directory") and not columns.find_group_columns([match.column])
    )
    for name in match.table.header:
        sides = _list_side_words(match, name)
        is_own_side = _normalize_sides(sides) in ([], _normalize_sides(match.sides[:1]))
        if (name == match.column and hides_key) or not is_own_side:
            continue
        if name == columns.ONE_HOT_HEADING and _has_sides_as_classes(match):
            continue
        title = columns.remove_word(name, sides[0]) if sides else name
        heading = headings.setdefault(columns.canonicalize_heading(title), title)
        headings[columns.canonicalize_heading(name)] = heading
        yield heading, match.table.get_column(name)


def _normalize_sides(words: list[str]) -> list[str]:
    return list(map(columns.normalize_side, words))


def _list_side_words(match: TableJoin, heading: str) -> list[str]:
    """Return the words of ``heading`` that name one of ``match.sides``."""
    words, sides = columns.split_words(heading), _normalize_sides(match.sides)
    # A synonym needs a column for the other side: "L" is also litres, and "OS" overall survival.
    return [side for side in match.sides if side in words] or [
        word
        for word in dict.fromkeys(words)
        if columns.normalize_side(word) in sides
        and any(columns.find_side_word(heading, other) == word for other in match.table.header)
    ]


def _has_sides_as_classes(match: TableJoin) -> bool:
    """Return whether the one-hot columns may be one label column for each of ``match.sides``."""
    classes = set(match.table.get_column(columns.ONE_HOT_HEADING)) - {""}
    return len(classes) == len(match.sides) > 1 and all(
        any(columns.may_differ_by_side(name, other) for other in classes) for name in classes
    )


def _split_findings(cells: set[str]) -> dict[str, set[str]]:
    """Return the findings of each cell, without list syntax and in one letter case each."""
    found = (s for s in (_FINDING_SEPARATOR, _WEAK_SEPARATOR) if any(map(s.search, cells)))
    if not (separator := next(found, None)):
        return {}
    parts = {cell: {name.strip("[]'\"") for name in separator.split(cell)} for cell in cells}
    spellings = {name.casefold(): name for name in sorted(set().union(*parts.values()))[::-1]}
    return {cell: {spellings[n.casefold()] for n in names if n} for cell, names in parts.items()}


def _expand_findings(joined: JoinResult, sources: LabelSources) -> None:
    """Give each finding in cells such as "Effusion|Mass" a yes/no column, and sort the cells."""
    for heading, values in list(sources.columns.items()):
        if columns.rate_label_heading(heading) < columns.UNKNOWN_SCORE:
            continue
        cells = _split_findings(set(filter(None, values)))
        counts = Counter(finding for findings in cells.values() for finding in findings)
        shared = {name for findings in cells.values() if len(findings) > 1 for name in findings}
        # In "carcinoma, ductal" the comma separates nothing that occurs on its own.
        alone = shared if "|" in "".join(cells) else {min(f) for f in cells.values() if len(f) == 1}
        if len(counts) > _MAX_FINDINGS or not any(counts[name] > 1 for name in shared & alone):
            continue
        spellings = {
            value: "|".join(sorted(findings)) or value for value, findings in cells.items()
        }
        sources.columns[heading] = [spellings.get(value or "") for value in values]
        for finding in sorted(counts, key=lambda name: (-counts[name], name)):
            is_taken = columns.canonicalize_heading(finding) in joined.headings
            name = f"{heading} {finding}" if is_taken or finding.isdigit() else finding
            flags = {v: "yes" if finding in findings else "no" for v, findings in cells.items()}
            sources.columns[name] = [flags.get(value or "") for value in values]
            joined.headings[columns.canonicalize_heading(name)] = name
            joined.findings.setdefault(heading, []).append(name)
