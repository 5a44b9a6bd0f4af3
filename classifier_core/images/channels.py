"""Images with more than three channels, and their three-channel composite."""

import numpy as np

from classifier_core.arrays import Array

RGB_CHANNELS = 3


def count_channels(pixels: Array) -> int:
    return 1 if pixels.ndim == 2 else int(pixels.shape[2])


def format_depth(value_depth: str, channel_count: int) -> str:
    """Return a ``Picture.depth``, which names the channels only if there are more than three."""
    has_extra_channels = channel_count > RGB_CHANNELS
    return f"{value_depth}, {channel_count} channels" if has_extra_channels else value_depth


def parse_channel_count(depth: str) -> int:
    """Return the number of channels in a result of ``format_depth``, counting grey as RGB."""
    return int(depth.partition(", ")[2].removesuffix(" channels") or RGB_CHANNELS)


def to_composite(pixels: Array) -> Array:
    """Average more than three channels in three bands. Grey and RGB are returned unchanged."""
    if count_channels(pixels) <= RGB_CHANNELS:
        return pixels
    bands = np.array_split(pixels, RGB_CHANNELS, axis=2)
    means = np.dstack([band.mean(axis=2, dtype=np.float32) for band in bands])
    return means if pixels.dtype.kind == "f" else np.rint(means).astype(pixels.dtype)
