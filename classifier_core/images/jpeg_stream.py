"""A JPEG file reduced to the segments that determine its pixels.

It is a tenth of the size of the losslessly compressed pixels, and needs no compression.
"""

import re
import struct
from collections.abc import Iterator

from classifier_core.arrays import Array

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _JFIF, _ADOBE = 0xDA, 0xE0, 0xEE
#: Frame headers, Huffman tables, quantisation tables, the restart interval and scans.
_PIXEL_MARKERS = {0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, _START_OF_SCAN}
_METADATA_MARKERS = {*range(0xE0, 0xF0), 0xFE}
#: libjpeg infers the colour space from these two segments, so neutral ones replace them.
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\x01\x01\0\0\x01\0\x01\0\0"
_PLAIN_ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")


def strip_metadata(data: bytes) -> bytes | None:
    """Return ``data`` without application segments, comments and all that follows the image.

    That removes EXIF, XMP, IPTC, profiles, thumbnails and appended previews or videos. The result
    is None if ``data`` has an unknown segment or no end marker.
    """
    parts = [_START_OF_IMAGE]
    for marker, segment in _iterate_segments(data):
        if segment == _END_OF_IMAGE:
            return b"".join([*parts, segment])
        if marker in _PIXEL_MARKERS:
            parts.append(segment)
        elif marker == _JFIF and segment.startswith(b"JFIF\0", 4) and len(segment) >= 18:
            parts.append(_PLAIN_JFIF)
        elif marker == _ADOBE and segment.startswith(b"Adobe", 4) and len(segment) >= 16:
            parts.append(_PLAIN_ADOBE + segment[15:16])
        elif marker not in _METADATA_MARKERS:
            break
    return None


def decode_stream(stream: bytes) -> Array:
    """Return the grey or RGB pixels of ``stream``: those that Pillow gives, without its copies."""
    from imagecodecs import jpeg8_decode

    return jpeg8_decode(stream)


def _iterate_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each marker with its segment. A scan includes its entropy-coded data."""
    start = len(_START_OF_IMAGE)
    while data.startswith(b"\xff", start):
        if data.startswith(_END_OF_IMAGE, start):
            yield _END_OF_IMAGE[1], _END_OF_IMAGE
            return
        if start + 4 > len(data):
            return
        marker, size = struct.unpack_from(">xBH", data, start)
        end = start + 2 + size
        if marker == _START_OF_SCAN:
            end = match.start() if (match := _END_OF_SCAN.search(data, end)) else len(data)
        yield marker, data[start:end]
        start = end
