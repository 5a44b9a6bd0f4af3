"""Score every source as the label and as the group, and select one or report several.

A score starts from what the source's heading or values are called, and is adjusted by how it
divides the images: a class has many images and groups, and a group has few images.
"""

import re
from collections.abc import Callable
from operator import eq

from classifier_core.datasets.label_provenance import find_provenance_columns
from classifier_core.datasets.labels.label_sources import LabelSources, Values, casefold_unique
from classifier_core.datasets.labels.merging import JoinResult
from classifier_core.datasets.labels.splitting import is_split_column
from classifier_core.datasets.name_patterns import (
    DATE,
    NUMBERED,
    UNLABELLED,
    are_measurements,
    classify_names,
    match_most,
)
from classifier_core.datasets.tables import columns
from classifier_core.identifiers import remove_placeholders

Scores = dict[str, float]
#: The best source first. Several are an ambiguity.
Selection = list[str]

#: A source is worth a question from the first score, and is taken from the others.
_PLAUSIBLE, _CERTAIN_LABEL, _CERTAIN_GROUP = 0.3, 0.6, 0.8
#: A source that is less than this behind the best one fits as well.
_MARGIN = 0.245
#: From this score a source identifies patients, so a coarser one does not replace it.
_PATIENT_LEVEL = 1.3
_MAX_CLASSES = 50
_MAX_OPTIONS = 6
_LABELLED = re.compile(r"^[\W_]*(labell?ed|annotated|sorted|classified|train|done)")
_ZERO = re.compile(r"\D*0+\D*")


def select_label_source(sources: LabelSources, joined: JoinResult, group_from: str) -> Selection:
    scores = _score_label_columns(sources, joined)
    headings = list(scores)
    for level, score in score_label_directories(sources, joined).items():
        # A column that repeats the directories says what they are, and takes their place.
        twin = next(
            (each for each in headings if _has_column_values_as_names(sources, level, each)), None
        )
        if twin and scores[twin] >= _PLAUSIBLE:
            scores[twin] = max(scores[twin], score)
        else:
            # One directory beside loose images says little once a table has labels.
            is_single = len(sources.get_names(level)) == 1 and None in sources.get_values(level)
            has_column = any(scores[each] >= _CERTAIN_LABEL for each in headings)
            scores[level] = min(score, _PLAUSIBLE) if twin or (is_single and has_column) else score
    scores.pop(group_from, None)
    if max(scores.values(), default=0) < _CERTAIN_LABEL:
        scores |= {part: _score_label_part(sources, part) for part in sources.part_sources}
    best = _rank_sources(scores)[0]
    if findings := joined.findings.get(best.removeprefix("column:")):
        return [best, *(f"column:{name}" for name in findings)]
    selection = _select_source(sources, scores, best, _CERTAIN_LABEL, _is_same_partition)
    # In rows with one file per side, "label_1" may describe one file only, and "label_2" the other.
    if len(selection) == 1 and best in headings and any(match.sides for match in joined.matches):
        return [best, *(other for other in headings if columns.may_differ_by_side(best, other))]
    return selection


def select_group_source(
    sources: LabelSources, joined: JoinResult, label_from: str, labels: Values
) -> Selection:
    scores = {
        f"column:{heading}": _score_group_column(sources, joined, heading, labels)
        for heading in _list_table_columns(sources, joined)
    }
    scores["dicom"] = 1.2 * (len(sources.get_names("dicom")) > 1)
    for level in sources.level_sources:
        scores[level] = _score_group_directories(sources, level, label_from)
    for source in _list_patient_keys(joined):
        scores[source] = max(scores.get(source, 0), 1.2)
    if max(scores.values()) < 1:
        scores |= {part: _score_group_part(sources, part, labels) for part in sources.part_sources}
    scores.pop(label_from, None)

    best, *others = _rank_sources(scores)
    # Where certain sources nest, the coarsest has the lowest risk of leakage.
    for source in others:
        is_eligible = scores[source] >= _CERTAIN_GROUP and scores[best] < _PATIENT_LEVEL
        values, finer = sources.get_values(source), sources.get_values(best)
        if is_eligible and all(values) and _is_nested(finer, values) > _is_nested(values, finer):
            scores[source], best = scores[best], source
    values, score = sources.get_values(best), scores.get(best, 0)
    is_certain, studies = score >= _CERTAIN_GROUP, sources.get_values("study")
    # The files of a study share a fold anyway, so a finer source is not worth a question.
    is_finer = score < _PLAUSIBLE or (not is_certain and _is_nested(values, studies))
    if is_finer and 1 < len(sources.get_names("study")) < len(studies):
        return ["study"]
    is_redundant = _is_nested if is_certain else _is_same_partition
    first, *rest = _select_source(sources, scores, best, _CERTAIN_GROUP, is_redundant)
    if rest and is_certain and score < 1 and _is_nested(values, sources.get_values(rest[0])):
        return [*rest, first]
    return [first, *rest]


