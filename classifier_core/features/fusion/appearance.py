"""Colour, exposure and size features, which standardised grey views discard."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.fusion.jet_statistics import QUANTILES, concatenate_features
from classifier_core.features.fusion.regions import average_rings
from classifier_core.images.channels import to_composite
from classifier_core.images.reduction import get_original_shape
from classifier_core.images.resize import resize_bicubic
from classifier_core.simd.quantiles import select_quantiles

SIDE = 16


def compute_opponent_planes(images: Sequence[Image]) -> Array:
    """Return (n_images, 3, SIDE * SIDE): brightness, red minus green, and blue minus green."""
    planes = np.empty((3, len(images), SIDE * SIDE), np.float32)
    for index, image in enumerate(images):
        resized = resize_bicubic(image, SIDE, SIDE).reshape(-1, 1, SIDE * SIDE)
        planes[:, index] = to_composite(resized.T)[:, 0].T
    red, green, blue = planes
    return np.stack([(red + green + blue) / 3, red - green, blue - green], axis=1)


def describe_colour(images: Sequence[Image]) -> Array:
    """Return quantiles, radial profiles and standard deviations of the opponent planes."""
    planes = compute_opponent_planes(images)
    return concatenate_features(
        [
            select_quantiles(planes, QUANTILES),
            average_rings(planes, 4, 1.1),
            np.log1p(planes.std(axis=-1)),
        ]
    )


def describe_size(images: Sequence[Image]) -> Array:
    """Return the logarithms of each original's shorter and longer side, of shape (n_images, 2)."""
    return np.log([sorted(get_original_shape(image)) for image in images], dtype=np.float32)
