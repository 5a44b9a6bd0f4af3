"""Decode and predict image files in small batches, each on one thread from start to end."""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from classifier_core.errors import UnreadableImageError
from classifier_core.images.channels import RGB_CHANNELS
from classifier_core.images.picture import DecodedFile
from classifier_core.inference.prediction import Prediction
from classifier_core.parallel import batch_by_size, iterate_in_threads
from classifier_core.text import quote_names

T = TypeVar("T")
R = TypeVar("R")

#: File size estimates the cost before decoding: a batch is 32 crops, or one photograph.
MAX_BATCH_FILES, MAX_BATCH_BYTES = 32, 150_000
#: Files that compress very well exceed the estimate, so decoded images are batched again.
MAX_BATCH_PIXELS = 4_000_000
#: Bounds the memory, since each thread may hold a large image.
MAX_THREADS = 8


def batch_files(
    files: Iterable[T], count_bytes: Callable[[T], int], scale: int
) -> Iterator[list[T]]:
    """Split ``files`` into the batches of ``map_file_batches``, for a model's ``batch_scale``."""
    return batch_by_size(files, count_bytes, scale * MAX_BATCH_FILES, scale * MAX_BATCH_BYTES)


def map_file_batches(function: Callable[[T], R], batches: Iterable[T]) -> Generator[R, None, None]:
    return iterate_in_threads(function, batches, MAX_THREADS)


def batch_decoded_files(files: Iterable[T], count_pixels: Callable[[T], int]) -> Iterator[list[T]]:
    """Split a batch of lazily decoded ``files`` into the arguments of a model's calls."""
    return batch_by_size(files, count_pixels, sys.maxsize, MAX_BATCH_PIXELS)


def map_decoded_files(
    function: Callable[[list[DecodedFile | Prediction]], list[R]],
    paths: Sequence[Path | str],
    channel_count: int | None = None,
    batch_scale: int = 1,
) -> Generator[list[R], None, None]:
    """Yield ``function`` of consecutive batches of decoded files, computed on all cores.

    A file that cannot be decoded is passed as an "unreadable" prediction. Given the model's
    ``channel_count``, each file that is one channel of an image is passed as the whole image.
    """
    channel_sets = _map_channel_sets(paths, channel_count)

    def decode_path(path: Path | str) -> DecodedFile | Prediction:
        members = channel_sets and channel_sets.get(Path(path).as_posix())
        return (members and _decode_channels(members)) or _decode_file(path)

    def process_paths(batch: list[Path | str]) -> list[R]:
        decoded_batches = batch_decoded_files(map(decode_path, batch), _count_pixels)
        return [result for entries in decoded_batches for result in function(entries)]

    return map_file_batches(process_paths, batch_files(paths, _count_bytes, batch_scale))


def _count_bytes(path: Path | str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116
    except OSError:
        return 0


def _count_pixels(entry: DecodedFile | Prediction) -> int:
    return entry.frames[0].width * entry.frames[0].height if isinstance(entry, DecodedFile) else 0


def _map_channel_sets(
    paths: Sequence[Path | str], channel_count: int | None
) -> dict[str, list[str]]:
    """Map each path to those of its image's channels, as an import would find and order them."""
    if channel_count is None or len(paths) < 2:
        return {}
    from classifier_core.datasets.scanning.channel_files import iterate_channel_paths

    sets: dict[str, list[str]] = {}
    for members, is_certain in iterate_channel_paths([Path(path).as_posix() for path in paths]):
        # A doubtful name, such as "c1", is a channel only if the model cannot use a single file.
        is_merged = is_certain or channel_count > RGB_CHANNELS
        if is_merged and max(len(members), RGB_CHANNELS) == channel_count:
            sets.update({path: members for path in members if path not in sets})
    return sets


def _decode_channels(paths: list[str]) -> DecodedFile | None:
    """Return the files as one image, or None unless they are single stains of one size."""
    from classifier_core.datasets.scanning.channel_files import is_single_stain, stack_channels

    entries = map(_decode_file, paths)
    files = [entry for entry in entries if isinstance(entry, DecodedFile)]
    images = [file.frames[0] for file in files if is_single_stain(file.frames[0])]
    if len(images) < len(paths) or len({(image.width, image.height) for image in images}) > 1:
        return None
    names = quote_names((Path(path).name for path in paths), len(paths))
    note = f"The files {names} were read as the channels of one image."
    return replace(files[0], frames=[stack_channels(images)], notes=[note])


def _decode_file(path: Path | str) -> DecodedFile | Prediction:
    from classifier_core.images.decoding import decode_image

    try:
        return decode_image(Path(path).read_bytes(), max_frames=1)
    except UnreadableImageError as error:
        return Prediction.from_read_error(str(error))
    except OSError as error:
        return Prediction.from_read_error(f"{error.strerror}.")