def score_label_directories(sources: LabelSources, joined: JoinResult) -> Scores:
    scores: Scores = {}
    keys = _list_patient_keys(joined)
    id_columns = [f"column:{name}" for name in columns.find_group_columns(sources.columns)]
    top_depth = int(_is_parent_of_classes(sources))
    for depth, level in enumerate(sources.level_sources):
        values = _select_sorted_values(sources, level) if depth else sources.get_values(level)
        names, is_top = casefold_unique(values), depth == top_depth
        if not names or depth < top_depth:
            scores[level] = 0
            continue
        role, count = classify_names(names), sum(map(bool, values))
        is_recurring = len(names) < _count_directories(sources, depth + 1)
        is_first = max(scores.values(), default=0) < _CERTAIN_LABEL
        if level in keys or role == "patient":
            # "p16" and "p53" may be stains.
            score = 0.45 * (len(names) < 4 and max(map(len, names)) < 4 and level not in keys)
        elif role == "class":
            score = 1.2 if is_first else 0.8 + 0.3 * is_recurring
        elif role == "setting":
            score = 0.6 if is_top else 0.1
        elif role == "partition" or any(
            _has_column_values_as_names(sources, level, c) for c in id_columns
        ):
            score = _PLAUSIBLE * (role != "id")
        elif role == "id":
            # Class numbers start at 0, or recur in each split or patient. Others may count parts.
            is_short = all(sum(map(str.isdigit, name)) < 3 for name in names)
            pairs = zip(sources.get_values(level), sources.layout.splits, strict=True)
            is_shared = len(set(pairs)) >= 2 * len(names)
            is_index = is_recurring or is_shared or any(map(_ZERO.fullmatch, names))
            score = 0.7 if is_short and is_index and len(names) <= 10 else 0.45
            is_coarse = is_short or count > 10 * len(names)
            score *= is_first and is_coarse and (is_recurring or is_top)
        elif len(names) > max(10, count / 4):
            score = 0.45 * is_first
        else:
            score = 0.72 + 0.28 * is_recurring if is_first else 0.6 + 0.1 * is_recurring
        scores[level] = score * (is_top or (len(names) > 1 and 2 * count > len(values)))
    return scores


def _select_sorted_values(sources: LabelSources, level: str) -> Values:
    """Return the directory names at ``level``, without those of ``sources.unlabelled_indices``."""
    values, unlabelled = sources.get_values(level), sources.unlabelled_indices
    return [value for index, value in enumerate(values) if index not in unlabelled]


def _is_parent_of_classes(sources: LabelSources) -> bool:
    """Return whether the only sibling of "unlabelled" holds the classes, as "labelled" does."""
    if not sources.unlabelled_indices:
        return False
    parents = casefold_unique(_select_sorted_values(sources, "folder:1"))
    if len(parents) != 1:
        return False
    if not (children := casefold_unique(_select_sorted_values(sources, "folder:2"))):
        return False
    has_classes = len(children) > 1 and classify_names(children) in ("class", "word")
    return match_most(_LABELLED, parents) or (has_classes and classify_names(parents) != "class")


def _select_source(
    sources: LabelSources,
    scores: Scores,
    best: str,
    certain_score: float,
    is_redundant: Callable[[Values, Values], bool],
) -> Selection:
    if (score := scores.get(best, 0)) < _PLAUSIBLE:
        return ["none"]
    values = sources.get_values(best)
    others = [
        each
        for each in _rank_sources(scores)
        if each != best and not is_redundant(sources.get_values(each), values)
    ]
    rival_count = sum(score - scores[each] < _MARGIN for each in others)
    if score >= certain_score and not rival_count:
        return [best]
    count = min(max(_MAX_OPTIONS, 1 + rival_count), _MAX_CLASSES)
    return [best, *others][:count] + ["none"] * (score < certain_score)


def _rank_sources(scores: Scores) -> list[str]:
    return sorted(filter(scores.get, scores), key=lambda source: -scores[source]) or ["none"]


