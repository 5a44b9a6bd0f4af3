"""Local phase quantisation with a 3 x 3 window and decorrelation, as in the authors' ``lpq.m``.

Ojansivu and Heikkila (2008), doi:10.1007/978-3-540-69905-7_27.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.descriptors.tiling import validate_tiling
from classifier_core.jit import compile_kernel

LPQ_LENGTH = 256
#: The assumed correlation between adjacent pixels.
CORRELATION = 0.9
#: A response that is zero in theory is rounding noise in practice, and must not set its bit.
ZERO_TOLERANCE = 1e-9


def compute_lpq_codes(image: Image) -> Array:
    """Return the signs of the eight decorrelated Fourier responses at each interior pixel.

    Parameters
    ----------
    image : ndarray of shape (rows, cols)
        On a scale of 0..255.

    Returns
    -------
    codes : uint8 ndarray of shape (rows - 2, cols - 2)
    """
    pixels, rows, cols = validate_tiling(image, None)
    codes = np.empty((rows - 2, cols - 2), np.uint8)
    _compute_codes(pixels, build_lpq_filters(), codes)
    return codes


def compute_lpq(image: Image, sides: Sequence[int | None] = (None,)) -> list[Array]:
    """Return the counts of the 256 LPQ codes in each patch, for several patch sizes.

    Parameters
    ----------
    image : ndarray of shape (rows, cols)
    sides : sequence of int or None
        The sides of the square patches that tile the image. None stands for the whole image.

    Returns
    -------
    counts : list of ndarray of shape (n_patches, 256)
        One array for each side, with its patches row by row, in the smallest unsigned type that
        holds it. Divide by a row's sum, the patch's interior pixels, for the usual histogram.
    """
    pixels, _, _ = validate_tiling(image, None)
    codes = compute_lpq_codes(pixels)
    grids = []
    for side in sides:
        _, rows, cols = validate_tiling(pixels, side)
        counts = np.zeros((pixels.size // (rows * cols), LPQ_LENGTH), np.uint32)
        _count_codes(codes, rows, cols, counts)
        grids.append(counts.astype(np.min_scalar_type((rows - 2) * (cols - 2))))
    return grids


@cache
def build_lpq_filters() -> Array:
    """Return the (8, 9) weights that map a row-major 3 x 3 window to decorrelated responses."""
    flat, wave = np.ones(3), np.exp(-2j * np.pi * np.arange(-1, 2) / 3)
    factors = [(flat, wave), (wave, flat), (wave, wave), (wave, wave.conj())]
    kernels = [np.outer(vertical, horizontal).ravel() for vertical, horizontal in factors]
    fourier = np.array([part for kernel in kernels for part in (kernel.real, kernel.imag)])
    row, col = np.divmod(np.arange(9), 3)
    covariance = CORRELATION ** np.hypot(row - row[:, None], col - col[:, None])
    # Without this perturbation some singular values are equal, and their vectors arbitrary.
    perturbed = (1 + 1e-6 * np.arange(7, -1, -1))[:, None] * fourier
    axes = np.linalg.svd(perturbed @ covariance @ perturbed.T)[2]
    axes *= np.sign(axes[np.arange(8), np.abs(axes).argmax(axis=1)])[:, None]
    # A convolution reads the window backwards.
    return np.ascontiguousarray((axes @ fourier)[:, ::-1])


@compile_kernel(fastmath={"contract"})
def _compute_codes(image: Array, filters: Array, codes: Array) -> None:
    width = codes.shape[1]
    # Half of the filters are even about the window's centre and half are odd, and each sums to
    # zero. So each needs only four sums, or four differences, of opposite pixels.
    pairs = np.empty((2, 4, width))
    line = np.empty(width, np.int64)
    for i in range(len(codes)):
        for pair in range(4):
            near = image[i + pair // 3, pair % 3 :]
            far = image[i + 2 - pair // 3, 2 - pair % 3 :]
            for j in range(width):
                centre = np.float64(image[i + 1, j + 1])
                pairs[0, pair, j] = (near[j] - centre) + (far[j] - centre)
                pairs[1, pair, j] = (near[j] - centre) - (far[j] - centre)
        for j in range(width):
            line[j] = 0
        for bit in range(8):
            weights = filters[bit]
            # Opposite weights of an odd filter have opposite signs.
            odd = (weights[0] * weights[8] + weights[1] * weights[7] + weights[3] * weights[5]) < 0
            terms = pairs[1 if odd else 0]
            a, b, c, d = weights[0], weights[1], weights[2], weights[3]
            for j in range(width):
                response = a * terms[0, j] + b * terms[1, j] + c * terms[2, j] + d * terms[3, j]
                line[j] |= (response > ZERO_TOLERANCE) << bit
        for j in range(width):
            codes[i, j] = line[j]


@compile_kernel()
def _count_codes(codes: Array, rows: int, cols: int, counts: Array) -> None:
    patches_per_row = (codes.shape[1] + 2) // cols
    for patch_row in range(len(counts) // patches_per_row):
        band = counts[patch_row * patches_per_row :]
        for i in range(rows - 2):
            for j in range(cols - 2):
                line = codes[patch_row * rows + i, j:]
                for patch in range(patches_per_row):
                    band[patch, line[np.uint64(patch * cols)]] += 1
