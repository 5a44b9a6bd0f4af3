import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from classifier_core.datasets import Picture
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.serialization import deserialize_value, serialize_value


def fit_preprocessor(factory, arrays, **choices):
    files = {f"{n}.tif": factory.encode_image(array, "TIFF") for n, array in enumerate(arrays)}
    dataset = factory.read_dataset(files, **choices)
    return Preprocessor.fit(dataset, dataset.items)


def test_deep_images_share_one_window_so_dim_stays_dim_and_a_hot_pixel_does_no_harm(factory):
    bright = np.linspace(300, 4095, 4096).reshape(64, 64).astype(np.uint16)
    dim, hot = bright // 4 + 225, bright.copy()
    hot[5, 5] = 65535
    preprocessor = fit_preprocessor(factory, [bright, dim, hot])
    assert_allclose(preprocessor.window, (300, 4095), atol=20)
    assert preprocessor.apply(Picture.from_array(dim)).max() == pytest.approx(64, abs=2)
    assert len(np.unique(preprocessor.apply(Picture.from_array(hot)))) > 3000


def test_a_deeper_export_of_an_8_bit_image_is_prepared_identically():
    original = np.arange(256, dtype=np.uint8).reshape(16, 16)
    wide = original.astype(np.uint16)
    for export in (wide * 257, wide * 256, original / 255, original.astype(float)):
        assert_array_equal(Preprocessor().apply(Picture.from_array(export)), original)


def test_a_model_of_16_bit_exports_treats_the_8_bit_original_alike(factory):
    originals = [factory.generate_noise() // 2 + 40 for _ in range(3)]
    preprocessor = fit_preprocessor(factory, [image.astype(np.uint16) * 257 for image in originals])
    deep = preprocessor.apply(Picture.from_array(originals[0].astype(np.uint16) * 257))
    assert_allclose(preprocessor.apply(Picture.from_array(originals[0])), deep, atol=0.01)


def test_margins_are_cropped_or_blanked_at_any_size(factory):
    image = Picture.from_array(factory.generate_noise(40, 20) | 1)
    assert_array_equal(Margins(top=0.25, right=0.1).apply_to(image).pixels, image.pixels[10:, :18])
    expected = image.pixels.copy()
    expected[:10] = 0
    assert_array_equal(Margins(top=0.25, blank=True).apply_to(image).pixels, expected)
    assert Margins(0.45, 0.45, 0.45, 0.45).apply_to(Picture.from_array(np.ones((2, 2)))).width == 1
    with pytest.raises(DatasetError, match="45%"):
        Margins(left=0.5)


def test_a_stored_preprocessor_keeps_the_datasets_margins(factory):
    preprocessor = fit_preprocessor(
        factory, [factory.generate_noise().astype(np.uint16)], margins=Margins(top=0.25)
    )
    stored = deserialize_value(serialize_value(preprocessor, []), None)
    assert stored.key == preprocessor.key != Preprocessor().key
    assert stored.apply(Picture.from_array(factory.generate_noise())).shape == (24, 32)
