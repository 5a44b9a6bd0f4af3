"""Permanent erasure of margins. Images keep their size and digest, so references stay valid."""

from dataclasses import astuple

import numpy as np

from classifier_core.datasets.pixels.packs import assign_digest
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Box, Picture


def covers_margins(margins: Margins, other: Margins) -> bool:
    """Return whether `margins` is at least as wide as `other` on every side."""
    return all(a >= b for a, b in zip(astuple(margins)[:4], astuple(other)[:4], strict=True))


def check_margins(margins: Margins, erased: Margins) -> None:
    """Refuse `margins` narrower than `erased`: new images would not have the black border."""
    if not covers_margins(margins, erased):
        left, top, right, bottom = (f"{100 * fraction:g}%" for fraction in astuple(erased)[:4])
        raise DatasetError(
            f"Margins were erased permanently: left {left}, top {top}, right {right}, "
            f"bottom {bottom}. Choose margins at least as wide."
        )


def erase_margins(image: Picture, margins: Margins) -> Picture:
    """Return `image` with `margins` set to black, under its original digest."""
    return erase_outside(image, margins.compute_inner_box(image.width, image.height))


def erase_outside(image: Picture, box: Box) -> Picture:
    """Return `image` with all pixels outside `box` set to black, under its original digest."""
    x0, y0, x1, y1 = (max(0, edge) for edge in box)
    if x0 == y0 == 0 and x1 >= image.width and y1 >= image.height:
        return image
    pixels = np.full_like(image.pixels, image.low)
    pixels[y0:y1, x0:x1] = image.pixels[y0:y1, x0:x1]
    return assign_digest(image.replace_pixels(pixels), image.digest)
