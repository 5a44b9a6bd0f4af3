"""A truncated file is refused, unless only bytes that hold no pixels are missing."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image

STACK = np.random.default_rng(0).integers(0, 256, (3, 32, 32), dtype=np.uint8)
GREY, COLOUR = STACK[0], np.dstack(STACK)
DEEP = COLOUR.astype(np.uint16) * 13


def encode_tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **{"photometric": "minisblack"} | options)
    return buffer.getvalue()


def encode_with_pillow(file_type, frame_count=1, **options):
    first, *others = map(Image.fromarray, STACK[:frame_count])
    buffer = io.BytesIO()
    if others:
        options |= {"save_all": True, "append_images": others}
    first.save(buffer, file_type, **options)
    return buffer.getvalue()


def encode_dicom(factory, syntax, stream):
    def set_pixel_data(header):
        header.file_meta.TransferSyntaxUID = syntax
        header.PixelData = encapsulate([stream])

    return factory.encode_dicom(GREY, edit=set_pixel_data)


ENCODERS = {
    "tiff": lambda: encode_tiff(GREY),
    "tiff-strips": lambda: encode_tiff(GREY, rowsperstrip=4, compression="lzw"),
    "tiff-tiles": lambda: encode_tiff(GREY, tile=(16, 16)),
    "tiff-jpeg": lambda: encode_tiff(GREY, compression="jpeg"),
    "tiff-packbits": lambda: encode_tiff(GREY, compression="packbits"),
    "tiff-pages": lambda: encode_tiff(STACK, metadata=None, compression="zlib"),
    "tiff-shaped": lambda: encode_tiff(STACK),
    "tiff-truncated-stack": lambda: encode_tiff(STACK, truncate=True),
    "tiff-imagej": lambda: encode_tiff(STACK, imagej=True),
    "tiff-imagej-one-page": lambda: encode_tiff(STACK, imagej=True, truncate=True),
    "tiff-ome": lambda: encode_tiff(STACK, ome=True),
    "bigtiff": lambda: encode_tiff(STACK, bigtiff=True, byteorder=">"),
    "tiff-pillow": lambda: encode_with_pillow("TIFF", 3, compression="tiff_lzw"),
    "png-deep": lambda: imagecodecs.png_encode(DEEP),
    "jp2-deep": lambda: imagecodecs.jpeg2k_encode(DEEP),
    "avif-deep": lambda: imagecodecs.avif_encode(DEEP, bitspersample=12, speed=10),
    "ppm-deep": lambda: b"P6\n32 32\n4095\n" + DEEP.astype(">u2").tobytes(),
    "apng": lambda: encode_with_pillow("PNG", 3),
    "gif-frames": lambda: encode_with_pillow("GIF", 3),
} | {
    name: lambda name=name: encode_with_pillow(name)
    for name in ("PNG", "JPEG", "GIF", "BMP", "WEBP", "AVIF", "JPEG2000", "PPM")
}


def decode_digests(data):
    try:
        return [frame.digest for frame in decode_image(data).frames]
    except UnreadableImageError:
        return None


def list_misread_lengths(data):
    expected = decode_digests(data)
    assert expected
    lengths = {*range(20, len(data), len(data) // 60), *range(len(data) - 20, len(data))}
    return [n for n in sorted(lengths) if decode_digests(data[:n]) not in (None, expected)]


@pytest.mark.parametrize("name", ENCODERS)
def test_a_truncated_file_never_gives_other_pixels(name):
    assert list_misread_lengths(bytes(ENCODERS[name]())) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode),
        (uid.JPEGExtended12Bit, imagecodecs.jpeg8_encode),
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")),
    ],
)
def test_a_truncated_dicom_frame_is_refused(factory, syntax, encode):
    stream = bytes(encode(GREY))
    assert list_misread_lengths(encode_dicom(factory, syntax, stream)) == []
    with pytest.raises(UnreadableImageError, match="cut short"):
        decode_image(encode_dicom(factory, syntax, stream[: len(stream) * 3 // 4]))


@pytest.mark.parametrize("tag_name", ["TileOffsets", "TileByteCounts"])
def test_a_tiff_with_a_zeroed_tile_entry_is_refused(tag_name):
    data = bytearray(encode_tiff(GREY, tile=(16, 16), compression="zlib"))
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        struct.pack_into("<I", data, tiff.pages[0].tags[tag_name].valueoffset, 0)
    with pytest.raises(UnreadableImageError, match="damaged or cut short"):
        decode_image(bytes(data))


def list_early_ends(stream):
    """Return copies of a JPEG stream that end, with an end marker, within its last scan."""
    start = stream.rindex(b"\xff\xda") + 20
    lengths = np.linspace(start, len(stream) - 150, 12, dtype=int)
    return [stream[:length] + b"\xff\xd9" for length in lengths]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_whose_scan_ends_early_is_refused(factory, options, progressive):
    data = factory.encode_image(COLOUR, "JPEG", quality=95, progressive=progressive, **options)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    for trailer in (b"", b"\0", b"trailing data"):
        assert_array_equal(decode_image(data + trailer).frames[0].pixels, expected)
    stream = factory.encode_image(
        np.tile(COLOUR, (2, 2, 1)), "JPEG", progressive=progressive, **options
    )
    for truncated in list_early_ends(stream):
        assert decode_digests(truncated) is None


def test_a_progressive_jpeg_that_ends_at_a_restart_marker_is_refused(factory):
    data = factory.encode_image(COLOUR, "JPEG", progressive=True, restart_marker_rows=1)
    assert decode_digests(data[: data.rindex(b"\xff\xd1")] + b"\xff\xd9") is None


@pytest.mark.parametrize(
    ("syntax", "options"),
    [
        (uid.JPEGBaseline8Bit, {}),
        (uid.JPEGExtended12Bit, {}),
        (uid.JPEGLosslessSV1, {"lossless": True}),
    ],
)
def test_a_dicom_frame_whose_scan_ends_early_is_refused(factory, syntax, options):
    stream = bytes(imagecodecs.jpeg8_encode(GREY, **options))
    assert decode_digests(encode_dicom(factory, syntax, stream))
    for truncated in list_early_ends(stream):
        assert decode_digests(encode_dicom(factory, syntax, truncated)) is None


@pytest.mark.parametrize(
    "encode",
    [
        lambda: encode_tiff(STACK, compression="jpeg", rowsperstrip=16),
        lambda: encode_tiff(COLOUR, photometric="rgb", compression="jpeg", tile=(16, 16)),
        lambda: encode_with_pillow("TIFF", 3, compression="jpeg"),
    ],
    ids=["strips", "tiles", "shared-tables"],
)
def test_a_tiff_segment_whose_scan_ends_early_is_refused(encode):
    data = bytearray(encode())
    assert decode_digests(bytes(data))
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        end = tiff.pages[-1].dataoffsets[-1] + tiff.pages[-1].databytecounts[-1]
    data[end - 150 : end] = b"\xff\xd9".ljust(150, b"\0")
    assert decode_digests(bytes(data)) is None


def test_a_deep_jpeg_2000_whose_end_is_zeroed_is_refused():
    data = bytes(ENCODERS["jp2-deep"]())
    assert decode_digests(data[:-500] + bytes(500)) is None


def test_a_png_whose_pixel_checksum_fails_is_refused(factory):
    data = bytearray(factory.encode_image(Image.fromarray(COLOUR).convert("RGBA")))
    data[data.rindex(b"IEND") - 5] ^= 1
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode_image(bytes(data))
