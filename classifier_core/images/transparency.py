"""Tell transparency from a stain in the channel that a file declares as alpha."""

import numpy as np

from classifier_core.arrays import Array

STAIN_NOTE = "A channel that the file marks as transparency holds a stain, and was kept as one."
#: Of the nonzero pixels. A stain may saturate in places, so a few opaque pixels prove nothing.
_MIN_OPAQUE_FRACTION, _MIN_PNG_OPAQUE_FRACTION = 0.3, 0.02
_MIN_HOLE_FRACTION, _MIN_CUT_OUT_OPACITY = 0.1, 0.4


def is_transparency(alpha: Array, max_value: float) -> bool:
    """Return whether ``alpha`` is uniform, or is ``max_value`` in much of its nonzero area.

    TIFF writers declare any fourth channel as alpha. A channel of zeros is an empty stain.
    """
    visible_count = np.count_nonzero(alpha)
    if visible_count == alpha.size and alpha.min() == alpha.max():
        return True
    return bool(0 < visible_count * _MIN_OPAQUE_FRACTION <= np.count_nonzero(alpha >= max_value))


def is_png_transparency(alpha: Array, max_value: int) -> bool:
    """As ``is_transparency``, but less evidence suffices, since PNG has no other extra channel."""
    if is_transparency(alpha, max_value):
        return True
    if alpha.max() < max_value:
        return False
    visible = alpha[alpha > 0]
    has_holes = visible.size <= (1 - _MIN_HOLE_FRACTION) * alpha.size
    is_cut_out = has_holes and visible.mean() >= _MIN_CUT_OUT_OPACITY * max_value
    return bool(is_cut_out or (visible == max_value).mean() >= _MIN_PNG_OPAQUE_FRACTION)
