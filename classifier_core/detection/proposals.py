"""Propose boxes by thresholding and watershed, for models without a detector."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from classifier_core.annotations.geometry import (
    compute_side_lengths,
    compute_sizes,
    round_to_pixels,
    to_box_array,
)
from classifier_core.arrays import Array, Image
from classifier_core.detection.channels import compute_brightness
from classifier_core.images.picture import Box
from classifier_core.images.resize import resize_bilinear

#: Fields are downscaled until a typical object is this many pixels across.
WORKING_OBJECT_SIDE = 32
#: A large field is downscaled further, towards ``MAX_PIXELS``, while objects keep the minimum side.
MAX_PIXELS, MIN_OBJECT_SIDE = 1_000_000, 12
#: If the object size is unknown, a first pass assumes that this many objects span the field.
OBJECTS_ACROSS = 20
#: The padding on each side of a box, as a fraction of its size, to match drawn boxes.
MARGIN = 0.1


def propose_boxes(image: Image, object_side: float | None = None) -> list[Box]:
    """Propose a box around each object that stands out from the background.

    Parameters
    ----------
    image : ndarray of shape (rows, cols) or (rows, cols, 3)
        Bright objects on a dark background, or the reverse.
    object_side
        The typical side of a box in pixels. It is estimated from the image if None.

    Returns
    -------
    list of Box
        From top to bottom. They are suggestions, for a person to confirm.
    """
    grey = compute_brightness(image)
    if object_side is None:
        object_side = np.sqrt(grey.size) / OBJECTS_ACROSS
        if len(guesses := compute_side_lengths(_segment_objects(grey, object_side))):
            object_side = np.quantile(guesses, 0.5, weights=guesses, method="inverted_cdf")
    return round_to_pixels(_segment_objects(grey, float(object_side)), grey.shape[1], grey.shape[0])


def _segment_objects(grey: Array, object_side: float) -> Array:
    max_zoom = max(np.sqrt(MAX_PIXELS / grey.size), MIN_OBJECT_SIDE / object_side)
    zoom = min(WORKING_OBJECT_SIDE / object_side, max_zoom, 1)
    width, height = (max(1, round(length * zoom)) for length in grey.shape[::-1])
    side = object_side * zoom
    mask = _compute_foreground_mask(resize_bilinear(grey, height, width), side)
    distance = ndimage.gaussian_filter(ndimage.distance_transform_edt(np.pad(mask, 1)), side / 20)
    distance = distance[1:-1, 1:-1]
    peaks = (distance == ndimage.maximum_filter(distance, int(0.7 * side) | 1)) & (
        distance > side / 7
    )
    markers = ndimage.label(ndimage.maximum_filter(peaks, 3))[0]
    regions = ndimage.find_objects(watershed(-distance, markers, mask=mask))
    boxes = to_box_array([(x.start, y.start, x.stop, y.stop) for y, x in filter(None, regions)])
    boxes += MARGIN * np.hstack([-compute_sizes(boxes), compute_sizes(boxes)])
    return boxes * np.tile([grey.shape[1] / width, grey.shape[0] / height], 2)


def _compute_foreground_mask(grey: Array, side: float) -> Array:
    """Return a mask of the pixels that differ from the background, with holes filled."""
    smooth = ndimage.gaussian_filter(grey, side / 40)
    deviation = np.abs(smooth - _fit_background(smooth, side))
    deviation = ndimage.gaussian_filter(deviation, side / 20)
    # The square root stops a few high-contrast objects from dominating Otsu's threshold. The floor
    # stops it from splitting the noise of an empty field.
    threshold = threshold_otsu(np.sqrt(deviation)) ** 2
    floor = max(4 * np.quantile(deviation, 0.2), 1)
    return ndimage.binary_fill_holes(deviation > max(threshold, floor))


def _fit_background(grey: Array, side: float) -> Array:
    """Fit a robust quadratic surface to the flattest quarter of the field."""
    size = max(3, int(side / 2))
    roughness = ndimage.maximum_filter(grey, size) - ndimage.minimum_filter(grey, size)
    step = max(1, int(np.sqrt(grey.size) / 100))
    y, x = np.ogrid[-1 : 1 : grey.shape[0] * 1j, -1 : 1 : grey.shape[1] * 1j]
    powers = [(i, j) for i in range(3) for j in range(3 - i)]
    design = np.column_stack([(y[::step] ** i * x[:, ::step] ** j).ravel() for i, j in powers])
    values, roughness = grey[::step, ::step].ravel(), roughness[::step, ::step].ravel()
    flat = roughness <= np.quantile(roughness, 0.25)
    residual = np.abs(values - np.median(values[flat]))
    for _ in range(4):
        inliers = flat & (residual <= 2.5 * np.median(residual[flat]))
        weights = np.linalg.lstsq(design[inliers], values[inliers])[0]
        residual = np.abs(values - design @ weights)
    y_powers, x_powers = np.array(powers).T
    return (y**y_powers * weights) @ (x.T**x_powers).T
