"""Uniform local binary patterns, as MATLAB's ``extractLBPFeatures`` computes them.

Ojala, Pietikainen and Maenpaa (2002), doi:10.1109/TPAMI.2002.1017623.
"""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.descriptors.lbp_votes import BINS, LANES, compute_weighted_histograms
from classifier_core.features.descriptors.tiling import validate_tiling
from classifier_core.jit import compile_kernel
from classifier_core.parallel import split_range

LBP_LENGTH = BINS
#: The weight of the two side pixels, relative to the corner, in an interpolated diagonal neighbour.
SIDE_WEIGHT = np.float32(np.sqrt(2) - 1)


def _build_bin_lookup() -> Array:
    bins = np.full(256, 58, np.uint8)
    bins[0], bins[255] = 0, 57
    for ones in range(1, 8):
        for start in range(8):
            run = ((1 << ones) - 1) << start
            bins[(run | run >> 8) & 255] = 1 + 8 * (ones - 1) + start
    return bins


BIN_LOOKUP = _build_bin_lookup()


def compute_lbp_codes(image: Image) -> Array:
    """Return the 8-neighbour, radius-1 code of each interior pixel.

    Parameters
    ----------
    image : ndarray of shape (rows, cols)

    Returns
    -------
    codes : uint8 ndarray of shape (rows - 2, cols - 2)
        Bit ``p`` is set if the neighbour at ``45 p`` degrees, counter-clockwise from east, is at
        least as bright as the pixel.
    """
    pixels, rows, cols = validate_tiling(image, None)
    codes = np.empty((rows - 2, cols - 2), np.uint8)
    _compute_codes(pixels, codes)
    return codes


def compute_lbp(image: Image, sides: Sequence[int | None] = (None,)) -> list[Array]:
    """Return the 59-bin uniform LBP histogram of each patch, for several patch sizes.

    A patch's border pixels are excluded, and the weights decrease from its centre outwards.

    Parameters
    ----------
    image : ndarray of shape (rows, cols)
    sides : sequence of int or None
        The sides of the square patches that tile the image. None stands for the whole image.

    Returns
    -------
    histograms : list of float32 ndarray of shape (n_patches, 59)
        One array for each side, with its patches row by row. Each histogram has unit length.
    """
    return [histograms[0] for histograms in compute_lbp_batch(image[None], sides)]


def compute_lbp_batch(images: Array, sides: Sequence[int | None]) -> list[Array]:
    """Apply ``compute_lbp`` to (n_images, rows, cols) at once, so threads seldom need the GIL."""
    patch_shapes = tuple(validate_tiling(images[0], side)[1:] for side in sides)
    codes = compute_lbp_codes(images.reshape(-1, images.shape[2]))
    return [
        histograms
        for lane_slice in split_range(len(patch_shapes), LANES)
        for histograms in compute_weighted_histograms(
            codes, BIN_LOOKUP, len(images), patch_shapes[lane_slice]
        )
    ]


@compile_kernel()
def _compute_codes(image: Array, codes: Array) -> None:
    for i in range(codes.shape[0]):
        for j in range(codes.shape[1]):
            # Working in differences from the centre makes ties exact.
            centre = image[i + 1, j + 1]
            east, west = image[i + 1, j + 2] - centre, image[i + 1, j] - centre
            north, south = image[i, j + 1] - centre, image[i + 2, j + 1] - centre
            codes[i, j] = (
                (east >= 0)
                | (SIDE_WEIGHT * (north + east) >= centre - image[i, j + 2]) << 1
                | (north >= 0) << 2
                | (SIDE_WEIGHT * (north + west) >= centre - image[i, j]) << 3
                | (west >= 0) << 4
                | (SIDE_WEIGHT * (south + west) >= centre - image[i + 2, j]) << 5
                | (south >= 0) << 6
                | (SIDE_WEIGHT * (south + east) >= centre - image[i + 2, j + 2]) << 7
            )
