"""Small noise images with optional stripes. Importing this module needs no Django settings."""

import io

import numpy as np
from PIL import Image


def encode_png(seed, stripes=0, size=32):
    pixels = np.random.default_rng(seed).integers(0, 128, (size, size))
    pixels[np.arange(size) % 8 < 4] += stripes
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def build_unlabelled_files(count):
    return {f"{number}.png": encode_png(number, 100 * (number % 2)) for number in range(count)}
