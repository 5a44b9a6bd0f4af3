"""A case's image. Only its pixels are stored; the file that was sent never is."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile

from classifier_core import limits, memory_budget
from classifier_core.errors import PatchlensError, UnreadableImageError
from webapp import storage
from webapp.predictions.models import Case

if TYPE_CHECKING:
    from classifier_core.datasets import Picture

#: Left, top, right and bottom, as fractions of the image's width and height.
Region = tuple[float, float, float, float]


class StoredImageError(PatchlensError):
    """A case's pixel file is missing or corrupt."""


@memory_budget.restart_when_available
def decode_upload(upload: UploadedFile) -> tuple[Picture, int]:
    if (upload.size or 0) > limits.MAX_FILE_BYTES:
        raise UnreadableImageError(
            f"The file is over the limit of {limits.MAX_FILE_BYTES // limits.MEGABYTE:,} MB. "
            "Export a single frame or a smaller image."
        )
    memory_budget.reserve_memory(upload.size or 0)
    upload.seek(0)
    return decode_image(upload.read())


def decode_image(data: bytes) -> tuple[Picture, int]:
    """Return the middle frame of the image file ``data``, and its number of frames."""
    from classifier_core.images.decoding import decode_image

    decoded = decode_image(data, max_frames=1)
    (image,) = decoded.frames
    return image, decoded.frame_count


def crop_to_region(image: Picture, region: Region) -> Picture:
    from classifier_core.images.picture import crop_image

    left, top, right, bottom = region
    width, height = image.width, image.height
    x0, y0 = int(left * width), int(top * height)
    return crop_image(image, (x0, y0, math.ceil(right * width), math.ceil(bottom * height)))


def load_image(case: Case) -> Picture:
    try:
        return read_pixel_file(case.pixels_path, case.image_checksum)
    except FileNotFoundError:
        raise StoredImageError(
            f"The image of {case} is missing from the server. Send it again."
        ) from None


@memory_budget.restart_when_available
def read_pixel_file(path: Path, checksum: str) -> Picture:
    """Decode a pixel file, after comparing its SHA-256 with ``checksum`` unless that is empty."""
    from classifier_core.datasets import Picture

    memory_budget.reserve_memory(path.stat().st_size)
    content = path.read_bytes()
    if checksum and hashlib.sha256(content).hexdigest() != checksum:
        raise StoredImageError(
            f"The stored image {path.name} is corrupt: its checksum differs. Send the image again."
        )
    try:
        return Picture.from_bytes(content)
    except (ValueError, TypeError, RuntimeError, struct.error) as error:
        # A file written under data format 1 has no checksum.
        raise StoredImageError(
            f"The stored image {path.name} is corrupt: it cannot be decoded. Send the image again."
        ) from error


def store_pixels(case: Case, content: bytes) -> None:
    """Write ``content`` durably under a new name, and record the name in the unsaved ``case``."""
    name = storage.generate_name()
    _assign_pixel_file(case, f"{name[:2]}/{name}", content)
    storage.write_file(case.pixels_path, content)


def stage_pixels(case: Case, image: Picture, directory: Path, name_prefix: str) -> Path:
    """Write the pixel file of the unsaved ``case`` in ``directory``, and return its path.

    ``directory`` is a step's output directory, which the runner flushes before its transaction.
    ``name_prefix``, two hexadecimal digits, names the directory that the file is published to.
    """
    content, name = image.to_bytes(), name_prefix + storage.generate_name()[2:]
    _assign_pixel_file(case, f"{name_prefix}/{name}", content)
    path = directory / case.pixels_path.name
    path.write_bytes(content)
    return path


def publish_pixel_files(paths: Sequence[Path]) -> None:
    """Move the results of ``stage_pixels`` to the paths that its cases record."""
    if paths:
        storage.move_files(paths, settings.DATA_DIR / "cases" / paths[0].name[:2])


def _assign_pixel_file(case: Case, image_name: str, content: bytes) -> None:
    case.image_name = image_name
    case.image_checksum = hashlib.sha256(content).hexdigest()
