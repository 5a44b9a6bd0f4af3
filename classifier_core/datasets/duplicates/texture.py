"""Distinguishes noisy copies of one image from separate drawings of one plain shape.

Both have equal outlines and independent noise. Only copies also share texture between the edges.
SciPy is imported on first use, because most datasets have no pair that needs it.
"""

import numpy as np
from PIL import Image

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.spectra import Thumbnail

#: Comparing at this size averages out pixel noise.
_MAX_SIDE = 64
_WINDOW = 5
#: A window that spans more than this fraction of the image's range contains an edge.
_EDGE_CONTRAST = 0.25
#: In a small or detailed image nearly every window does, so at least this fraction is compared.
_MIN_INTERIOR_FRACTION = 0.15
#: Binarising keeps a correlation of 0.80 with normal values, and of 0.87 with uniform ones.
_TWO_LEVEL_CORRELATION = 0.89
#: Local means of white noise stay under this multiple of its standard deviation.
_MAX_LOCAL_MEAN = 2
#: A pixel that differs from its window's mean by this fraction of the value range is in a stroke.
_STROKE_CONTRAST = 0.04
#: High-pass filtered images that correlate this well have their strokes at the same pixels.
_MIN_OVERLAY_CORRELATION = 0.7
#: Between the strokes, copies reach one of these correlations, or differ by under one grey level
#: in a hundred.
_MIN_SHADING_CORRELATION, _MIN_DETAIL_CORRELATION, _MAX_SHADING_DIFFERENCE = 0.9, 0.5, 0.01


def compute_texture_correlation(first: Thumbnail, second: Thumbnail) -> float:
    """Return the correlation of the two aligned, high-pass filtered images, away from edges."""
    from scipy import ndimage

    height, width = np.minimum(first.grey.shape, second.grey.shape).clip(max=_MAX_SIDE).tolist()
    images = [
        np.asarray(Image.fromarray(each.grey).resize((width, height), Image.Resampling.BOX))
        for each in (first, second)
    ]
    residuals = [image - ndimage.uniform_filter(image, _WINDOW) for image in images]
    shift = _find_shift(*residuals)
    mean = (images[0] + np.roll(images[1], shift, (0, 1))) / 2
    contrast = ndimage.morphological_gradient(mean, _WINDOW + 2)
    is_interior = contrast <= _EDGE_CONTRAST * np.ptp(mean)
    if is_interior.mean() < _MIN_INTERIOR_FRACTION:
        if has_two_levels(first.grey):
            return 0.0
        is_interior = contrast <= np.quantile(contrast, _MIN_INTERIOR_FRACTION)
    return compute_cosine(
        residuals[0][is_interior], np.roll(residuals[1], shift, (0, 1))[is_interior]
    )


def differs_only_by_noise(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether the difference of two thumbnails of equal shape contains no object."""
    from scipy import ndimage

    difference = first.grey - second.grey
    local_means = ndimage.uniform_filter(difference, _WINDOW, mode="constant")
    return bool(np.abs(local_means).max() < _MAX_LOCAL_MEAN * difference.std())


def has_only_common_overlay(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether two images have the same strokes, such as text, over different content.

    On smooth content the strokes dominate the whitened spectrum, so phase correlation is high.
    """
    from scipy import ndimage

    if first.grey.shape != second.grey.shape:
        return False
    shading = np.array([ndimage.uniform_filter(each.grey, _WINDOW) for each in (first, second)])
    detail = np.array([first.grey, second.grey]) - shading
    if compute_cosine(*detail.reshape(2, -1)) < _MIN_OVERLAY_CORRELATION:
        return False
    is_stroke = np.abs(detail).max(axis=0) > _STROKE_CONTRAST
    is_interior = ~ndimage.maximum_filter(is_stroke, _WINDOW + 2)
    if not _MIN_INTERIOR_FRACTION <= is_interior.mean() < 1:
        return False
    shading = shading[:, is_interior]
    shading -= shading.mean(axis=1, keepdims=True)
    return bool(
        np.std(shading[0] - shading[1]) > _MAX_SHADING_DIFFERENCE
        and compute_cosine(*shading) < _MIN_SHADING_CORRELATION
        and compute_cosine(*detail[:, is_interior]) < _MIN_DETAIL_CORRELATION
    )


def has_two_levels(grey: Array) -> bool:
    centred = grey.ravel() - grey.mean()
    signs = np.sign(centred)
    return compute_cosine(centred, signs - signs.mean()) > _TWO_LEVEL_CORRELATION


def compute_cosine(first: Array, second: Array) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _find_shift(first: Array, second: Array) -> tuple[int, int]:
    """Return the circular shift of ``second`` that maximises its correlation with ``first``."""
    correlation = np.fft.irfft2(np.fft.rfft2(first) * np.fft.rfft2(second).conj(), first.shape)
    return divmod(int(correlation.argmax()), first.shape[1])
