"""Borders and viewer windows are located after JPEG compression too."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import gaussian_filter

from classifier_core.inference.borders import include_ringing, measure_borders, measure_window


def build_scan():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(150, 200)), 2)
    return Image.fromarray(np.clip(60 + 30 * noise / noise.std(), 0, 255).astype(np.uint8))


def compress_image(image, quality):
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@pytest.mark.parametrize("quality", [70, 90, 100])
@pytest.mark.parametrize("level", [0, 255])
def test_a_compressed_border_is_measured_up_to_the_image(quality, level):
    pixels = compress_image(ImageOps.expand(build_scan(), (15, 45, 61, 20), level), quality)

    assert include_ringing(pixels, measure_borders(pixels)).tolist() == [45, 20, 15, 61]


def test_a_gradual_edge_is_not_taken_for_ringing():
    ramp = np.clip(np.arange(-20, 80) * 4, 0, 255).astype(np.uint8)
    pixels, widths = np.tile(ramp, (50, 1)), np.array([0, 0, 21, 0])

    assert include_ringing(pixels, widths).tolist() == widths.tolist()


@pytest.mark.parametrize("quality", [70, 90])
def test_the_image_in_a_compressed_screenshot_is_located(quality):
    screenshot = Image.new("RGB", (400, 300), (38, 41, 48))
    draw = ImageDraw.Draw(screenshot)
    draw.rectangle((0, 0, 400, 34), (225, 225, 230))
    draw.text((115, 55), "Series 2, image 14", (255, 220, 0))
    screenshot.paste(build_scan(), (110, 75))

    widths = measure_window(compress_image(screenshot, quality))

    np.testing.assert_allclose(widths, [75, 75, 110, 90], atol=2)


@pytest.mark.parametrize("quality", [70, 100])
def test_a_round_object_on_a_flat_background_is_not_a_window(quality):
    mask, image = Image.new("L", (200, 150)), Image.new("L", (200, 150), 230)
    ImageDraw.Draw(mask).ellipse((40, 20, 160, 130), 255)
    image.paste(build_scan(), mask=mask)

    assert not measure_window(compress_image(image, quality)).any()
