"""Histograms of oriented gradients, as MATLAB's ``extractHOGFeatures`` computes one block.

Dalal and Triggs (2005), doi:10.1109/CVPR.2005.177.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.descriptors.tiling import validate_tiling
from classifier_core.jit import compile_kernel

BINS = 9
HOG_LENGTH = 4 * BINS
#: The side of MATLAB's default block.
HOG_BLOCK = 16
CLIP_LIMIT = 0.2

ZERO, ONE, TINY = np.float32(0), np.float32(1), np.float32(1e-30)
QUARTER_TURN, HALF_TURN = np.float32(BINS / 2), np.float32(BINS)
#: ``atan(t) / t`` on 0..1, in bins, as a polynomial in ``t^2``; good to float32 rounding. Unlike
#: the library's arctangent it vectorises. Abramowitz and Stegun, formula 4.4.49.
ARCTAN = tuple(
    np.float32(term * BINS / np.pi)
    for term in (
        *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
        *(-0.1420889944, 0.1999355085, -0.3333314528, 1.0),
    )
)


def compute_hog(image: Image, sides: Sequence[int | None] = (None,)) -> list[Array]:
    """Return the 36 HOG values of each patch, for several patch sizes.

    A patch is one block of 2 x 2 cells, with nine unsigned orientations. Its gradients do not
    look beyond its own edge.

    Parameters
    ----------
    image : ndarray of shape (rows, cols)
    sides : sequence of int or None
        The sides of the square patches that tile the image. None stands for the whole image.

    Returns
    -------
    blocks : list of float32 ndarray of shape (n_patches, 36)
        One array for each side, with its patches row by row. A value's index is
        ``orientation + 9 * cell_row + 18 * cell_col``. Blocks are L2-Hys normalised.
    """
    grids = []
    for side in sides:
        pixels, rows, cols = validate_tiling(image, side)
        blocks = np.empty((pixels.size // (rows * cols), HOG_LENGTH), np.float32)
        _compute_blocks(pixels, _build_cell_weights(rows), _build_cell_weights(cols), blocks)
        grids.append(blocks)
    return grids


@cache
def _build_cell_weights(length: int) -> Array:
    """Return each cell's interpolation weight times the block's Gaussian, of shape (2, length)."""
    position = (np.arange(length) + 0.5) / (length / 2)
    gaussian = np.exp(-0.5 * (position - 1) ** 2)
    weights = np.maximum(0, 1 - np.abs(position - [[0.5], [1.5]]))
    return (weights * gaussian / gaussian.sum()).astype(np.float32)


@compile_kernel(error_model="numpy", fastmath={"contract"})
def _compute_row_gradients(
    image: Array, i: int, rows: int, cols: int, magnitude: Array, angle: Array
) -> None:
    """Write the gradient's ``magnitude``, and its ``angle`` in bins, for image row ``i``."""
    line = image[i]
    above = image[i if i % rows == 0 else i - 1]
    below = image[i if i % rows == rows - 1 else i + 1]
    for j in range(len(line) - 2):
        magnitude[j + 1] = line[j + 2] - line[j]
    for left in range(0, len(line), cols):
        magnitude[left] = line[left + 1] - line[left]
        magnitude[left + cols - 1] = line[left + cols - 1] - line[left + cols - 2]
    for j in range(len(line)):
        x, y = magnitude[j], above[j] - below[j]
        ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), TINY)
        series = ZERO
        for power in range(len(ARCTAN)):
            series = series * (ratio * ratio) + ARCTAN[power]
        acute = QUARTER_TURN - series * ratio if abs(y) > abs(x) else series * ratio
        angle[j] = HALF_TURN - acute if x * y < ZERO else acute
        magnitude[j] = np.sqrt(x * x + y * y)


@compile_kernel(error_model="numpy", fastmath={"contract"})
def _compute_blocks(image: Array, row_weights: Array, col_weights: Array, blocks: Array) -> None:
    rows, cols, width = row_weights.shape[1], col_weights.shape[1], image.shape[1]
    magnitude, angle = np.empty(width, np.float32), np.empty(width, np.float32)
    by_column = np.zeros((2 * BINS, width), np.float32)
    for i in range(len(image)):
        _compute_row_gradients(image, i, rows, cols, magnitude, angle)
        upper, lower = row_weights[0, i % rows], row_weights[1, i % rows]
        for b in range(BINS):
            centre = np.float32(b + 0.5)
            for j in range(width):
                distance = abs(angle[j] - centre)
                vote = magnitude[j] * max(ZERO, ONE - min(distance, HALF_TURN - distance))
                by_column[b, j] += upper * vote
                by_column[BINS + b, j] += lower * vote
        if i % rows == rows - 1:
            _finalize_patch_row(by_column, col_weights, blocks[i // rows * (width // cols) :])


@compile_kernel(error_model="numpy", fastmath={"contract"})
def _finalize_patch_row(by_column: Array, col_weights: Array, blocks: Array) -> None:
    """Sum the votes of one row of patches into normalised blocks, and reset the votes."""
    cols = col_weights.shape[1]
    for patch in range(by_column.shape[1] // cols):
        block = blocks[patch]
        for b in range(2 * BINS):
            votes = by_column[b, patch * cols :]
            left = right = ZERO
            for j in range(cols):
                left += col_weights[0, j] * votes[j]
                right += col_weights[1, j] * votes[j]
                votes[j] = ZERO
            block[b], block[2 * BINS + b] = left, right
        for cap in (CLIP_LIMIT, 1.0):
            squares = 0.0
            for b in range(HOG_LENGTH):
                squares += block[b] * block[b]
            scale = 1 / (np.sqrt(squares) + 2.0**-23)
            for b in range(HOG_LENGTH):
                block[b] = min(block[b] * scale, cap)
