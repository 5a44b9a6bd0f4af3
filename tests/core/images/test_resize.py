import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from classifier_core.images.resize import (
    average_row_bands,
    resize_bicubic,
    resize_bilinear,
    resize_matlab,
)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            [10, 20, 30, 40],
            [9.0625, 11.796875, 17.265625, 22.5, 27.5, 32.734375, 38.203125, 40.9375],
        ),
        (range(10, 81, 10), [14.492188, 34.882812, 55.117188, 75.507812]),
    ],
)
def test_resize_gives_the_reference_values_along_either_axis(line, expected):
    row = np.array([line], float)
    assert_allclose(resize_matlab(row, 1, len(expected))[0], expected, atol=1e-5)
    assert_allclose(resize_matlab(row.T, len(expected), 1)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(31, 23), (300, 517), (40, 400)])
def test_resize_agrees_with_pillow_away_from_the_border(shape):
    image = np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)
    expected = np.asarray(PIL.Image.fromarray(image).resize((70, 100), PIL.Image.BICUBIC))
    assert_allclose(resize_matlab(image, 100, 70)[8:-8, 8:-8], expected[8:-8, 8:-8], atol=1e-3)


@pytest.mark.parametrize(("shape", "first"), [((50, 9), (20, 9)), ((9, 50), (9, 20))])
def test_bytes_are_rounded_and_saturated_after_each_axis_the_shrinking_one_first(shape, first):
    image = np.random.default_rng(1).choice(np.uint8([0, 255]), shape)
    expected = image
    for size in first, (20, 20):
        expected = np.clip(np.floor(resize_matlab(expected.astype(float), *size) + 0.5), 0, 255)
    assert_array_equal(resize_matlab(image, 20, 20), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (3, 2)])
def test_a_flat_image_of_any_shape_stays_exactly_flat(shape):
    assert_array_equal(resize_matlab(np.full(shape, 77.7, np.float32), 24, 24), np.float32(77.7))


def test_channels_are_resized_independently():
    image = np.random.default_rng(2).integers(0, 256, (12, 15, 3), np.uint8)
    assert_array_equal(resize_matlab(image, 20, 9)[..., 1], resize_matlab(image[..., 1], 20, 9))


def test_an_empty_image_is_refused():
    with pytest.raises(ValueError, match="Cannot resize"):
        resize_matlab(np.zeros((0, 5), np.uint8), 4, 4)


def test_resize_bicubic_matches_pillow_at_any_size():
    rng = np.random.default_rng(0)
    for _ in range(40):
        image = rng.integers(0, 256, (*rng.integers(1, rng.choice([256, 1000]), 2), 3), np.uint8)
        rows, cols = rng.choice([16, 64, 128], 2)
        for plane, view in zip(image.T, resize_bicubic(image, rows, cols), strict=True):
            source = PIL.Image.fromarray(plane.T.astype(np.float32))
            expected = source.resize((cols, rows), PIL.Image.Resampling.BICUBIC, reducing_gap=3)
            assert_allclose(view, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_resize_bilinear_interpolates_without_rounding(dtype):
    resized = resize_bilinear(np.array([[0, 1]], dtype), rows=1, cols=4)
    assert resized.tolist() == [[0, 0.25, 0.75, 1]]


@pytest.mark.parametrize("shape", [(500, 7, 3), (480, 7), (12_400, 2), (13_000, 2)])
def test_row_bands_of_8_bit_pixels_equal_those_of_the_same_floats(shape):
    pixels = np.random.default_rng(0).integers(250, 256, shape, np.uint8)
    expected, _ = average_row_bands(pixels.astype(np.float32), 16)
    assert_array_equal(average_row_bands(pixels, 16)[0], expected, strict=True)
