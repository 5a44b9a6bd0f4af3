"""The numba kernels of ``resize.resize_matlab``: separable bicubic interpolation."""

from functools import lru_cache

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.jit import compile_kernel

#: The number of rows that are resampled together, so that the inner loop fills vector registers.
STRIP_HEIGHT = 48


def resize_rows(image: Image, rows: int) -> Image:
    if rows == image.shape[0]:
        return image
    resized = np.empty((rows, image.shape[1]), image.dtype)
    _blend_rows(image, *_compute_taps(image.shape[0], rows), image.dtype == np.uint8, resized)
    return resized


def resize_columns(image: Image, cols: int) -> Image:
    if cols == image.shape[1]:
        return image
    resized = np.empty((image.shape[0], cols), image.dtype)
    _blend_columns(image, *_compute_taps(image.shape[1], cols), image.dtype == np.uint8, resized)
    return resized


@lru_cache(maxsize=1024)
def _compute_taps(n_in: int, n_out: int) -> tuple[Array, Array]:
    """Return each output sample's input indices and weights, both of shape (n_out, 4 * k)."""
    scale = n_out / n_in
    kernel_scale = min(scale, 1.0)
    centres = (np.arange(n_out)[:, None] + 0.5) / scale - 0.5
    samples = (
        np.floor(centres - 2 / kernel_scale) + 1 + np.arange(4 * int(np.ceil(1 / kernel_scale)))
    )
    x = np.abs(kernel_scale * (centres - samples))
    near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    weights = np.where(x <= 1, near, np.where(x <= 2, far, 0.0))
    wrapped = samples.astype(np.int64) % (2 * n_in)
    mirrored = np.minimum(wrapped, 2 * n_in - 1 - wrapped)
    return mirrored, weights / weights.sum(axis=1, keepdims=True)


@compile_kernel()
def _blend_rows(image: Array, samples: Array, weights: Array, rounded: bool, out: Array) -> None:
    total = np.empty(image.shape[1])
    for o in range(len(samples)):
        for j in range(len(total)):
            total[j] = 0.0
        for t in range(0, samples.shape[1], 4):
            a, b, c, d = samples[o, t], samples[o, t + 1], samples[o, t + 2], samples[o, t + 3]
            wa, wb, wc, wd = weights[o, t], weights[o, t + 1], weights[o, t + 2], weights[o, t + 3]
            for j in range(len(total)):
                total[j] += (
                    wa * image[a, j] + wb * image[b, j] + wc * image[c, j] + wd * image[d, j]
                )
        if rounded:
            for j in range(len(total)):
                out[o, j] = min(max(np.int32(total[j] + 0.5), np.int32(0)), np.int32(255))
        else:
            for j in range(len(total)):
                out[o, j] = total[j]


@compile_kernel()
def _blend_columns(image: Array, samples: Array, weights: Array, rounded: bool, out: Array) -> None:
    strip = np.zeros((image.shape[1], STRIP_HEIGHT), image.dtype)
    blended = np.empty((out.shape[1], STRIP_HEIGHT), image.dtype)
    for top in range(0, len(image), STRIP_HEIGHT):
        height = min(STRIP_HEIGHT, len(image) - top)
        for i in range(height):
            for j in range(len(strip)):
                strip[j, i] = image[top + i, j]
        _blend_rows(strip, samples, weights, rounded, blended)
        for i in range(height):
            for j in range(len(blended)):
                out[top + i, j] = blended[j, i]
