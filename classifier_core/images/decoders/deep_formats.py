"""PNG, PNM, JPEG 2000 and AVIF above 8 bits, which Pillow would truncate or rescale."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from classifier_core.arrays import Array

PNG_BIT_DEPTH_OFFSET = 24
_PNM_SEPARATOR = rb"(?:\s|#[^\r\n]*+)++"
_PNM_HEADER = re.compile(rb"P([56])" + (_PNM_SEPARATOR + rb"(\d+)") * 3 + rb"\s")
_CODESTREAM_START = b"\xff\x4f\xff\x51"
_CODESTREAM_END = b"\xff\xd9"
#: Of the first component's Ssiz byte: the sign flag, and the bit count less one.
_CODESTREAM_DEPTH_OFFSET = 42
_AV1_HIGH_BIT_DEPTH, _AV1_TWELVE_BIT = 0x40, 0x20
_JP2_ICC_METHODS = (2, 3)


def decode_deep_pixels(data: bytes, file_type: str) -> tuple[Array, int] | None:
    """Return the stored values and their declared maximum; None if they have 8 bits or fewer."""
    import imagecodecs

    if file_type == "PNG" and data[PNG_BIT_DEPTH_OFFSET] == 16:
        return imagecodecs.png_decode(data), 65535
    if file_type == "PNM":
        return _decode_deep_pnm(data)
    if file_type == "JPEG 2000":
        codestream = data if data.startswith(_CODESTREAM_START) else _find_box(data, b"jp2c")
        bit_count = (codestream[_CODESTREAM_DEPTH_OFFSET] & 0x7F) + 1
        if bit_count > 8:
            if _CODESTREAM_END not in codestream:
                # An interrupted copy can leave zeros, which imagecodecs would decode as data.
                raise ValueError("the JPEG 2000 codestream has no end marker")
            # Given the container, imagecodecs would apply its ICC profile, even to grey values.
            source = codestream if read_jp2_profile(data) else data
            return imagecodecs.jpeg2k_decode(source), 2**bit_count - 1
    if file_type == "AVIF":
        # The meta box starts with four bytes of version and flags.
        properties = _find_box(_find_box(_find_box(data, b"meta")[4:], b"iprp"), b"ipco")
        flags = _find_box(properties, b"av1C")[2:3]
        if flags and flags[0] & _AV1_HIGH_BIT_DEPTH:
            pixels = imagecodecs.avif_decode(data, 0)
            if pixels.dtype != np.uint8:
                return pixels, 4095 if flags[0] & _AV1_TWELVE_BIT else 1023
    return None


def read_jp2_profile(data: bytes) -> bytes | None:
    """Return the ICC profile of a JP2 file, which Pillow does not report."""
    if data.startswith(_CODESTREAM_START):
        return None
    colour_box = _find_box(_find_box(data, b"jp2h"), b"colr")
    return colour_box[3:] if colour_box and colour_box[0] in _JP2_ICC_METHODS else None


def _decode_deep_pnm(data: bytes) -> tuple[Array, int] | None:
    header = _PNM_HEADER.match(data)
    if header is None:
        raise ValueError("invalid PNM header")
    magic_number, width, height, max_value = map(int, header.groups())
    if max_value <= 255:
        return None
    channel_count = 3 if magic_number == 6 else 1
    values = np.frombuffer(data, ">u2", width * height * channel_count, header.end())
    return values.astype(np.uint16).reshape(height, width, channel_count), max_value


def _find_box(data: bytes, box_type: bytes) -> bytes:
    """Return the content of the first ISO base media box of ``box_type``; empty if none."""
    spans = (span for found_type, span in iterate_boxes(data) if found_type == box_type)
    return data[next(spans, slice(0))]


def iterate_boxes(data: bytes) -> Iterator[tuple[bytes, slice]]:
    """Yield the type and the span of the content of each top-level ISO base media box."""
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = struct.unpack_from(">I4s", data, offset)
        header_size = 8
        if size == 1:
            (size,), header_size = struct.unpack_from(">Q", data, offset + 8), 16
        end = offset + max(size, header_size) if size else len(data)
        yield box_type, slice(offset + header_size, end)
        offset = end
