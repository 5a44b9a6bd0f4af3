"""Burned-in text that distinct images share does not make them duplicates."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def draw_captioned_image(generator):
    levels = generator.integers(40, 140, (4, 4), dtype=np.uint8)
    image = Image.fromarray(levels).resize((256, 256), Image.Resampling.BICUBIC)
    text = "DOE^JOHN 1234567\nST MARY 2020-01-01"
    ImageDraw.Draw(image).multiline_text((25, 90), text, 255, ImageFont.load_default(20))
    return image


def test_only_real_copies_of_captioned_images_are_found(factory):
    images = [draw_captioned_image(factory.generator) for _ in range(12)]
    files = {f"a/{index}.png": factory.encode_image(image) for index, image in enumerate(images)}
    files["b/0.jpg"] = factory.encode_image(images[0], "JPEG", quality=75)
    files["b/1.png"] = factory.encode_image(images[1].point(lambda value: 0.7 * value + 30))
    files["b/2.png"] = factory.encode_image(images[2].resize((192, 192)))
    assert factory.read_dataset(files).build_summary()["copies"] == [
        ["a/0.png", "b/0.jpg"],
        ["a/1.png", "b/1.png"],
        ["a/2.png", "b/2.png"],
    ]
