import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from classifier_core.images.grey import to_grey


def test_grey_uses_matlabs_weights_and_rounds():
    colours = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255], [10, 20, 30]]])
    assert to_grey(colours).tolist() == [[76, 150, 29, 255, 18]]


def test_every_grey_level_survives_being_saved_as_colour():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert_array_equal(to_grey(np.dstack([levels] * 3)), levels)


def test_deep_colour_is_not_rounded():
    assert_allclose(to_grey(np.float32([[[10, 20, 30]]])), [[18.150849]], rtol=1e-6)


def test_an_array_with_four_channels_is_refused():
    with pytest.raises(ValueError, match=r"\(2, 2, 4\)"):
        to_grey(np.zeros((2, 2, 4), np.uint8))