def _list_table_columns(sources: LabelSources, joined: JoinResult) -> list[str]:
    derived = {name for names in joined.findings.values() for name in names}
    derived.update(find_provenance_columns(sources.columns))
    return [n for n in sources.columns if n not in derived and not is_split_column(n, sources)]


def _list_patient_keys(joined: JoinResult) -> set[str]:
    """Return the sources for whose values a table has a row each."""
    return {
        match.source
        for match in joined.matches
        if match.source not in ("file", "directory")
        and columns.normalize_heading(match.column) != "folder"
        and (columns.find_group_columns([match.column]) or match.has_shared_rows)
    }


def _score_label_columns(sources: LabelSources, joined: JoinResult) -> Scores:
    keys = {match.column for match in joined.matches}
    one_hot_classes = set(sources.columns.get(columns.ONE_HOT_HEADING, ()))
    scores: Scores = {}
    unexplained = []
    for heading in _list_table_columns(sources, joined):
        source, score = f"column:{heading}", columns.rate_label_heading(heading)
        names = sources.get_names(source)
        if _is_arm_column(sources, heading):
            score = 0.65
        elif heading in keys or heading in one_hot_classes:
            score = 0.1 * (heading not in keys)
        has_many_images = 1 < len(names) <= min(_MAX_CLASSES, len(sources.images) / 2)
        if score >= columns.UNKNOWN_SCORE and (has_many_images or len(names) == 1):
            unexplained.append(source)
        if score > 0.1 and has_many_images:
            is_measurement = len(names) > 10 and match_most(NUMBERED, names)
            score = max(score, min(score + 0.25, 1.1) * (classify_names(names) == "class"))
            score = 0.1 if is_measurement and score == columns.UNKNOWN_SCORE else score
        elif score < 0.9 and not (has_many_images or heading in joined.findings):
            score = 0.75 * (heading == columns.ONE_HOT_HEADING)
        scores[source] = score * bool(names or joined.conflicts.get(heading))
    # A table is there for a reason: if only one column can be its label, that is evidence.
    if len(unexplained) == 1 and _PLAUSIBLE < scores[unexplained[0]] < 0.8:
        scores[unexplained[0]] = 0.8
    return {source: score for source, score in scores.items() if score}


def _score_label_part(sources: LabelSources, source: str) -> float:
    """A part of a name, as in "cat.12.jpg", is offered but never taken."""
    values = sources.select_values(source, sources.sample_rows)
    names = casefold_unique(values)
    is_token = source.startswith(("name", "folder", "words")) and all(values)
    if (
        not is_token
        or not 1 < len(names) <= min(20, len(values) / 4)
        or match_most(NUMBERED, names)
    ):
        return 0
    return {"class": 0.55, "word": 0.35}.get(classify_names(names), 0)


def _is_arm_column(sources: LabelSources, heading: str) -> bool:
    """Return whether a column called "group" or "lesion" holds a few words instead of ids."""
    if not columns.find_group_columns([heading]) or columns.is_subject_heading(heading):
        return False
    names, limit = sources.get_names(f"column:{heading}"), len(sources.images) / 4
    if match_most(NUMBERED, names):
        return columns.normalize_heading(heading) == "group" and 1 < len(names) <= 3 < limit
    return 1 < len(names) <= min(10, limit)


def _score_group_column(
    sources: LabelSources, joined: JoinResult, heading: str, labels: Values
) -> float:
    score = columns.rate_group_heading(heading)
    values = remove_placeholders(sources.columns[heading]) if score else []
    if not (names := casefold_unique(values)):
        return score * (score >= 1 and bool(joined.conflicts.get(heading)))
    if _is_arm_column(sources, heading):
        return 0.5 * (len(names) > 3 and not _is_same_partition(values, labels))
    if score >= 1:
        names_file = any(m.column == heading and m.source == "file" for m in joined.matches)
        return score * (score >= _PATIENT_LEVEL or not names_file)
    if columns.is_identity_heading(heading):
        return score * (1 < len(names) < sum(map(bool, values)))
    if score < columns.GENERIC_ID_SCORE:
        score *= _are_codes(names, values, labels) and not are_measurements(names)
    return score * _has_small_sets(values, labels)


