"""Detect segmentation masks and thumbnails. Training on a mask would leak the label."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from classifier_core.datasets.paths import get_stem, is_generic_directory
from classifier_core.images.picture import Picture

_MASK_NAME = re.compile(
    r"[ _.-]?(masks?|segmentation|superpixels|overlay)([ _.-]?\d+)?$|^masks?[ _.-]", re.I
)
_MASK_DIRECTORY = re.compile(
    r"(^|/)([^/]*[ _-])?(masks|overlays|segmentation(s|class|object)|ground[ _-]?truths?)"
    r"([ _-](png|jpe?g|tiff?))?/",
    re.I,
)
#: These can also be a class, such as "seg" for segmented neutrophils, so the pixels decide.
_POSSIBLE_MASK_NAME = re.compile(
    r"(?<![a-z])(masks?|seg|segm|segmentations?|gt|labels?|annotations?|anno|roi)(?![a-z])"
    r"|mask\d*\.\w+$|ground[ _-]?truth|segmentation",
    re.I,
)
_AUXILIARY_DIRECTORY = re.compile(r"(?:^|/)(mask|thumbnails)/", re.I)
_MAX_MASK_LEVELS = 8
#: Of the pixels outside the background, the fraction that equal their left neighbour.
_MIN_EQUAL_FRACTION = 0.85


def has_mask_keyword(path: str) -> bool:
    return bool(_POSSIBLE_MASK_NAME.search(path))


def is_piecewise_constant(image: Picture) -> bool:
    """Return whether ``image`` consists of uniform regions, allowing for JPEG ringing."""
    step = max(1, min(image.width, image.height) // 128)
    pixels = image.pixels[::step, ::step]
    levels, counts = np.unique(pixels, return_counts=True)
    if len(levels) <= _MAX_MASK_LEVELS:
        return True
    # An instance mask has a value for each object.
    rows = image.pixels[::step]
    is_foreground = rows[:, 1:] != levels[counts.argmax()]
    equal_count = np.count_nonzero(is_foreground & (rows[:, 1:] == rows[:, :-1]))
    if image.channel_count == 1 and equal_count > _MIN_EQUAL_FRACTION * is_foreground.sum():
        return True
    black, white = (pixels < 16).mean(), (pixels > 239).mean()
    return image.depth == "8-bit" and black + white > 0.97 and white > 1 - black - white


def find_masks(paths: Sequence[str], piecewise_constant_paths: Collection[str]) -> set[str]:
    """Return the masks among ``paths``: those named after an image, or with a keyword.

    A keyword counts only for ``piecewise_constant_paths``.
    """
    named = {
        path
        for path in paths
        if ("/" in path and _MASK_DIRECTORY.search(path)) or _MASK_NAME.search(get_stem(path))
    }
    images = {get_stem(path).casefold() for path in paths if path not in named}
    paired = {path for path in named if _MASK_NAME.sub("", get_stem(path)).casefold() in images}
    # Ignore keywords in the prefix common to all paths, such as "segmentation_study/".
    prefix_length = (
        len(posixpath.commonpath(paths)) if piecewise_constant_paths and len(paths) > 1 else 0
    )
    return paired | {
        path for path in piecewise_constant_paths if has_mask_keyword(path[prefix_length:])
    }


def find_auxiliary_images(areas: Mapping[str, int]) -> set[str]:
    """Return the paths in "mask" and "thumbnails" directories that belong to other images.

    Either word can be a class, and classes often reuse file names, so an equal name is not
    sufficient. ``areas`` maps each path to its pixel count.
    """
    directories: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in areas:
        if match := _AUXILIARY_DIRECTORY.search(path):
            directories[path[: match.end()], match[1].lower()].append(path)
    if not directories:
        return set()
    images = [path for path in areas if not _AUXILIARY_DIRECTORY.search(path)]
    path_keys = set(map(_build_path_key, images))
    paths_by_stem: dict[str, list[str]] = defaultdict(list)
    for path in images:
        paths_by_stem[get_stem(path).casefold()].append(path)
    largest = {stem: max(areas[path] for path in paths) for stem, paths in paths_by_stem.items()}
    found: set[str] = set()
    for (_, kind), paths in directories.items():
        # "mask/1.png" beside "images/1.png" or "1.png", but not beside "no_mask/1.png".
        found.update(
            p for p in paths if _build_path_key(_AUXILIARY_DIRECTORY.sub("/", p)) in path_keys
        )
        stems = {path: stem for path in paths if (stem := get_stem(path).casefold()) in largest}
        if kind == "thumbnails":
            is_auxiliary = all(areas[path] < largest[stem] for path, stem in stems.items())
        else:
            # One mask directory for several classes: each mask has the size of the only image with
            # its stem.
            is_auxiliary = (
                len(stems) == len(paths)
                and all(
                    len(paths_by_stem[s]) == 1 and areas[p] == largest[s] for p, s in stems.items()
                )
                and len({posixpath.dirname(paths_by_stem[stem][0]) for stem in stems.values()}) > 1
                and not any("mask" in paths_by_stem[stem][0].lower() for stem in stems.values())
            )
        if is_auxiliary:
            found.update(stems)
    return found


def _build_path_key(path: str) -> tuple[str, ...]:
    directories = path.casefold().split("/")[:-1]
    return (
        *(name for name in directories if name and not is_generic_directory(name)),
        get_stem(path).casefold(),
    )
