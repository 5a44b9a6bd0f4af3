"""Distinguish a whole field from an image of one object, for any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.datasets.dataset import Item, WholeField
from classifier_core.detection.channels import compute_brightness
from classifier_core.images.reduction import get_original_shape
from classifier_core.images.resize import average_row_bands, resize_bilinear
from classifier_core.parallel import map_in_threads
from classifier_core.serialization import storable

MAX_SAMPLES = 300
#: Images that vary in size, with a median side below this, are taken to be crops that were never
#: resized, so their size in pixels is that of their objects.
MAX_CROP_SIDE = 160
THUMBNAIL_SIDE = 96
#: The margin by which a field's fineness must exceed the training images' 98th percentile.
FINENESS_MARGIN = 0.15


@storable("field-framing")
@dataclass(frozen=True)
class Framing:
    """Size and fineness thresholds that separate whole fields from single objects.

    Size alone cannot distinguish a field from a high-resolution export of a single object. After
    downscaling, the export is as coarse as the training images, while a field has fine structure or
    is mostly background.
    """

    #: The typical side of an object in pixels, if the training images show it.
    object_side: float | None
    #: An image up to ``max_object_side`` is one object, and one from ``min_field_side`` is a field.
    max_object_side: float
    min_field_side: float
    #: Between those sides, an image is a field if ``measure_fineness`` exceeds this.
    fineness_limit: float
    thumbnail_side: int

    def is_field(self, image: Image) -> bool:
        side = np.sqrt(np.prod(get_original_shape(image)))
        if side >= self.min_field_side:
            return True
        return bool(
            side > self.max_object_side
            and measure_fineness(image, self.thumbnail_side) > self.fineness_limit
        )

    def may_be_field(self, image: Image) -> bool:
        """Return whether ``image`` is far larger than training images that may be resized crops."""
        side = np.sqrt(np.prod(get_original_shape(image)))
        return bool(self.max_object_side < 2 * MAX_CROP_SIDE and side >= 3 * self.max_object_side)


def fit_framing(
    items: Sequence[Item], fields: Sequence[WholeField], load_image: Callable[[str], Image]
) -> Framing:
    """Fit the thresholds to the training images.

    Parameters
    ----------
    items
        The training images.
    fields
        The fields that they were cut from, if any.
    load_image
        Returns the preprocessed image for a digest.
    """
    sides = np.sqrt([item.width * item.height for item in items])
    typical, largest = np.quantile(sides, [0.5, 0.998])
    # Resizing leaves the longer or the shorter side constant, so less variation suffices in both.
    dimensions = np.sort([(item.width, item.height) for item in items], axis=1)
    sizes_vary = _has_spread(sides, 1.25) or _has_spread(dimensions, 1.1)
    are_crops = bool(fields) or (typical < MAX_CROP_SIDE and sizes_vary)
    # The largest training images are objects too, unless they are outliers such as a whole field.
    max_object_side = max(1.8 * typical, min(sides.max(), 2 * largest))
    min_field_side = max(2 * largest, 6 * typical) if are_crops else np.inf
    if fields:
        median_field_side = np.median([np.sqrt(field.width * field.height) for field in fields])
        min_field_side = min(
            min_field_side, np.sqrt(largest * median_field_side), 0.8 * median_field_side
        )
    # An export may contain detail that the training images lost when they were downscaled.
    thumbnail_side = THUMBNAIL_SIDE if are_crops else int(np.clip(typical, 12, THUMBNAIL_SIDE))
    sample = items[:: -(-len(items) // MAX_SAMPLES)]
    training_fineness = np.quantile(
        map_in_threads(
            lambda item: measure_fineness(load_image(item.digest), thumbnail_side), sample
        ),
        0.98,
    )
    return Framing(
        object_side=float(typical) if are_crops else None,
        max_object_side=float(max_object_side),
        min_field_side=float(min_field_side),
        fineness_limit=float(training_fineness + FINENESS_MARGIN),
        thumbnail_side=thumbnail_side,
    )


def _has_spread(values: Array, ratio: float) -> bool:
    """Return whether each column's 90th percentile exceeds ``ratio`` times its 10th."""
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    return bool(np.all(high > ratio * low))


def measure_fineness(image: Image, thumbnail_side: int) -> float:
    """Return the log ratio of fine to coarse contrast, at scales relative to the image size."""
    grey = compute_brightness(average_row_bands(image, thumbnail_side)[0])
    fine, coarse = (
        _compute_laplacian(grey, side) for side in (thumbnail_side, max(6, thumbnail_side // 8))
    )
    return float(np.log((fine.std() + 0.1) / (coarse.std() + 0.1)))


def _compute_laplacian(grey: Array, side: int) -> Array:
    """Return the Laplacian of a ``side`` x ``side`` thumbnail. It ignores uneven illumination."""
    thumbnail = resize_bilinear(grey, side, side)
    neighbour_sum = (
        thumbnail[:-2, 1:-1] + thumbnail[2:, 1:-1] + thumbnail[1:-1, :-2] + thumbnail[1:-1, 2:]
    )
    return thumbnail[1:-1, 1:-1] - neighbour_sum / 4
