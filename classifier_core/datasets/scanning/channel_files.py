"""Find the files that are the channels of one image, and stack them."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.datasets.paths import get_stem
from classifier_core.datasets.scan import Frame, ImageFile
from classifier_core.images.picture import MAX_CHANNELS, Picture

#: In this order, so that the first three channels are displayed as their names say.
_COLOURS = ("red", "green", "blue", "yellow", "cyan", "magenta", "gray", "grey", "r", "g", "b")
_STAINS = (
    r"dapi|hoechst|draq5|e?[gryc]fp|fitc|tritc|cy[357]|m?cherry|(?:texas|tx)[ _]?red|phalloidin"
    r"|(?:af|alexa)\d{3}|actin|tubulin|mito|dna|rna|er|agp|bf|brightfield|dic|phase"
)
_TOKEN_PATTERNS = [
    # The first group is the token. ImageXpress appends a GUID to it, and Harmony "sk1fk1fl1".
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?<![a-z0-9])({'|'.join(_COLOURS)}|{_STAINS})(?![a-z0-9])",
        r"(?<![a-z])((?:ch|channel)[ _]?\d{1,2})(?!\d)",
        r"(?<![a-z0-9])(w\d)(?:_?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
        r"(?<![a-z])([cw]\d{1,2}|d\d$)(?!\d)",
    )
]
#: These could also number a class, a case, a week or a day.
_WEAK_TOKEN = re.compile(r"[cwd]\d+|[rgb]")
_SEPARATORS = " _-."
#: The fraction of the files with such tokens that must be in complete sets.
_MIN_COMPLETE_FRACTION = 0.6
_SAMPLE_COUNT = 4


@dataclass(frozen=True)
class ChannelSet:
    """The files of one image, in the order of their channels."""

    #: The files' common path, without the channel token.
    path: str
    files: list[ImageFile]
    is_certain: bool


def find_channel_sets(
    images: Sequence[ImageFile],
    ome_channels: Mapping[str, tuple[str, int]],
    load_image: Callable[[str], Picture],
) -> list[ChannelSet]:
    """Return the sets that OME metadata declares, or else that names and pixels suggest."""
    sets = list(_iterate_ome_sets(images, ome_channels))
    remaining = [image for image in images if image.path not in ome_channels]
    for split_path in _list_splitters():
        found = _find_named_sets(remaining, split_path, load_image)
        used = {id(image) for each in found for image in each.files}
        remaining = [image for image in remaining if id(image) not in used]
        sets += found
    return [each for each in sets if _can_stack(each.files)]


def merge_channels(
    channel_set: ChannelSet,
    load_image: Callable[[str], Picture],
    store_image: Callable[[Picture, int], Frame],
) -> ImageFile:
    """Store the stacked frames of ``channel_set``, and return them as one file."""
    frames = []
    for parts in zip(*(file.frames for file in channel_set.files), strict=True):
        image = stack_channels([load_image(frame.digest) for frame in parts])
        frames.append(store_image(image, parts[0].number))
    return replace(
        channel_set.files[0],
        name=channel_set.path,
        path=channel_set.path,
        frames=frames,
        relation="channels" if channel_set.is_certain else "possible channels",
        sources=[file.name for file in channel_set.files],
    )


def stack_channels(images: Sequence[Picture]) -> Picture:
    """Return one image with a channel for each of ``images``, which have one size."""
    pixels = np.dstack([_extract_plane(image) for image in images])
    value_range = min(image.low for image in images), max(image.high for image in images)
    return Picture.from_array(pixels, value_range)


def iterate_channel_paths(paths: Sequence[str]) -> Iterator[tuple[list[str], bool]]:
    """Yield the ``paths`` of each image, in channel order, and whether the set is certain."""
    for split_path in _list_splitters():
        sets, is_certain = _group_paths(paths, split_path)
        yield from ((members, is_certain) for members in sets.values())


def review_against_tables(channel_set: ChannelSet, named_stems: Collection[str]) -> ChannelSet:
    """Doubt a set if tables name several of its files, which may then be separate samples.

    The set takes the path of the first file that is named, so that the table's row joins it.
    """
    named = [file.path for file in channel_set.files if get_stem(file.path) in named_stems]
    if not named or get_stem(channel_set.path) in named_stems:
        return channel_set
    is_certain = channel_set.is_certain and len(named) == 1
    return replace(channel_set, path=named[0], is_certain=is_certain)


#: Returns the path without its token, the token, and whether the position of the token is usual.
_PathSplitter = Callable[[str], tuple[str, str, bool] | None]


def _list_splitters() -> list[_PathSplitter]:
    return [*map(_build_name_splitter, _TOKEN_PATTERNS), _split_directory]


def _build_name_splitter(pattern: re.Pattern[str]) -> _PathSplitter:
    def split_name(path: str) -> tuple[str, str, bool] | None:
        start = path.rfind("/") + 1
        if not pattern.search(stem := get_stem(path)):
            return None
        *_, match = pattern.finditer(stem)
        before, after = stem[: match.start()], stem[match.end() :]
        rest = before.rstrip(_SEPARATORS) + after if before else after.lstrip(_SEPARATORS)
        token = match[1].lower()
        # "red_1.png" and "green_1.png" could be of two classes.
        is_usual = bool(before) or not rest
        is_strong = not _WEAK_TOKEN.fullmatch(token) or match.end() > match.end(1)
        merged = path[:start] + (rest or "channels") + path[start + len(stem) :]
        return merged, token, is_usual and is_strong

    return split_name


def _split_directory(path: str) -> tuple[str, str, bool] | None:
    directory, _, name = path.rpartition("/")
    parent, _, token = directory.rpartition("/")
    if len(token) > 1 and any(pattern.fullmatch(token) for pattern in _TOKEN_PATTERNS[:2]):
        return posixpath.join(parent, name), token.lower(), False
    return None


def _find_named_sets(
    images: Sequence[ImageFile], split_path: _PathSplitter, load_image: Callable[[str], Picture]
) -> list[ChannelSet]:
    by_path = {image.path: image for image in images}
    groups, is_certain = _group_paths(list(by_path), split_path)
    sets = [
        ChannelSet(path, [by_path[each] for each in members], is_certain)
        for path, members in groups.items()
    ]
    digests = (file.frames[0].digest for each in sets[:_SAMPLE_COUNT] for file in each.files)
    return sets if all(is_single_stain(load_image(digest)) for digest in digests) else []


def _group_paths(
    paths: Sequence[str], split_path: _PathSplitter
) -> tuple[dict[str, list[str]], bool]:
    """Return the complete sets by their common path, and whether the tokens are certain."""
    files_by_path: dict[str, dict[str, str]] = defaultdict(dict)
    is_certain = True
    for path in paths:
        if parts := split_path(path):
            files_by_path[parts[0]][parts[1]] = path
            is_certain &= parts[2]
    counts = Counter(frozenset(files) for files in files_by_path.values() if len(files) > 1)
    if not counts:
        return {}, False
    tokens = sorted(max(counts, key=lambda each: len(each) * counts[each]), key=_get_token_order)
    sets = {
        path: [files[token] for token in tokens]
        for path, files in sorted(files_by_path.items())
        if files.keys() >= set(tokens)
    }
    file_count = sum(map(len, files_by_path.values()))
    is_complete = len(sets) * len(tokens) >= _MIN_COMPLETE_FRACTION * file_count
    return sets if is_complete else {}, is_certain


def _iterate_ome_sets(
    images: Sequence[ImageFile], ome_channels: Mapping[str, tuple[str, int]]
) -> Iterator[ChannelSet]:
    files_by_key: dict[tuple[str, str], dict[int, ImageFile]] = defaultdict(dict)
    for image in images:
        if channel := ome_channels.get(image.path):
            files_by_key[posixpath.dirname(image.path), channel[0]][channel[1]] = image
    for by_index in files_by_key.values():
        files = [by_index[index] for index in sorted(by_index)]
        paths = [file.path for file in files]
        prefix = os.path.commonprefix(paths)  # noqa: RUF071
        suffix = os.path.commonprefix([path[len(prefix) :][::-1] for path in paths])[::-1]  # noqa: RUF071
        yield ChannelSet(re.sub(r"[ _.-](ch?|w)?0*$", "", prefix, flags=re.I) + suffix, files, True)


def _get_token_order(token: str) -> tuple[int, int, str]:
    number = re.search(r"\d+$", token)
    colour_index = _COLOURS.index(token) if token in _COLOURS else len(_COLOURS)
    return colour_index, int(number[0]) if number else 0, token


def _can_stack(files: Sequence[ImageFile]) -> bool:
    shapes = {tuple((frame.width, frame.height) for frame in file.frames) for file in files}
    sample_count = len(files) * files[0].frames[0].width * files[0].frames[0].height
    return (
        len(shapes) == 1 and 1 < len(files) <= MAX_CHANNELS and sample_count <= limits.MAX_SAMPLES
    )


def is_single_stain(image: Picture) -> bool:
    """Return whether ``image`` is grey, or a grey image that was exported in one hue."""
    if image.channel_count != 3:
        return image.channel_count == 1
    colours = image.reduced.pixels.reshape(-1, 3).astype(np.float64)
    energies = np.linalg.eigvalsh(colours.T @ colours)
    # A tinted photograph has one dominant hue too, but it is not saturated.
    means = colours.mean(axis=0)
    return bool(energies[-1] >= 0.98 * energies.sum() and means.min() <= 0.1 * means.max())


def _extract_plane(image: Picture) -> Array:
    return image.pixels if image.channel_count == 1 else image.pixels.max(axis=2)
