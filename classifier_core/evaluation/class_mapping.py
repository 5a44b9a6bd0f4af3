"""Recognise renamed and merged classes from two labellings of the same images."""

from collections import Counter
from collections.abc import Iterable


def infer_class_mapping(label_pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Map each earlier class to its later name, given one (earlier, later) pair per image.

    A class keeps its name if any of its images does. Merged classes map to the same name.
    """
    pair_counts = Counter(label_pairs)
    mapping = {earlier: later for earlier, later in pair_counts if earlier == later}
    for (earlier, later), _ in pair_counts.most_common():
        mapping.setdefault(earlier, later)
    return mapping


def infer_class_renames(label_pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the entries of ``infer_class_mapping`` that only change a class's name."""
    mapping = infer_class_mapping(label_pairs)
    source_counts = Counter(mapping.values())
    return {
        earlier: later
        for earlier, later in mapping.items()
        if earlier != later and source_counts[later] == 1
    }


def match_classes(model_classes: list[str], names: list[str]) -> dict[str | None, int]:
    """Map ``names`` to indices of ``model_classes``: exactly, or ignoring case and separators."""

    def normalize_name(name: str) -> str:
        return " ".join(name.casefold().replace("_", " ").split())

    indices: dict[str | None, int] = {}
    for name in names:
        matches = [
            k
            for k, known in enumerate(model_classes)
            if normalize_name(known) == normalize_name(name)
        ]
        if name in model_classes:
            indices[name] = model_classes.index(name)
        elif len(matches) == 1:
            indices[name] = matches[0]
    return indices
