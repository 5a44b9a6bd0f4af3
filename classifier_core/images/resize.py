"""Antialiased resizing, without keeping the aspect ratio.

The three functions give different pixels, and stored models depend on each of them exactly:

- ``resize_matlab``, for the published methods, rounds 8-bit images as MATLAB does.
- ``resize_bicubic``, for Fusion, backbones and OOD detection, never rounds.
- ``resize_bilinear``, for object detection, never rounds or overshoots.
"""

from functools import lru_cache

import numpy as np
from PIL import Image as Pillow

from classifier_core.arrays import Array, Image
from classifier_core.parallel import split_range

#: Up to this side, two matrix products are faster than the calls into Pillow.
MAX_MATRIX_SIDE = 256
#: Blocks of pixels are averaged first, but only down to this many times the final size.
REDUCING_GAP = 3
_MAX_UINT16_TERMS = 257


def resize_matlab(image: Image, rows: int, cols: int) -> Image:
    """Resize with bicubic interpolation, as MATLAB's ``imresize`` does.

    Parameters
    ----------
    image : ndarray of shape (n_rows, n_cols) or (n_rows, n_cols, n_channels)
    rows, cols : int
        The new size.

    Returns
    -------
    resized : ndarray of shape (rows, cols) or (rows, cols, n_channels)
        uint8 is rounded and saturated after each axis. Any other dtype gives float32, which may
        overshoot at sharp edges. It may be ``image`` itself, if that has the new size already.
    """
    # Imported here so that the other functions' callers do not pay for importing numba.
    from classifier_core.images.grey import to_kernel_input
    from classifier_core.images.resize_kernels import resize_columns, resize_rows

    image = to_kernel_input(image)
    if image.ndim not in (2, 3) or min(*image.shape, rows, cols) < 1:
        raise ValueError(f"Cannot resize an array of shape {image.shape} to {rows} x {cols}.")
    if image.ndim == 3:
        return np.dstack([resize_matlab(plane, rows, cols) for plane in np.moveaxis(image, 2, 0)])
    # With rounding in between, the order matters: the axis that shrinks most goes first.
    if rows * image.shape[1] <= cols * image.shape[0]:
        return resize_columns(resize_rows(image, rows), cols)
    return resize_rows(resize_columns(image, cols), rows)


def resize_bicubic(image: Image, rows: int, cols: int, *, grey: bool = False) -> Array:
    """Resize with Pillow's bicubic filter, in floating point.

    Parameters
    ----------
    image : ndarray of shape (n_rows, n_cols) or (n_rows, n_cols, n_channels)
    rows, cols : int
        The new size.
    grey : bool
        Whether to average the colour channels.

    Returns
    -------
    planes : float32 ndarray of shape (1, rows, cols) if grey, or else (n_channels, rows, cols)
    """
    height, width = image.shape[:2]
    if max(height, width, rows, cols) <= MAX_MATRIX_SIDE:
        planes = _to_float_planes(image, grey)
        return _build_bicubic_matrix(height, rows) @ planes @ _build_bicubic_matrix(width, cols).T
    bands, band_height = average_row_bands(image, rows)
    planes, band_count = _to_float_planes(bands, grey), height / band_height
    return np.stack([_resize_plane_bicubic(plane, rows, cols, band_count) for plane in planes])


def resize_bilinear(plane: Array, rows: int, cols: int) -> Array:
    """Resize a 2-D array with Pillow's bilinear filter, to float32 of shape (rows, cols)."""
    # Pillow copies float arrays in any case, so converting uint8 within Pillow saves a copy.
    dtype = np.uint8 if plane.dtype == np.uint8 else np.float32
    source = Pillow.fromarray(np.ascontiguousarray(plane, dtype))
    source = source if source.mode == "F" else source.convert("F")
    return np.asarray(source.resize((cols, rows), Pillow.Resampling.BILINEAR))


def average_row_bands(image: Image, rows: int) -> tuple[Image, int]:
    """Average bands of rows, keeping at least ``REDUCING_GAP * rows``; also return their height.

    Pillow's ``reducing_gap`` does the same, but only after copying the whole image as floats.
    """
    band_height = max(1, len(image) // (REDUCING_GAP * rows))
    if band_height == 1:
        return image, band_height
    if image.dtype == np.uint8 and band_height <= _MAX_UINT16_TERMS:
        # Integer sums are faster, and give the same means to the last bit.
        sums = np.array(image[::band_height], np.uint16)
        for offset in range(1, band_height):
            terms = np.asarray(image)[offset::band_height]
            sums[: len(terms)] += terms
        means = sums.astype(np.float32)
        means[:-1] /= band_height
        means[-1] /= len(image) - (len(sums) - 1) * band_height
        return means, band_height
    bands = split_range(len(image), band_height)
    return np.stack([image[band].mean(axis=0, dtype=np.float32) for band in bands]), band_height


def _to_float_planes(image: Image, grey: bool) -> Array:
    if image.ndim == 2:
        return np.ascontiguousarray(image[None], np.float32)
    planes = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32)
    # Channels have equal weights, since a fluorescent stain may be in any one of them.
    return (sum(planes[1:], planes[0]) / len(planes))[None] if grey else planes


def _resize_plane_bicubic(plane: Array, rows: int, cols: int, height: float) -> Array:
    """Resize the first ``height`` rows, a fractional number if the last band is incomplete."""
    box, bicubic = (0, 0, plane.shape[1], height), Pillow.Resampling.BICUBIC
    return np.asarray(Pillow.fromarray(plane).resize((cols, rows), bicubic, box, REDUCING_GAP))


@lru_cache(maxsize=1024)
def _build_bicubic_matrix(n_in: int, n_out: int) -> Array:
    """Return ``_resize_plane_bicubic`` along one axis, as an (n_out, n_in) matrix."""
    return _resize_plane_bicubic(np.eye(n_in, dtype=np.float32), n_out, n_in, n_in)
