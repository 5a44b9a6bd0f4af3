"""Separate the directories that may be classes or patients from wrappers and splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from classifier_core.datasets.dataset import SplitName
from classifier_core.datasets.name_patterns import are_ids, classify_names
from classifier_core.datasets.paths import find_split_word, is_generic_directory, parse_split_name
from classifier_core.text import normalize_text

PathParts = tuple[str, ...]
#: (upload index, directory path).
DirectoryKey = tuple[int, str]

_HELD_OUT = re.compile(r"external|test|unseen", re.I)
#: Fewer images than this beside a single directory are stray files, such as a dataset's previews.
_MIN_LOOSE_COUNT, _MIN_LOOSE_FRACTION = 5, 0.1


@dataclass(frozen=True)
class Layout:
    """Each image's split, and its directory names without wrappers and splits."""

    levels: list[PathParts]
    splits: list[SplitName | None]


def infer_layout(
    paths: Sequence[str],
    upload_indices: Sequence[int],
    top_directories: Collection[str] = (),
    is_legacy: bool = False,
) -> Layout:
    """Infer the layout of ``paths``. Wrapper directories are removed per upload."""
    keys = list(zip(upload_indices, (path.rpartition("/")[0] for path in paths), strict=True))
    image_counts = Counter(keys)
    uploads: dict[int, dict[DirectoryKey, PathParts]] = defaultdict(dict)
    for index in sorted(image_counts):
        names = tuple(filter(None, map(normalize_text, index[1].split("/"))))
        # Zipping often nests a directory in another of its name, but "1/1" can be class 1, case 1.
        runs = ([*run] if name.isdigit() else [name] for name, run in groupby(names))
        uploads[index[0]][index] = tuple(chain.from_iterable(runs))
    renamed = {} if is_legacy else _rename_splits(n for d in uploads.values() for n in d.values())

    levels: dict[DirectoryKey, PathParts] = {}
    splits: dict[DirectoryKey, SplitName | None] = {}
    for directories in uploads.values():
        for index, names in directories.items():
            directories[index] = tuple(part for n in names for part in renamed.get(n, (n,)))
        known = {*top_directories, *(names[0] for names in levels.values() if names)}
        is_later = bool(levels)
        if not (is_later or is_legacy):
            known |= _find_single_class(directories, image_counts)
        # A known directory in another letter case is no wrapper either.
        folded = set() if is_legacy else set(map(str.casefold, known))
        known |= {n for names in directories.values() for n in names if n.casefold() in folded}
        stops = {n for names in directories.values() for n in names[-2:] if parse_split_name(n)}
        inner = _strip_common_prefix(directories, known | stops if is_later else known)
        has_splits = _has_splits(inner.values(), is_later)
        for index, names in inner.items():
            found = [split for name in names if has_splits and (split := parse_split_name(name))]
            splits[index] = found[-1] if found else None
            inner[index] = _filter_levels(names, bool(found))
        classes = {names[0] for index, names in inner.items() if names and splits[index]}
        for index, names in inner.items():
            # "external/benign" beside "train/benign" is one more part of the set, not a class.
            if len(names) > 1 and names[0] not in classes and names[1] in classes:
                inner[index] = names[1:]
                splits[index] = "test" if _HELD_OUT.search(names[0]) else None
        inner = _strip_common_prefix(inner, known)
        # With one class per upload, the directory that was removed as a wrapper is the class.
        if len(uploads) > 1 and not any(inner.values()):
            inner = {
                index: _filter_levels(names[-1:], True) for index, names in directories.items()
            }
        if is_later and known and not (is_legacy or are_ids(known)):
            inner = {index: _align_patient(names, known) for index, names in inner.items()}
        levels |= inner
    return Layout([levels[index] for index in keys], [splits[index] for index in keys])


def _rename_splits(directories: Iterable[PathParts]) -> dict[str, PathParts]:
    """Map siblings such as "1_Training" and "2_Test" to "train" and "test".

    If several other words recur in the splits, as in "test_benign", they become a level.
    """
    siblings: dict[PathParts, dict[str, tuple[str, str]]] = defaultdict(dict)
    for names in directories:
        for depth, (split, rest) in enumerate(map(find_split_word, names)):
            if split:
                siblings[names[:depth]][names[depth]] = split, rest
    renamed: dict[str, PathParts] = {}
    for found in siblings.values():
        if {split for split, _ in found.values()} > {"train"}:
            counts = Counter(rest for _, rest in found.values())
            size = 2 if sum(count > 1 for count in counts.values()) > 1 else 1
            renamed |= {name: parts[:size] for name, parts in found.items()}
    return renamed


def _find_single_class(
    directories: dict[DirectoryKey, PathParts], image_counts: Counter[DirectoryKey]
) -> set[str]:
    """Return the name of the only directory beside loose images: a first class, not a wrapper."""
    if len(directories) != 2:
        return set()
    parent, child = sorted(directories, key=lambda key: len(directories[key]))
    name, loose_count = "".join(directories[child][-1:]), image_counts[parent]
    minimum = max(_MIN_LOOSE_COUNT, _MIN_LOOSE_FRACTION * (loose_count + image_counts[child]))
    is_class = (
        directories[child] == (*directories[parent], name)
        and loose_count >= minimum
        and classify_names([name]) in ("class", "word")
        and not (is_generic_directory(name) or parse_split_name(name))
    )
    return {name} if is_class else set()


def _strip_common_prefix(
    directories: dict[DirectoryKey, PathParts], stops: Collection[str]
) -> dict[DirectoryKey, PathParts]:
    """Remove leading directories common to all paths, up to a name in ``stops``.

    Files outside any directory are disregarded.
    """
    while len(first := {names[0] for names in directories.values() if names}) == 1:
        if first.pop() in stops:
            break
        directories = {index: names[1:] for index, names in directories.items()}
    return dict(directories)


def _has_splits(directories: Collection[PathParts], is_later_upload: bool) -> bool:
    """Return whether split names denote splits. A single "test" beside "control" is a class."""
    kinds = {parse_split_name(name) for names in directories for name in names} - {None}
    tops = {names[0] for names in directories if names}
    repeats_classes = any(
        len(names) > 1 and parse_split_name(names[0]) and names[1] in tops for names in directories
    )
    return len(kinds) > 1 or repeats_classes or (is_later_upload and len(tops) == 1)


def _filter_levels(names: PathParts, has_splits: bool) -> PathParts:
    levels = (name for name in names if not is_generic_directory(name))
    return tuple(name for name in levels if not (has_splits and parse_split_name(name)))


def _align_patient(names: PathParts, classes: Collection[str]) -> PathParts:
    """Move an added patient's directory from the level of the classes to the one below it."""
    if not names or names[0] in classes or not are_ids(names[:1]):
        return names
    has_class = len(names) > 1 and names[1] in classes
    return (names[1], names[0], *names[2:]) if has_class else ("", *names)
