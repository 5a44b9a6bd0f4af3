"""Small standardised grey views of images.

They stay in floating point, since rounding to 8 bits would erase most of a dim image.
"""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.images.resize import resize_bicubic

#: In grey levels. It stops the rounding error of a blank image from being amplified into texture.
MIN_CONTRAST = 0.05


def compute_grey_views(images: Sequence[Image], side: int) -> Array:
    """Return float32 views of shape (n_images, side, side), each with mean 0 and deviation 1."""
    return standardise_views(
        np.concatenate([resize_bicubic(image, side, side, grey=True) for image in images])
    )


def standardise_views(views: Array) -> Array:
    """Give each plane, in the last two axes of ``views``, mean 0 and deviation 1."""
    centred = views - views.mean(axis=(-2, -1), keepdims=True)
    # The mean is now 0, which saves ``numpy.std`` three passes.
    centred /= np.sqrt(np.square(centred).mean(axis=(-2, -1), keepdims=True)) + MIN_CONTRAST
    return centred
