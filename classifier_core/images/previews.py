"""Render 8-bit previews of images for display."""

import io

import numpy as np
from PIL import Image

from classifier_core.arrays import Array
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Picture
from classifier_core.images.reduction import MIN_REDUCED_SIDE
from classifier_core.images.value_scale import MIN_WINDOW_SPAN

_MAX_PNG_SIDE = 256


def render_preview(image: Picture, max_side: int = 256, margins: Margins | None = None) -> bytes:
    """Encode a preview no larger than ``max_side``: PNG up to 256 pixels, and JPEG above.

    The image is never enlarged.
    """
    image = margins.apply_to(image) if margins else image
    if max_side <= MIN_REDUCED_SIDE:
        image = image.reduced
    thumbnail = Image.fromarray(to_display_pixels(image))
    scale = min(1, max_side / max(thumbnail.size))
    # Image.thumbnail can round the shorter side of a thin image to 0, which cannot be encoded.
    width, height = (max(1, round(scale * side)) for side in thumbnail.size)
    thumbnail = thumbnail.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=2)
    buffer = io.BytesIO()
    if max(thumbnail.size) <= _MAX_PNG_SIDE:
        thumbnail.save(buffer, "PNG", compress_level=1)
    else:
        thumbnail.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def detect_media_type(data: bytes) -> str:
    """Return the media type of a result of ``render_preview``."""
    return "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"


def to_display_pixels(image: Picture) -> Array:
    """Return uint8 pixels. A deep image is stretched to its own value range, as viewers do."""
    image = image.to_composite().apply_display_window()
    pixels = image.pixels
    if pixels.dtype == np.uint8:
        return pixels
    step = max(1, min(image.width, image.height) // 256)
    low, high = map(float, np.percentile(pixels[::step, ::step], (0.2, 99.8)))
    if high <= low:
        low, high = image.low, max(float(pixels.max()), image.low + 1e-6)
    scaled = (pixels.astype(np.float32) - low) * (255 / max(high - low, MIN_WINDOW_SPAN))
    return np.clip(scaled + 0.5, 0, 255).astype(np.uint8)