def _score_group_directories(sources: LabelSources, level: str, label_from: str) -> float:
    depth, values = int(level.removeprefix("folder:")), sources.get_values(level)
    names, count = sources.get_names(level), _count_directories(sources, depth)
    first = set(values[: sources.upload_indices.count(0)])
    # An addition must not turn the first upload's wrapper directory into a patient.
    if len(names) < 2 or (len(first) == 1 and None not in first):
        return 0
    role, classes = classify_names(names), sources.get_names(label_from)
    if role == "patient":
        return _PATIENT_LEVEL
    is_subdivision = count > max(len(classes), _count_directories(sources, depth - 1, depth))
    if not is_subdivision or 2 * len(names & classes) > len(names) + 1:
        return 0
    is_recurring = 2 * len(names) <= count
    if role != "id":
        return 0.5 * (role == "word" and not is_recurring and len(names) >= (4 if depth > 1 else 8))
    # A few numbers above the classes, or the same few in each, may count parts or visits.
    if len(names) < 5 and (is_recurring or depth == 1):
        return 0.5 * (len(names) > len(classes))
    return 0.9 - 0.1 * (len(names) == len(values))


def _score_group_part(sources: LabelSources, source: str, labels: Values) -> float:
    """A part of a name, as in "24_left.jpg", is offered but never taken."""
    rows = sources.sample_rows
    sample = sources.select_values(source, rows)
    if sample == [sources.stems[index] for index in rows] or 2 * sample.count(None) > len(rows):
        return 0
    if source == "original":
        return 0.75 * (len(set(labels)) < len(sources.get_names(source)) < len(set(sources.stems)))
    role = classify_names(names := casefold_unique(sample))
    if role == "patient" and not source.startswith(("prefix", "number")):
        return 0.7 * _has_small_sets(sources.get_values(source), labels)
    is_id = role in ("patient", "id")
    if source.startswith("folder"):
        score, scopes = 0.6 * is_id, labels
    else:
        # A counter that starts again in each directory does not repeat.
        scopes = [image.path.rpartition("/")[0] for image in sources.images]
        # Names are sorted, so the images that share a leading part are neighbours.
        neighbours = sources.select_values(source, [max(index - 1, 0) for index in rows])
        is_leading = source == "name:1" or not source.startswith("name")
        is_id &= is_leading and sum(map(eq, sample, neighbours)) >= 0.05 * len(rows)
        # Words and later parts need more evidence: a short number counts within the earlier parts.
        lengths = set(map(len, names))
        is_long = min(lengths) > 3 - is_leading and (source != "number" or len(lengths) == 1)
        is_code = is_long and _are_codes(names, sample, [labels[index] for index in rows])
        score = 0.6 if is_id and source != "number" else 0.5 * is_code
    if not score or match_most(DATE, names):
        return 0
    return score * _has_small_sets(sources.get_values(source), labels, scopes)


def _are_codes(names: set[str], values: Values, labels: Values) -> bool:
    """Return whether unexplained ``values`` behave as ids do: many, each mostly with one label."""
    role = classify_names(names)
    minimum = max(8, len(values) / 100, 4 * len(set(labels)) * (role == "word"))
    is_pure = len(set(zip(values, labels, strict=True))) <= 1.5 * len(names)
    return role in ("patient", "id", "word") and len(names) >= minimum and is_pure


def _has_column_values_as_names(sources: LabelSources, level: str, column: str) -> bool:
    """Return whether most directories at ``level`` are named as values of ``column``."""
    names = {name for name in sources.get_names(level) if not UNLABELLED.match(name)}
    return 2 * len(names & sources.get_names(column)) > len(names)


def _has_small_sets(values: Values, labels: Values, scopes: Values | None = None) -> bool:
    """Return whether there are more values than classes, and values repeat within ``scopes``."""
    pairs = {pair for pair in zip(values, scopes or values, strict=True) if pair[0]}
    is_repeated = len(pairs) + values.count(None) <= 0.85 * len(values)
    return is_repeated and len(casefold_unique(values)) > max(3, len(set(labels)))


def _count_directories(sources: LabelSources, depth: int, minimum_depth: int = 0) -> int:
    """Count the directories at ``depth`` that reach down to at least ``minimum_depth``."""
    required = max(depth, minimum_depth)
    return len({names[:depth] for names in set(sources.layout.levels) if len(names) >= required})


def _is_nested(finer: Values, coarser: Values) -> bool:
    """Return whether each value of ``finer`` occurs with only one value of ``coarser``."""
    pairs = {pair for pair in zip(finer, coarser, strict=True) if pair[0] and pair[1]}
    return 0 < len(pairs) == len({value for value, _ in pairs})


def _is_same_partition(first: Values, second: Values) -> bool:
    return _is_nested(first, second) and _is_nested(second, first)
