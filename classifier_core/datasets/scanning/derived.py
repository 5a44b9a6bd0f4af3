"""Recognise masks, probability maps and slide photographs by their relation to a source image.

Files form a family if their paths differ in the same way from those of their sources: by a suffix,
a prefix, the extension or one directory. The pixels of a few pairs then decide for the family.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from classifier_core.datasets.paths import get_stem
from classifier_core.datasets.scan import ImageFile
from classifier_core.datasets.scanning import masks
from classifier_core.images.picture import Picture, sample_indices

_SEPARATOR = re.compile(r"[ _.-]+")
_DERIVED_WORD = re.compile(
    r"probabilit|(?<![a-z])(probs?|preds?|flows)(?![a-z])|predict|uncertaint|heat[ _-]?map"
    r"|saliency|outline|contour|overlay|segment|mask",
    re.I,
)
_SLIDE_PHOTOGRAPH_WORD = re.compile(
    r"(slide)?(label|macro|overview|thumb(nail)?)([ _-]?image)?", re.I
)
_SAMPLE_COUNT = 6
#: More files than this with one name are numbered alike in many classes or patients.
_MAX_NAMESAKES = 4
#: Without a keyword, fewer pairs than this may be a coincidence.
_MIN_PAIR_COUNT = 3
#: Of the files in a parallel directory, the fraction that must have a source.
_MIN_PAIRED_FRACTION = 0.9

#: A derived image and its source.
_Pair = tuple[ImageFile, ImageFile]
#: "affix", "extension" or "directory", with its text in the derived path and in the source's.
_Relation = tuple[str, str, str]


@dataclass
class DerivedImages:
    """The path of each derived image's source, by the derived image's path."""

    certain: dict[str, str] = field(default_factory=dict)
    doubtful: dict[str, str] = field(default_factory=dict)


def find_derived_images(
    images: Sequence[ImageFile], load_image: Callable[[str], Picture]
) -> DerivedImages:
    """Return the images that were computed from, or photographed beside, another image."""

    def count_flat(files: Sequence[ImageFile]) -> int:
        digests = (file.frames[len(file.frames) // 2].digest for file in files)
        return sum(masks.is_piecewise_constant(load_image(digest)) for digest in digests)

    found = DerivedImages()
    for (kind, difference, _), pairs in _collect_families(images).items():
        if kind == "affix" and _SLIDE_PHOTOGRAPH_WORD.fullmatch(difference):
            found.certain.update((d.path, s.path) for d, s in pairs if _get_size(d) < _get_size(s))
        pairs = [pair for pair in pairs if _get_size(pair[0]) == _get_size(pair[1])]
        has_keyword = bool(_DERIVED_WORD.search(difference)) or masks.has_mask_keyword(difference)
        if len(pairs) < (1 if has_keyword else _MIN_PAIR_COUNT):
            continue
        sample = [pairs[index] for index in sample_indices(len(pairs), _SAMPLE_COUNT)]
        derived, sources = zip(*sample, strict=True)
        is_flat = 2 * count_flat(derived) > len(sample) > 2 * count_flat(sources)
        is_computed = all(
            d.frames[0].depth.startswith("float") and not s.frames[0].depth.startswith("float")
            for d, s in sample
        )
        is_named = kind == "affix" and bool(_DERIVED_WORD.search(difference))
        # Classes often reuse file names, so a parallel directory needs more evidence.
        if kind == "directory":
            is_certain = has_keyword and is_flat
            is_doubtful = is_flat or (has_keyword and is_computed)
        else:
            is_certain = is_flat or (has_keyword and is_computed)
            is_doubtful = is_computed or is_named
        if is_certain or is_doubtful:
            target = found.certain if is_certain else found.doubtful
            target.update((image.path, source.path) for image, source in pairs)
    return found


def _get_size(image: ImageFile) -> tuple[int, int]:
    frame = image.frames[0]
    return frame.width * frame.height, frame.width


def _collect_families(images: Sequence[ImageFile]) -> dict[_Relation, list[_Pair]]:
    by_stem: dict[str, list[ImageFile]] = defaultdict(list)
    for image in images:
        by_stem[get_stem(image.path).casefold()].append(image)
    families: dict[_Relation, list[_Pair]] = defaultdict(list)
    for stem, files in by_stem.items():
        for source_stem, affix in _iterate_affixes(stem):
            if sources := by_stem.get(source_stem):
                for pair in _find_directory_pairs(files, sources):
                    families["affix", re.sub(r"[ _.-]?\d+$", "", affix), ""].append(pair)
        for relation, pair in _find_same_stem_pairs(files) if len(files) > 1 else ():
            families[relation].append(pair)
    directories = Counter(posixpath.dirname(image.path) for image in images)

    def is_mostly_paired(pairs: list[_Pair]) -> bool:
        paths = {image.path for image, _ in pairs}
        file_count = sum(directories[name] for name in set(map(posixpath.dirname, paths)))
        return len(paths) >= _MIN_PAIRED_FRACTION * file_count

    return {
        key: pairs
        for key, pairs in families.items()
        # An affix of digits alone numbers the images of a series.
        if key[1] and (key[0] != "directory" or is_mostly_paired(pairs))
    }


def _iterate_affixes(stem: str) -> Iterator[tuple[str, str]]:
    """Yield each way to split ``stem`` into a source's stem and a suffix or prefix."""
    for match in _SEPARATOR.finditer(stem):
        before, after = stem[: match.start()], stem[match.end() :]
        yield before, after
        yield after, before


def _find_directory_pairs(files: list[ImageFile], sources: list[ImageFile]) -> Iterator[_Pair]:
    """Pair each file with the source in its directory, or else with the only source."""
    if len(sources) == 1:
        return ((file, sources[0]) for file in files)
    by_directory = {posixpath.dirname(source.path): source for source in sources}
    pairs = ((file, by_directory.get(posixpath.dirname(file.path))) for file in files)
    return ((file, source) for file, source in pairs if source)


def _find_same_stem_pairs(files: list[ImageFile]) -> Iterator[tuple[_Relation, _Pair]]:
    """Yield the pairs of ``files``, which have one stem, that differ in extension or directory."""
    buckets: dict[tuple[int, tuple[str, ...]], list[tuple[str, ImageFile]]] = defaultdict(list)
    for file in files:
        *directories, name = file.path.split("/")
        buckets[-1, tuple(directories)].append((name.rpartition(".")[2].lower(), file))
        for level, directory in enumerate(directories):
            others = (*directories[:level], *directories[level + 1 :])
            buckets[level, others].append((directory, file))
    for (level, _), members in buckets.items():
        if 1 < len(members) <= _MAX_NAMESAKES:
            kind = "extension" if level < 0 else "directory"
            for (text, file), (source_text, source) in permutations(members, 2):
                if text != source_text:
                    yield (kind, text, source_text), (file, source)
