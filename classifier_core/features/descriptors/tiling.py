"""Input validation for the patch descriptors."""

import numpy as np

from classifier_core.arrays import Array, Image

MIN_PATCH_SIDE = 3


def validate_tiling(image: Image, side: int | None) -> tuple[Array, int, int]:
    """Return ``image`` as float32, and a patch's rows and columns (all, if ``side`` is None).

    Raise ValueError unless ``image`` is grey and patches of ``side`` pixels tile it exactly.
    """
    if image.ndim != 2:
        raise ValueError(f"Expected a grey image, got an array of shape {image.shape}.")
    rows, cols = image.shape if side is None else (side, side)
    if min(rows, cols) < MIN_PATCH_SIDE:
        raise ValueError(f"A patch needs at least 3 x 3 pixels, got {rows} x {cols}.")
    if image.shape[0] % rows or image.shape[1] % cols:
        raise ValueError(f"Patches of {side} pixels do not tile an image of shape {image.shape}.")
    return np.ascontiguousarray(image, np.float32), rows, cols
