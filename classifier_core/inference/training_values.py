"""Summarise the channels and value ranges of training images, to fit a ``Preprocessor``."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from classifier_core.arrays import Array
from classifier_core.errors import UntrainableError
from classifier_core.images.channels import RGB_CHANNELS, parse_channel_count
from classifier_core.images.value_scale import (
    MAX_UNIT_VALUE,
    MIN_WINDOW_SPAN,
    RANGE_PERCENTILES,
    ValueBounds,
    ValueSummary,
)
from classifier_core.parallel import map_in_threads
from classifier_core.text import format_count

if TYPE_CHECKING:
    from classifier_core.datasets.dataset import Dataset, Item

_MAX_LISTED_FILES = 3
_NON_DICOM_NAME = re.compile(
    r"\.(png|jpe?g|tiff?|bmp|gif|webp|hei[cf]|avif|jp2|j2k|p[gpn]m)$", re.I
)


@dataclass(frozen=True)
class ItemValues:
    file: str
    depth: str
    parent_summary: ValueSummary | None
    own_summary: ValueSummary

    @property
    def summary(self) -> ValueSummary:
        return self.parent_summary or self.own_summary


def find_channel_count(items: Sequence[Item]) -> int:
    """Return the number of channels that all ``items`` have, counting grey as RGB."""
    files = {parse_channel_count(item.depth): item.file for item in items}
    if len(files) > 1:
        examples = (f"“{file}” is {describe_channels(count)}" for count, file in files.items())
        raise UntrainableError(
            f"The images differ in their channels: {', '.join(examples)}. Export all images with "
            "the same channels, or leave out the others."
        )
    return next(iter(files), RGB_CHANNELS)


def has_separate_channel_files(dataset: Dataset) -> bool:
    """Return whether ``dataset`` has, as separate images, files that prediction would merge."""
    from classifier_core.datasets.scanning.channel_files import iterate_channel_paths

    paths = sorted({item.source for item in dataset.items})
    return any(is_certain for _, is_certain in iterate_channel_paths(paths))


def describe_channels(channel_count: int | None) -> str:
    return "grey or RGB" if channel_count == RGB_CHANNELS else f"made of {channel_count} channels"


def find_windowed_depth(dataset: Dataset, items: Sequence[Item]) -> str | None:
    """Return the commonest depth among the ``items`` that format 1 may have windowed."""
    candidates = [
        item for item in items if item.depth != "float" and not _NON_DICOM_NAME.search(item.source)
    ]
    is_format_1 = map_in_threads(
        lambda item: dataset.store.load_reduced(item.digest).is_format_1, candidates
    )
    depths = Counter(item.depth for item in compress(candidates, is_format_1))
    return max(sorted(depths), key=depths.__getitem__, default=None)


def group_by_storage(images: list[ItemValues]) -> list[list[ItemValues]]:
    """Group images that are stored alike. Within a group, a dim image is taken to be dim."""
    groups = defaultdict(list)
    for values in images:
        summary = values.summary
        is_unit = (
            values.depth.startswith("float") and max(-summary.low, summary.high) <= MAX_UNIT_VALUE
        )
        groups[values.depth, is_unit, summary.export_factor not in (None, 1)].append(values)
    return [groups[key] for key in sorted(groups)]


def fit_bounds(images: list[ItemValues], scale: ValueBounds | None = None) -> ValueBounds:
    """Fit bounds to ``images``, put on ``scale``. A crop counts alone and as its whole image."""
    summaries = []
    for values in images:
        divisor = (scale.find_divisor(values.summary) if scale else None) or 1
        summaries += [
            values.summary.divide_range(divisor),
            values.own_summary.divide_range(divisor),
        ]
    return ValueBounds.fit(summaries)


def describe_images(images: list[ItemValues]) -> str:
    low = min(values.summary.low for values in images)
    high = max(values.summary.high for values in images)
    names = ", ".join(f"“{values.file}”" for values in images[:_MAX_LISTED_FILES])
    return f"{low:g} to {high:g} in {format_count(len(images), 'image')} (such as {names})"


def fit_window(values: Array) -> tuple[float, float]:
    low, high = map(float, np.percentile(values, RANGE_PERCENTILES))
    return low, high if high - low > MIN_WINDOW_SPAN else low + max(1, abs(low))
