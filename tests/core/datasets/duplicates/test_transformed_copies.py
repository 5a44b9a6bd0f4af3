"""Copies that augmentation tools write are found, and images that share only a mask are not."""

import numpy as np
from numpy.testing import assert_allclose
from PIL import Image, ImageEnhance
from scipy import ndimage

from classifier_core.datasets.duplicates.registration import refine_transform
from classifier_core.datasets.duplicates.spectra import Thumbnail


def generate_field(generator, side, sigma):
    field = ndimage.gaussian_filter(generator.normal(size=(side, side)), sigma)
    return field / field.std()


def augment_image(generator, pixels):
    """Rotate with black or reflected corners, crop, resize and brighten."""
    angle, mode = generator.uniform(-15, 15), generator.choice(["constant", "reflect"])
    rotated = ndimage.rotate(pixels, angle, reshape=False, order=1, mode=mode)
    side = round(len(pixels) * generator.uniform(0.8, 1))
    top, left = generator.integers(0, len(pixels) - side + 1, 2)
    image = Image.fromarray(rotated[top : top + side, left : left + side]).resize(pixels.shape)
    return ImageEnhance.Brightness(image).enhance(generator.uniform(0.75, 1.25))


def draw_hazy_fundus(generator, side=192):
    radii = np.hypot(*(np.indices((side, side)) / side - 0.5))
    shading = 1 - radii**2 + 0.02 * generate_field(generator, side, side / 10)
    pixels = generator.uniform(120, 170) * shading + generator.normal(0, 1, radii.shape)
    return (pixels * (radii < 0.46)).astype(np.uint8)


def test_augmented_copies_form_one_set_for_each_original(factory):
    generator, files = factory.generator, {}
    for index in range(12):
        texture = generate_field(generator, 128, 1.5) + generate_field(generator, 128, 5)
        pixels = (120 + 20 * texture).clip(0, 255).astype(np.uint8)
        for number, version in enumerate([pixels, pixels, pixels[:, ::-1]]):
            copy = augment_image(generator, version)
            files[f"a/{index:02}-{number}.jpg"] = factory.encode_image(copy, "JPEG", quality=80)
    expected = [[f"a/{index:02}-{number}.jpg" for number in range(3)] for index in range(12)]
    assert sorted(factory.read_dataset(files).build_summary()["copies"]) == expected


def test_a_shared_mask_does_not_make_copies(factory):
    images = [draw_hazy_fundus(factory.generator) for _ in range(16)]
    files = {f"a/{index}.png": factory.encode_image(each) for index, each in enumerate(images)}
    files["b/0.jpg"] = factory.encode_image(images[0], "JPEG", quality=85)
    assert factory.read_dataset(files).build_summary()["copies"] == [["a/0.png", "b/0.jpg"]]


def test_faint_content_is_aligned_despite_a_black_mask(factory):
    generator, files = factory.generator, {}
    for index in range(12):
        background = draw_hazy_fundus(generator)
        texture = 2.5 * generate_field(generator, len(background), 2)
        image = Image.fromarray(((background + texture) * (background > 0)).astype(np.uint8))
        copy = image.rotate(6, Image.Resampling.BILINEAR).crop((14, 4, 180, 186))
        files[f"a/{index:02}-0.png"] = factory.encode_image(image)
        files[f"a/{index:02}-1.png"] = factory.encode_image(copy)
    expected = [[f"a/{index:02}-{number}.png" for number in range(2)] for index in range(12)]
    assert sorted(factory.read_dataset(files).build_summary()["copies"]) == expected


def test_a_brightness_gradient_does_not_bias_the_alignment_of_a_crop():
    generator = np.random.default_rng(0)
    radii = np.hypot(*(np.indices((128, 128)) / 128 - 0.5))
    grey = (0.9 - radii**2 + 0.004 * generate_field(generator, 128, 2)).astype(np.float32)
    crop = Thumbnail(np.ascontiguousarray(grey[8:120, 8:120]), 112, 112)
    expected = np.eye(2, 3) * 112 / 128
    transform = refine_transform(crop, Thumbnail(grey, 128, 128), expected + 0.01)
    assert_allclose(transform, expected, atol=0.003)
