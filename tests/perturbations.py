"""Perturbations that a clinic's images undergo, and everyday photographs, for tests and benchmarks.

They use Pillow, and share no code with the perturbations that a model learns from.
"""

from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from classifier_core.arrays import Array

_PHOTOGRAPH_NAMES = (
    *("astronaut", "brick", "camera", "chelsea", "clock", "coffee", "coins", "grass", "gravel"),
    *("page", "rocket", "text"),
)


def add_border(image: Image.Image, fraction: float, colour: str) -> Image.Image:
    return ImageOps.expand(image, round(fraction * max(image.size)), colour)


def zoom_image(image: Image.Image, factor: float) -> Image.Image:
    left, top = (side * (1 - 1 / factor) / 2 for side in image.size)
    box = (left, top, image.width - left, image.height - top)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def compress_image(image: Image.Image, quality: int) -> Image.Image:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def render_viewer(image: Image.Image) -> Image.Image:
    """Return a screenshot of a window with a toolbar, a side panel and a status bar."""
    scale = 480 / max(image.size)
    shown = image.resize((round(image.width * scale), round(image.height * scale)))
    screen = Image.new("RGB", (900, 640), (38, 40, 46))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 900, 44), (225, 228, 232))
    draw.text((12, 16), "File   Edit   View   Tools   Window   Help", "black")
    draw.rectangle((0, 45, 170, 640), (62, 66, 76))
    for row in range(9):
        draw.text((12, 64 + 26 * row), f"Series {row + 1}   2026-03-0{row + 1}", "white")
    draw.rectangle((0, 616, 900, 640), (30, 90, 160))
    draw.text((12, 622), "Zoom 100%   W 255   L 128", "white")
    screen.paste(shown, (535 - shown.width // 2, 330 - shown.height // 2))
    return screen


def photograph_screen(image: Image.Image) -> Image.Image:
    """Add a bezel, perspective, moire, glare, a colour cast, noise and compression."""
    scale = 480 / max(image.size)
    shown = image.convert("RGB").resize((round(image.width * scale), round(image.height * scale)))
    framed = add_border(shown, 0.08, "#181818")
    width, height = framed.size
    corners = (8, 0, 0, height - 12, width, height, width - 18, 14)
    tilted = framed.transform(framed.size, Image.Transform.QUAD, corners, Image.Resampling.BICUBIC)
    rows, cols = np.mgrid[:height, :width]
    moire = 1 + 0.06 * np.sin(0.55 * cols + 0.2 * rows)
    glare = 40 * np.exp(-((rows - 0.3 * height) ** 2 + (cols - 0.7 * width) ** 2) / 150**2)
    pixels = 0.8 * np.asarray(tilted) * moire[..., None] * (0.94, 1, 1.08) + 18 + glare[..., None]
    pixels += np.random.default_rng(0).normal(0, 3, pixels.shape)
    return compress_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), 80)


PERTURBATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "none": lambda image: image,
    "black border": lambda image: add_border(image, 0.15, "black"),
    "white border": lambda image: add_border(image, 0.1, "white"),
    "rotated 90": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "rotated 180": lambda image: image.transpose(Image.Transpose.ROTATE_180),
    "rotated 15": lambda image: image.rotate(15, Image.Resampling.BICUBIC),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "zoom 1.5": lambda image: zoom_image(image, 1.5),
    "blur 1%": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 100)),
    "brightness 0.5": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "brightness 1.5": lambda image: ImageEnhance.Brightness(image).enhance(1.5),
    "JPEG 15": lambda image: compress_image(image, 15),
    "screenshot": render_viewer,
    "screen photograph": photograph_screen,
}


def perturb_pixels(pixels: Array, name: str) -> Array:
    return np.asarray(PERTURBATIONS[name](Image.fromarray(pixels)))


def load_everyday_photographs(side: int) -> list[Array]:
    """Return bundled photographs and two crops of each, in grey and darkened, ``side`` long."""
    from skimage import data
    from sklearn.datasets import load_sample_images

    originals = [getattr(data, name)() for name in _PHOTOGRAPH_NAMES]
    photographs = []
    for pixels in (*originals, *data.stereo_motorcycle()[:1], *load_sample_images().images):
        rows, cols = pixels.shape[0] // 4, pixels.shape[1] // 4
        for crop in (pixels, pixels[rows:-rows, cols:-cols], pixels[: 2 * rows, : 2 * cols]):
            colour = ImageOps.contain(Image.fromarray(crop), (side, side))
            grey = np.asarray(colour.convert("L"))
            photographs += [grey, grey // 3]
            if colour.mode == "RGB":
                photographs.append(np.asarray(colour) // 2)
    return photographs
