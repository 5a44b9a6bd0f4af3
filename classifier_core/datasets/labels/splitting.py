"""Read the dataset's own train, val and test split from its paths and tables."""

import unicodedata
from dataclasses import dataclass

from classifier_core.datasets.ambiguities import Ambiguity, AmbiguityOption
from classifier_core.datasets.dataset import SplitName
from classifier_core.datasets.labels.label_sources import LabelSources, format_source_title
from classifier_core.datasets.paths import find_split_word, parse_split_name
from classifier_core.datasets.tables import columns
from classifier_core.text import format_count, parse_boolean

Splits = list[SplitName | None]


@dataclass(frozen=True)
class SplitAssignment:
    #: One for each image file.
    splits: Splits
    #: The columns that were read.
    headings: list[str]
    ambiguities: list[Ambiguity]


def infer_splits(sources: LabelSources, split_from: str, label_from: str) -> SplitAssignment:
    """Return each image's split. Sources that disagree are an ambiguity, and give "test"."""
    choices = sources.choices
    names = [name for name in sources.columns if f"column:{name}" != label_from]
    path_splits = _read_paths(sources) if split_from in ("auto", "folder") else []
    headings = [name for name in sources.columns if f"column:{name}" == split_from]
    message = ""
    if split_from == "auto":
        found = [name for name in sources.columns if is_split_column(name, sources)]
        found = list(filter(columns.is_split_heading, found)) or found
        if not (found or any(path_splits) or choices.is_legacy):
            # Of the flags, only "test" is left, which may also be the result of a medical test.
            found = [name for name in names if _is_flag(name, sources)]
            message = f"The column “{found[0]}” may mark the test images." if found else ""
        headings = [name for name in names if name in (*found, *choices.inferred.split_columns)]
    candidates = {f"column:{name}": _read_column(sources, name) for name in headings}
    candidates |= {"folder": path_splits} if path_splits else {}
    rows = list(zip([None] * len(sources.images), *candidates.values(), strict=True))
    splits: Splits = ["test" if "test" in row else next(filter(None, row), None) for row in rows]
    if conflict_count := sum("test" in row and ("train" in row or "val" in row) for row in rows):
        message = f"The sources of the split disagree on {format_count(conflict_count, 'image')}."
    is_asked = message and choices.use_split and not choices.is_legacy
    return SplitAssignment(
        splits, headings, [_build_ambiguity(message, candidates)] if is_asked else []
    )


def _build_ambiguity(message: str, candidates: dict[str, Splits]) -> Ambiguity:
    titles = {"folder": "The folders", "none": "No test set"}
    options = [
        AmbiguityOption.from_choices(
            titles.get(source) or format_source_title(source),
            format_count(cells.count("test"), "test image"),
            split_from=source,
        )
        for source, cells in [*candidates.items(), ("none", [])]
        if any(cells) or source == "none"
    ]
    return Ambiguity("split", f"{message} Which split holds?", options)


def is_split_column(heading: str, sources: LabelSources) -> bool:
    """Return whether a column gives the split, by its heading and its values."""
    names = set(filter(None, sources.columns[heading]))
    if columns.is_split_heading(heading) or columns.split_words(heading)[-1:] == ("split",):
        return "split" in heading.lower() or any(map(_parse_cell, names))
    kinds = set(map(_parse_cell, names)) if len(names) < 20 else set()
    is_flag = columns.is_training_flag_heading(heading) and _is_flag(heading, sources)
    return is_flag or (len(kinds) > 1 and None not in kinds)


def _read_paths(sources: LabelSources) -> Splits:
    """Return the directories' splits, or else those in names such as "train_1.png"."""
    first = sources.stems[: sources.upload_indices.count(0)]
    is_named = not sources.choices.is_legacy and all(find_split_word(s)[0] for s in first)
    if not (is_named and {find_split_word(stem)[0] for stem in first} > {"train"}):
        return sources.layout.splits
    named = (find_split_word(stem)[0] for stem in sources.stems)
    return [known or split for known, split in zip(sources.layout.splits, named, strict=True)]


def _read_column(sources: LabelSources, heading: str) -> Splits:
    values, is_legacy = sources.columns[heading], sources.choices.is_legacy
    if not _is_flag(heading, sources):
        parsed = {value: _parse_cell(value, is_legacy) for value in filter(None, set(values))}
        return [parsed.get(value or "") for value in values]
    flags: dict[bool | None, SplitName] = {"train" in heading.lower(): "train"}
    return [
        flags.get(parse_boolean(value), "val" if known == "val" else "test") if value else None
        for value, known in zip(values, sources.layout.splits, strict=True)
    ]


def _parse_cell(cell: str, is_exact: bool = False) -> SplitName | None:
    """Parse a split name, allowing for punctuation (``Test.``) and full-width letters."""
    name = unicodedata.normalize("NFKC", cell).strip(" .,;:")
    return parse_split_name(name) or (None if is_exact else find_split_word(name)[0])


def _is_flag(heading: str, sources: LabelSources) -> bool:
    is_named = columns.is_training_flag_heading(heading) or heading.casefold() == "test"
    names = sources.columns[heading] if is_named else ()
    return set(map(parse_boolean, filter(None, set(names)))) == {True, False}
