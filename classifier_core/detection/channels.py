"""Compute the detector's input channels from a field.

Lengths in "working pixels" refer to the field after resizing by the detector's ``zoom``.
"""

from functools import partial

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.detection.network import STRIDE
from classifier_core.images.resize import resize_bilinear
from classifier_core.parallel import map_in_threads

#: A field is resized so that a typical object is this many pixels across.
OBJECT_SIDE = 16
#: Brightness, two colour differences, and the magnitude of detail above the working resolution.
N_CHANNELS = 4


def split_planes(image: Image) -> list[Array]:
    """Return the red, green and blue planes, or the one grey plane."""
    return [image] if image.ndim == 2 else list(np.moveaxis(image, 2, 0))


def compute_brightness(image: Image) -> Array:
    """Return the mean of the colour planes, as float32 of shape (rows, cols)."""
    planes = split_planes(image)
    total = planes[0].astype(np.float32)
    for plane in planes[1:]:
        total += plane
    total /= len(planes)
    return total


def compute_working_size(width: float, height: float, zoom: float) -> tuple[int, int]:
    """Return ``width`` and ``height`` times ``zoom``, rounded to multiples of ``STRIDE``."""
    cols, rows = (max(1, round(length * zoom / STRIDE)) for length in (width, height))
    return STRIDE * cols, STRIDE * rows


def compute_fine_planes(image: Image, zoom: float) -> Array:
    """Return planes of shape (n_colours, rows, cols), at twice the working size."""
    width, height = compute_working_size(image.shape[1], image.shape[0], zoom)
    resize_plane = partial(resize_bilinear, rows=2 * height, cols=2 * width)
    return np.stack(map_in_threads(resize_plane, split_planes(image)))


def compute_channels(fine: Array) -> Array:
    """Return (rows, cols, N_CHANNELS) channels, in grey levels, from ``compute_fine_planes``."""
    height, width = fine.shape[1] // 2, fine.shape[2] // 2
    colours = [resize_bilinear(plane, height, width) for plane in fine]
    red, green, blue = colours * (3 // len(colours))
    grey = (red + green + blue) / 3
    detail = np.abs(fine.mean(axis=0) - resize_bilinear(grey, 2 * height, 2 * width))
    return np.dstack([grey, red - green, blue - grey, resize_bilinear(detail, height, width)])


def estimate_background(channels: Array) -> Array:
    """Return the median of each channel."""
    return np.median(channels[::3, ::3], axis=(0, 1))


def estimate_contrast(fields: list[Array]) -> Array:
    """Return each channel's mean absolute deviation from the background, over ``fields``."""
    deviations = [
        np.abs(field[::3, ::3] - estimate_background(field)).mean(axis=(0, 1)) for field in fields
    ]
    contrast = np.mean(deviations, axis=0)
    # Low colour contrast is mostly noise, so limit its amplification relative to brightness.
    contrast[1:3] = np.maximum(contrast[1:3], contrast[0] / 2)
    return np.maximum(contrast, 0.01)


def normalise_channels(channels: Array, contrast: Array) -> Array:
    """Subtract the background, divide by ``contrast``, and compress the range with arcsinh."""
    return np.arcsinh((channels - estimate_background(channels)) / contrast).astype(np.float32)


def apply_symmetry(image: Array, symmetry: int) -> Array:
    """Apply ``symmetry``, 0..7, whose bits 1, 2 and 4 mirror x, mirror y and transpose."""
    image = image[:: -1 if symmetry & 2 else 1, :: -1 if symmetry & 1 else 1]
    return image.swapaxes(0, 1) if symmetry & 4 else image
