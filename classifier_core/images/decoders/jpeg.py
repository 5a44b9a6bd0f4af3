"""Decode JPEG files, and detect scans that end early, which libjpeg pads silently."""

import io
import struct
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.images.colour import changes_colours
from classifier_core.images.jpeg_stream import decode_stream, strip_metadata
from classifier_core.images.picture import Picture
from classifier_core.images.reduction import compute_reduction_factor

END_MARKER = b"\xff\xd9"
_SEGMENT_HEADER = struct.Struct(">HH")
_SEQUENTIAL_FRAMES = {0xFFC0, 0xFFC1}
_HUFFMAN_FRAMES = {*_SEQUENTIAL_FRAMES, 0xFFC2, 0xFFC3}
_START_OF_SCAN = 0xFFDA
_PADDING_LEVEL = 128
#: Enough for libjpeg's read-ahead at the end of a complete scan.
_READ_AHEAD_PADDING = bytes(32)
#: Arbitrary scan data, with every restart marker in case the scan ends at one. libjpeg takes
#: missing bits as zeros, so the leading zeros tolerate an encoder that omits its last few bits.
_FILLER = bytes(4) + b"".join(
    bytes([*range(1, 255, 7), 0xFF, restart_marker]) for restart_marker in range(0xD0, 0xD8)
)


def decode_plain_jpeg(data: bytes) -> Picture | None:
    """Decode a file into an image that is stored as its metadata-free JPEG stream.

    Returns None for a file whose stream alone does not give the sRGB pixels.
    """
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as header:
        if header.mode not in ("L", "RGB"):
            return None
        limits.check_image_size(*header.size)
        if header.mode == "RGB" and changes_colours(header.info.get("icc_profile")):
            return None
        orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
    if not (stream := strip_metadata(data)):
        return None
    pixels = decode_stream(stream)
    frame_marker, is_interleaved = _read_frame_type(stream)
    # libjpeg pads a single scan with mid-grey, so any other last pixel shows that only the last
    # block can be incomplete. That is negligible in a large image.
    is_single_scan = frame_marker in _SEQUENTIAL_FRAMES and is_interleaved
    is_large = compute_reduction_factor(pixels) > 1
    if not (is_large and is_single_scan) or (pixels[-1, -1] == _PADDING_LEVEL).any():
        check_last_scan(stream, decode_stream, pixels)
    return Picture.from_jpeg(stream, orientation if orientation in range(1, 9) else 1, pixels)


def remove_end_marker(stream: bytes) -> bytes:
    """Make a single-scan ``stream`` fail to decode in Pillow if its scan ends early.

    libjpeg pads the image when it reaches the end marker, but reports running out of data. This
    costs no second decoding, unlike ``check_last_scan``. A stream with several scans needs the
    marker, and is returned unchanged.
    """
    frame_marker, is_interleaved = _read_frame_type(stream)
    if frame_marker in _SEQUENTIAL_FRAMES and is_interleaved and stream.endswith(END_MARKER):
        return stream.removesuffix(END_MARKER) + _READ_AHEAD_PADDING
    return stream


def decode_jpeg(stream: bytes) -> Array:
    """Return the pixels of an 8-bit JPEG ``stream``, without applying its orientation."""
    with Image.open(io.BytesIO(stream), formats=["JPEG"]) as image:
        return np.asarray(image)


def check_last_scan(
    stream: bytes, decode: Callable[[bytes], Array] = decode_jpeg, pixels: Array | None = None
) -> None:
    """Raise ValueError if the last scan of a Huffman-coded ``stream`` ends early.

    A decoder skips data after a complete scan, so inserting data before the end marker changes
    the pixels only if the scan is incomplete. Other streams are not checked: arithmetic coding
    may omit trailing data, and the JPEG-LS and JPEG 2000 decoders report truncation themselves.
    A loss within the last few blocks of pixels can go undetected.

    Parameters
    ----------
    stream : bytes
    decode : callable
        Decodes a stream to pixels.
    pixels : ndarray, optional
        The result of ``decode(stream)``, if the caller has it already.
    """
    stream = stream.rstrip(b"\0\xff")
    if _read_frame_type(stream)[0] not in _HUFFMAN_FRAMES or not stream.endswith(END_MARKER):
        return
    extended = stream.removesuffix(END_MARKER) + _FILLER + END_MARKER
    if not np.array_equal(decode(stream) if pixels is None else pixels, decode(extended)):
        raise ValueError("a JPEG scan ends before its last pixel")


def _read_frame_type(stream: bytes) -> tuple[int | None, bool]:
    """Return the Huffman frame marker, if any, and whether the first scan has all components."""
    offset, frame_marker, component_count = 2, None, None
    while offset + 10 <= len(stream) and stream[offset] == 0xFF:
        marker, size = _SEGMENT_HEADER.unpack_from(stream, offset)
        if marker in _HUFFMAN_FRAMES:
            frame_marker, component_count = marker, stream[offset + 9]
        if marker == _START_OF_SCAN:
            return frame_marker, stream[offset + 4] == component_count
        offset += 2 + size
    return None, False
