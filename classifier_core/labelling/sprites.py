"""Pack thumbnails into sprite sheets, so that a page needs few requests for many images."""

import io
from collections.abc import Iterable

from PIL import Image, ImageOps

from classifier_core.images.picture import Picture
from classifier_core.images.previews import to_display_pixels

TILE_SIDE = 80
SHEET_COLUMNS = 16
TILES_PER_SHEET = SHEET_COLUMNS**2


def render_sprite_sheet(images: Iterable[Picture]) -> bytes:
    """Return a JPEG with the central squares of up to ``TILES_PER_SHEET`` images, row by row."""
    sheet = Image.new("RGB", (TILE_SIDE * SHEET_COLUMNS,) * 2)
    for index, image in enumerate(images):
        row, column = divmod(index, SHEET_COLUMNS)
        tile = ImageOps.fit(Image.fromarray(to_display_pixels(image.reduced)), (TILE_SIDE,) * 2)
        sheet.paste(tile, (column * TILE_SIDE, row * TILE_SIDE))
    buffer = io.BytesIO()
    sheet.save(buffer, "JPEG", quality=82)
    return buffer.getvalue()
