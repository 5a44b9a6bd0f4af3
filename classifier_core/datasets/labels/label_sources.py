"""The candidate sources of labels and groups, each with one value per image file."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from classifier_core.datasets.choices import Choices
from classifier_core.datasets.labels.layouts import infer_layout
from classifier_core.datasets.labels.studies import number_studies
from classifier_core.datasets.name_patterns import UNLABELLED, VARIANT_SUFFIX
from classifier_core.datasets.paths import extract_name_parts, find_name_parts, get_stem
from classifier_core.datasets.patient_ids import STUDY_PREFIX
from classifier_core.datasets.scan import ImageFile
from classifier_core.images.picture import sample_indices

Values = list[str | None]

_MAX_LEVELS = 6
_MAX_NAME_PARTS = 8
_SAMPLE_SIZE = 2_000
#: The sources that are a file's name without the matches of a pattern, and their descriptions.
_REDUCED_NAMES = {
    "original": (VARIANT_SUFFIX, "without its side, frame or copy suffix"),
    "words": (re.compile(r"^[\W\d_]+|[\W\d_]+$|\d"), "without its numbers"),
    "number": (re.compile(r"(?<=\d)\D.*"), "up to the end of its first number"),
}


class LabelSources:
    """Look up the values of a source by its name, which ``describe_source`` explains.

    The names are stored in ``Choices``.
    """

    def __init__(self, images: Sequence[ImageFile], choices: Choices) -> None:
        self.images, self.choices = images, choices
        self.upload_indices = [image.upload_index for image in images]
        paths, top_directories = [image.path for image in images], choices.inferred.top_directories
        self.layout = infer_layout(paths, self.upload_indices, top_directories, choices.is_legacy)
        self.stems = [get_stem(image.path) for image in images]
        #: Table columns, by heading, once their rows have been matched to the images.
        self.columns: dict[str, Values] = {}
        #: By column source, the images whose cell a later table changed.
        self.corrected_indices: dict[str, set[int]] = {}
        #: Evenly spaced image indices, on which a source is screened.
        self.sample_rows = sample_indices(len(images), _SAMPLE_SIZE)
        self._values: dict[str, Values] = {}

    @cached_property
    def level_sources(self) -> list[str]:
        depth = min(max(map(len, self.layout.levels), default=0), _MAX_LEVELS)
        return [f"folder:{level}" for level in range(1, depth + 1)]

    @cached_property
    def part_sources(self) -> list[str]:
        """The sources that are parts of a file's or a directory's name."""
        numbers = _number_parts(self.stems[index] for index in self.sample_rows)
        sources = [f"name:{n}" for n in numbers] + [f"prefix:{n}" for n in numbers[1:]]
        sources += ["trim:1", *_REDUCED_NAMES] if len(numbers) > 1 else ["words", "number"]
        for level in self.level_sources:
            numbers = _number_parts(self.get_names(level))
            sources += [f"{level}:{number}" for number in numbers if len(numbers) > 1]
        return sources

    @cached_property
    def path_sources(self) -> list[str]:
        """The sources that need no table."""
        sources = ["folder:last"] if any("/" in image.path for image in self.images) else []
        sources += ["dicom"] if any(image.patient for image in self.images) else []
        sources += ["study"] if any(image.uid_hashes for image in self.images) else []
        return self.level_sources + sources + self.part_sources

    @cached_property
    def unlabelled_indices(self) -> set[int]:
        """The images in a top-level directory such as "unlabelled", or in its subdirectories."""
        levels = [] if self.choices.is_legacy else self.layout.levels
        marked = {names for names in set(levels) if names and UNLABELLED.match(names[0])}
        return {index for index, names in enumerate(levels) if names in marked}

    def get_values(self, source: str) -> Values:
        """Return the value of ``source`` for every image, from a cache."""
        if source.startswith("column:"):
            return self.columns[source.removeprefix("column:")]
        if source not in self._values:
            self._values[source] = self.select_values(source, range(len(self.images)))
        return self._values[source]

    def get_names(self, source: str) -> set[str]:
        """Return the distinct values of ``source``, case-folded."""
        return casefold_unique(self.get_values(source))

    def select_values(self, source: str, indices: Sequence[int]) -> Values:
        """Return the value of the path source ``source`` for the images at ``indices``."""
        kind, _, detail = source.partition(":")
        stems = (self.stems[index] for index in indices)
        if kind == "study":
            numbers = number_studies(self.images, [None] * len(self.images))
            return [
                None if (n := numbers[i]) is None else f"{STUDY_PREFIX}{n + 1}" for i in indices
            ]
        if kind == "dicom":
            return [self.images[index].patient for index in indices]
        if source == "folder:last":
            directories = (self.images[index].path.split("/")[-2:-1] for index in indices)
            return ["".join(directory).strip() or None for directory in directories]
        if kind == "folder":
            level, *part = map(int, detail.split(":"))
            names = ["".join(self.layout.levels[index][level - 1 : level]) for index in indices]
            return extract_name_parts(names, part[0]) if part else [name or None for name in names]
        if kind in _REDUCED_NAMES:
            return [_REDUCED_NAMES[kind][0].sub("", stem) or None for stem in stems]
        if kind == "trim":
            parts = ((stem, find_name_parts(stem)[: -int(detail)]) for stem in stems)
            return [stem[: spans[-1][1]] if spans else stem for stem, spans in parts]
        if kind in ("name", "prefix"):
            return extract_name_parts(stems, int(detail), kind == "prefix")
        return [None] * len(indices)


def _number_parts(names: Iterable[str]) -> range:
    count = max(map(len, map(find_name_parts, names)), default=0)
    return range(1, min(count, _MAX_NAME_PARTS) + 1)


def casefold_unique(values: Iterable[str | None]) -> set[str]:
    """Return the distinct non-empty ``values``, case-folded."""
    return {value.casefold() for value in set(values) if value}


def describe_source(source: str) -> str:
    """Return a noun phrase for ``source``, for use in messages."""
    kind, _, detail = source.partition(":")
    if kind == "folder" and ":" in detail:
        level, _, part = source.rpartition(":")
        return f"part {part} of the names of {describe_source(level)}"
    return {
        "folder": {"1": "the top folders", "last": "the folder that holds each image"}.get(
            detail, f"the folders at level {detail}"
        ),
        "name": f"part {detail} of the file name",
        "prefix": f"the first {detail} parts of the file name",
        "trim": "the file name without its last " + (f"{detail} parts", "part")[detail == "1"],
        **{name: f"the file name {text}" for name, (_, text) in _REDUCED_NAMES.items()},
        "column": f"the column “{detail}”",
        "dicom": "the DICOM patient id",
        "study": "the DICOM study",
        "boxes": "the boxes",
        "none": "nothing",
    }[kind]


def format_source_title(source: str) -> str:
    phrase = describe_source(source)
    return phrase[0].upper() + phrase[1:]
