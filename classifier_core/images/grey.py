"""Colour to grey, with MATLAB's weights and rounding."""

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.jit import compile_kernel

RED, GREEN, BLUE = 0.298936021293775, 0.587043074451121, 0.114020904255103


def to_kernel_input(image: Array) -> Image:
    """Return ``image`` as the numba kernels take it: contiguous, and uint8 or else float32."""
    # numba compiles a kernel again for a read-only array.
    return np.require(image, np.uint8 if image.dtype == np.uint8 else np.float32, ["C", "W", "E"])


def to_grey(image: Image) -> Image:
    """Convert an image to grey, as MATLAB's ``rgb2gray`` does.

    Parameters
    ----------
    image : ndarray of shape (rows, cols) or (rows, cols, 3)
        On a scale of 0..255.

    Returns
    -------
    grey : ndarray of shape (rows, cols)
        Rounded uint8 if ``image`` is uint8, and otherwise unrounded float32. It may be ``image``
        itself, if that is grey already.
    """
    image = to_kernel_input(image)
    if image.ndim == 2:
        return image
    if image.ndim != 3 or image.shape[2] != 3:
        raise ValueError(f"Expected a grey or RGB image, got an array of shape {image.shape}.")
    grey = np.empty(image.shape[:2], image.dtype)
    _mix_channels(image.reshape(-1), 0.5 if image.dtype == np.uint8 else 0.0, grey.reshape(-1))
    return grey


@compile_kernel()
def _mix_channels(rgb: Array, rounding: float, grey: Array) -> None:
    for i in range(len(grey)):
        grey[i] = RED * rgb[3 * i] + GREEN * rgb[3 * i + 1] + BLUE * rgb[3 * i + 2] + rounding
