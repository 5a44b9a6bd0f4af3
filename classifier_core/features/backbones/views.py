"""The backbone's input: square views of an image's channels, three at a time.

The 8-bit layers amplify a difference in the last bit of their input. So pixels are resized and
summed as integers, which gives the same views on every processor.
"""

import numpy as np
from PIL import Image as Pillow

from classifier_core.arrays import Array, Image
from classifier_core.images.channels import RGB_CHANNELS
from classifier_core.images.resize import REDUCING_GAP
from classifier_core.images.views import MIN_CONTRAST

#: Multiples of DINOv2's patch size.
FULL_SIDE, MAX_CROP_SIDE, MIN_CROP_SIDE = 168, 112, 84
#: A crop magnified this much gains no accuracy from a larger view.
_MIN_MAGNIFICATION = 1.5
#: Fixed-point steps in one grey level, so that a dim image is not rounded away.
_STEPS = 64
#: The statistics of ImageNet, on which the backbone was trained, in grey levels.
_MEANS = np.array([123.675, 116.28, 103.53])[:, None, None]
_DEVIATIONS = np.array([58.395, 57.12, 57.375])[:, None, None]


def choose_view_side(median_side: float) -> int:
    """Return the side of the views for a dataset whose images' longer side is ``median_side``."""
    if median_side * _MIN_MAGNIFICATION <= MIN_CROP_SIDE:
        return MIN_CROP_SIDE
    return MAX_CROP_SIDE if median_side < MAX_CROP_SIDE else FULL_SIDE


def compute_views(image: Image, side: int, *, is_crop: bool) -> Array:
    """Return float32 views of shape (n_views, 3, side, side); grey and RGB give one.

    The exposure and background colour of a small crop identify the specimen more than the class.
    So with ``is_crop``, views are centred and scaled by their own statistics.
    """
    planes = np.stack(
        [_resize_plane(plane, side) for plane in np.atleast_3d(image).transpose(2, 0, 1)]
    )
    view_count = -(-len(planes) // RGB_CHANNELS)
    # Channels are repeated to fill the last view.
    views = np.resize(planes, (view_count, RGB_CHANNELS, side, side)).astype(np.int64)
    if not is_crop:
        return ((views / _STEPS - _MEANS) / _DEVIATIONS).astype(np.float32)
    views -= views.sum(axis=(2, 3), keepdims=True) // side**2
    deviations = np.sqrt((views**2).sum(axis=(1, 2, 3), keepdims=True) / views[0].size)
    return (views / (deviations + MIN_CONTRAST * _STEPS)).astype(np.float32)


def _resize_plane(plane: Array, side: int) -> Array:
    steps = Pillow.fromarray(np.rint(plane * np.float32(_STEPS)).astype(np.int32))
    return np.asarray(steps.resize((side, side), Pillow.Resampling.BICUBIC, None, REDUCING_GAP))
