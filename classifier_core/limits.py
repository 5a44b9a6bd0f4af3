"""Resource limits of one import, which guard against decompression bombs."""

from classifier_core import memory_budget
from classifier_core.errors import DatasetError, UnreadableImageError

MEGABYTE = 1 << 20
GIGABYTE = 1 << 30

MAX_FILES = 500_000
MAX_TOTAL_BYTES = 200 * GIGABYTE
MAX_FILE_BYTES = GIGABYTE
MAX_TEXT_BYTES = 256 * MEGABYTE
MAX_ARCHIVE_DEPTH = 2
MAX_DIRECTORY_DEPTH = 64
MAX_PATH_LENGTH = 1_000
#: The maximum ratio of unpacked to packed bytes. It applies above ``EXPANSION_ALLOWANCE``.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 256 * MEGABYTE
#: The maximum of decoded pixels per source byte, in addition to ``PIXEL_ALLOWANCE``.
MAX_PIXELS_PER_BYTE = 500
PIXEL_ALLOWANCE = 2_000_000_000

MAX_PIXELS = 120_000_000
#: Over all the frames and channels that are decoded from one file.
MAX_SAMPLES = 500_000_000
#: Longer clips and stacks are subsampled evenly, since adjacent frames are nearly redundant.
MAX_FRAMES = 64
MAX_VIDEO_FRAMES = 100_000
#: A volume, or the arrays of one file, unpacked.
MAX_ARRAY_BYTES = GIGABYTE
MAX_BOXES_PER_IMAGE = 20_000
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_COLUMNS = 1_000
MAX_TABLE_CELLS = 30_000_000


def check_image_size(width: int, height: int, planes: int = 1) -> None:
    """Check the dimensions in a header, and reserve memory for decoding them.

    Raises ``UnreadableImageError`` if they exceed the limits.
    """
    if width < 1 or height < 1:
        raise UnreadableImageError("The image has no pixels. Export it again.")
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(
            f"The image is {width:,} × {height:,} pixels, over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels. Cut it into tiles or scale it down."
        )
    if width * height * planes > MAX_SAMPLES:
        raise UnreadableImageError(
            f"Its frames and channels hold more than the limit of {MAX_SAMPLES // 10**6} million "
            "values. Export the frames as separate files."
        )
    memory_budget.reserve_image(width, height, planes)


def check_array_size(byte_count: int) -> None:
    """Reserve memory for unpacked arrays, or raise ``UnreadableImageError`` over the limit."""
    if byte_count > MAX_ARRAY_BYTES:
        raise UnreadableImageError(
            f"It unpacks to over the limit of {MAX_ARRAY_BYTES // GIGABYTE} GB for one file. "
            "Save it in parts, or scale it down."
        )
    memory_budget.reserve_memory(byte_count)


def check_totals(
    file_count: int, total_bytes: int, unpacked_bytes: int = 0, packed_bytes: int = 0
) -> None:
    """Raise ``DatasetError`` if the file count, size or expansion ratio exceeds its limit."""
    if file_count > MAX_FILES:
        raise DatasetError(
            f"It holds more than the limit of {MAX_FILES:,} files. Import it in parts."
        )
    if unpacked_bytes > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * packed_bytes):
        raise DatasetError(
            f"The archive expands more than the limit of {MAX_EXPANSION} times. "
            "If it really holds images, unpack it and import the folder."
        )
    if total_bytes > MAX_TOTAL_BYTES:
        raise DatasetError(
            f"It holds more than the limit of {MAX_TOTAL_BYTES // GIGABYTE} GB. Import it in parts."
        )
