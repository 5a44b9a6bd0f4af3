"""Crop or blank the edges of an image."""

from dataclasses import astuple, dataclass

import numpy as np

from classifier_core.errors import DatasetError
from classifier_core.images.picture import Box, Picture, crop_image
from classifier_core.serialization import storable

MAX_MARGIN = 0.45


@storable("margins")
@dataclass(frozen=True)
class Margins:
    """Edges to remove, as fractions of the side. Scanners burn names and callipers into them."""

    left: float = 0.0
    top: float = 0.0
    right: float = 0.0
    bottom: float = 0.0
    #: Fill the margins with black and keep the image size, instead of cropping.
    blank: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= fraction <= MAX_MARGIN for fraction in astuple(self)[:4]):
            raise DatasetError(f"Give each margin as 0 to {MAX_MARGIN:.0%} of the image's side.")

    def __bool__(self) -> bool:
        return any((self.left, self.top, self.right, self.bottom))

    def compute_inner_box(self, width: int, height: int) -> Box:
        """Return the box inside the margins of a ``width`` x ``height`` image, at least 1 x 1."""
        x0, y0 = round(self.left * width), round(self.top * height)
        x1, y1 = width - round(self.right * width), height - round(self.bottom * height)
        return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)

    def crop_image(self, image: Picture) -> Picture:
        """Return the part of ``image`` inside the margins, even if ``blank`` is set."""
        return (
            crop_image(image, self.compute_inner_box(image.width, image.height)) if self else image
        )

    def apply_to(self, image: Picture) -> Picture:
        """Return ``image`` with its margins cropped, or blanked if ``blank`` is set."""
        cropped = self.crop_image(image)
        if not (self and self.blank):
            return cropped
        x0, y0, x1, y1 = self.compute_inner_box(image.width, image.height)
        shape = (image.height, image.width, *cropped.pixels.shape[2:])
        pixels = np.full(shape, image.low, image.pixels.dtype)
        pixels[y0:y1, x0:x1] = cropped.pixels
        return image.replace_pixels(pixels)
