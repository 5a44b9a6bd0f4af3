"""MSCS's preprocessing and its 24 features (Shivanna et al. 2022, doi:10.3390/su142113891)."""

from collections.abc import Mapping

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.descriptors.lbp import compute_lbp_codes
from classifier_core.features.extractor import Extractor
from classifier_core.features.mscs.measures import (
    compute_cooccurrence,
    compute_haar_powers,
    compute_texture_properties,
    compute_top_eigenvalues,
    measure_intensity,
)
from classifier_core.images.grey import to_grey, to_kernel_input
from classifier_core.images.resize import resize_matlab
from classifier_core.jit import compile_kernel

SIDE = 64
MEAN, PLAIN, STRETCHED = "mscs_mean", "mscs_plain", "mscs_stretched"
FEATURE_NAMES = (
    *("deviation", "area", "deviation_per_area", "objects"),
    *("contrast", "correlation", "energy", "homogeneity"),
    *(f"lbp_spectrum_eigenvalue_{n}" for n in range(1, 7)),
    *(f"wavelet_power_{band}" for band in ("ll", "lh", "hl", "hh")),
    *(f"image_eigenvalue_{n}" for n in range(1, 7)),
)

#: A disk of radius 32, decomposed as scikit-image does into a sequence of small footprints: four
#: Ts, a diamond and a square. Each is five (row, column) offsets from the pixel.
_T = np.array([(0, 0), (1, 0), (-1, -1), (-1, 0), (-1, 1)])
_DIAMOND = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_COLUMN, _ROW = _DIAMOND * (1, 0), _DIAMOND * (0, 1)
_DISK = np.repeat(
    [_T, _T[:, ::-1], -_T, -_T[:, ::-1], _DIAMOND, _COLUMN, _ROW], [5, 5, 5, 5, 9, 3, 3], axis=0
)


class MscsExtractor(Extractor):
    """Extracts an image's mean, and its features with and without the contrast stretch.

    A threshold on the mean, which is fitted later, selects one of the two.
    """

    name = "mscs"
    version = 1
    key = "mscs"
    block_names = (MEAN, PLAIN, STRETCHED)

    def extract_features(self, image: Image) -> Mapping[str, Array]:
        grey = to_grey(image)
        plain = compute_mscs_features(grey)
        stretched = stretch_contrast(grey)
        return {
            MEAN: np.array([grey.mean(dtype=np.float64)], np.float32),
            PLAIN: plain,
            STRETCHED: plain if stretched is grey else compute_mscs_features(stretched),
        }


def stretch_contrast(grey: Image) -> Image:
    """Map the maximum to 255 and keep the minimum. Return ``grey`` itself if nothing changes."""
    low, high = float(grey.min()), float(grey.max())
    if high in (low, 255):
        return grey
    gain = (255 - low) / (high - low)
    if grey.dtype != np.uint8:
        return low + (grey - low) * gain
    levels = np.clip(low + (np.arange(256) - low) * gain + 0.5, 0, 255)
    return levels.astype(np.uint8).take(grey)


def remove_background(grey: Image) -> Array:
    """Return the white top-hat with a disk of radius 32, in the dtype of ``grey``."""
    return _apply_top_hat(to_kernel_input(grey), _DISK)


def compute_mscs_features(grey: Image) -> Array:
    """Return the 24 MSCS features of one cell.

    Parameters
    ----------
    grey : ndarray of shape (rows, cols)
        On a scale of 0..255, and already stretched if it is dim.

    Returns
    -------
    features : float32 ndarray of shape (24,)
        In the order of ``FEATURE_NAMES``.
    """
    cell = remove_background(resize_matlab(grey, SIDE, SIDE))
    codes = compute_lbp_codes(cell)
    spectrum = np.abs(np.fft.fft(np.bincount(codes.ravel(), minlength=256) / codes.size))
    return _measure_cell(cell.astype(np.float64), spectrum.reshape(16, 16))


@compile_kernel()
def _measure_cell(cell: Array, spectrum: Array) -> Array:
    """Compute all features in one kernel, so that threads seldom wait for the GIL."""
    unit, levels = np.empty(cell.shape), np.empty(cell.shape, np.uint8)
    for (i, j), value in np.ndenumerate(cell):
        unit[i, j], levels[i, j] = value / 255, min(value + 0.5, 255)
    out = np.empty(24, np.float32)
    out[0], out[1], out[2], out[3] = measure_intensity(unit, levels)
    out[4], out[5], out[6], out[7] = compute_texture_properties(compute_cooccurrence(levels))
    out[14], out[15], out[16], out[17] = compute_haar_powers(unit)
    spectrum_variances, image_variances = (
        compute_top_eigenvalues(spectrum, 6),
        compute_top_eigenvalues(unit, 6),
    )
    for k in range(6):
        out[8 + k], out[18 + k] = spectrum_variances[k], image_variances[k]
    return out


@compile_kernel()
def _apply_top_hat(image: Array, footprints: Array) -> Array:
    result = _apply_morphology(
        _apply_morphology(image, footprints, np.int64(1)), footprints, np.int64(-1)
    )
    for (i, j), pixel in np.ndenumerate(image):
        # Repeating the edge at each step can lift the background above a pixel near the border.
        result[i, j] = pixel - min(result[i, j], pixel)
    return result


@compile_kernel(fastmath=True)
def _apply_morphology(image: Array, footprints: Array, sign: np.int64) -> Array:
    """Erode (``sign`` 1) or dilate (-1) by each footprint in order, with edge padding."""
    rows, cols = image.shape
    width = cols + 2
    # Flattened, with one pixel of padding, so that a pass is one long loop.
    source = np.zeros((rows + 2) * width, image.dtype)
    target = np.zeros((rows + 2) * width, image.dtype)
    for i in range(rows):
        for j in range(cols):
            source[(i + 1) * width + j + 1] = image[i, j]
    first = width + 1
    for footprint in footprints:
        for i in range(1, rows + 1):
            source[i * width] = source[i * width + 1]
            source[i * width + cols + 1] = source[i * width + cols]
        for j in range(width):
            source[j] = source[width + j]
            source[(rows + 1) * width + j] = source[rows * width + j]
        a = source[first + sign * (footprint[0, 0] * width + footprint[0, 1]) :]
        b = source[first + sign * (footprint[1, 0] * width + footprint[1, 1]) :]
        c = source[first + sign * (footprint[2, 0] * width + footprint[2, 1]) :]
        d = source[first + sign * (footprint[3, 0] * width + footprint[3, 1]) :]
        e = source[first + sign * (footprint[4, 0] * width + footprint[4, 1]) :]
        out = target[first:]
        if sign > 0:
            for p in range(rows * width - 2):
                out[p] = min(a[p], b[p], c[p], d[p], e[p])
        else:
            for p in range(rows * width - 2):
                out[p] = max(a[p], b[p], c[p], d[p], e[p])
        source, target = target, source
    return source.reshape(rows + 2, width)[1:-1, 1:-1].copy()
