"""Colour spaces, ICC profiles and bit depths, against the pixels that each file was made from."""

import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image
from classifier_core.inference.preprocessing import Preprocessor
from tests.core.file_helpers import encode_tiff

ROWS, COLUMNS = np.mgrid[:32, :48]
SRGB = np.dstack([220 - 2 * ROWS, 70 + 2 * COLUMNS, 60 + ROWS + COLUMNS]).astype(np.uint8)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE_PROFILE = imagecodecs.cms_profile("adobergb")


def convert_to_adobe_rgb(srgb):
    """Use the published formulae, as an oracle that is independent of lcms."""
    values = srgb / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    matrix = np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]])
    return (linear @ matrix.T) ** (256 / 563)


ADOBE = np.rint(convert_to_adobe_rgb(SRGB) * 255).astype(np.uint8)


def decode_pixels(data):
    return decode_image(data).frames[0].pixels


def encode_jp2_with_profile(pixels, profile):
    data = bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="jp2"))
    header, colour = data.index(b"jp2h") - 4, data.index(b"colr") - 4
    (header_size,), (old_size,) = (struct.unpack_from(">I", data, at) for at in (header, colour))
    box = struct.pack(">I4s3B", 11 + len(profile), b"colr", 2, 0, 0) + profile
    size = struct.pack(">I", header_size - old_size + len(box))
    return data[:header] + size + data[header + 4 : colour] + box + data[colour + old_size :]


def encode_bmp_with_profile(pixels, profile):
    rows = pixels[::-1, :, ::-1].tobytes()
    header = struct.pack("<IiiHHII32x", 124, 48, 32, 1, 24, 0, len(rows))
    header += struct.pack("<4s52xII4x", b"DEBM", 124 + len(rows), len(profile))
    return struct.pack("<2sI4xI", b"BM", 0, 138) + header + rows + profile


def compress_dicom(syntax, stream):
    def set_pixel_data(header):
        header.file_meta.TransferSyntaxUID = syntax
        header.PixelData = encapsulate([bytes(stream)])

    return set_pixel_data


@pytest.mark.parametrize(
    "file_type", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "RGBA", "JP2", "BMP", "DICOM"]
)
def test_adobe_rgb_is_converted_to_srgb(factory, file_type):
    options = {"icc_profile": ADOBE_PROFILE}
    encoders = {
        "JPEG": lambda: factory.encode_image(ADOBE, "JPEG", quality=100, subsampling=0, **options),
        "AVIF": lambda: factory.encode_image(
            ADOBE, "AVIF", quality=100, subsampling="4:4:4", **options
        ),
        "RGBA": lambda: factory.encode_image(Image.fromarray(ADOBE).convert("RGBA"), **options),
        "JP2": lambda: encode_jp2_with_profile(ADOBE, ADOBE_PROFILE),
        "BMP": lambda: encode_bmp_with_profile(ADOBE, ADOBE_PROFILE),
        "DICOM": lambda: factory.encode_dicom(ADOBE, "RGB", ICCProfile=ADOBE_PROFILE),
    }
    encode = encoders.get(
        file_type, lambda: factory.encode_image(ADOBE, file_type, lossless=True, **options)
    )
    assert np.abs(ADOBE.astype(int) - SRGB).mean() > 5
    assert np.abs(decode_pixels(encode()).astype(int) - SRGB).mean() < 1


def test_16_bit_adobe_rgb_is_converted_at_full_depth():
    deep = np.rint(convert_to_adobe_rgb(SRGB) * 65535).astype(np.uint16)
    for data in (
        encode_tiff(deep, iccprofile=ADOBE_PROFILE),
        encode_jp2_with_profile(deep, ADOBE_PROFILE),
    ):
        assert_allclose(decode_pixels(data) / 257, SRGB, atol=0.3)


def test_a_16_bit_export_with_a_profile_equals_its_8_bit_original():
    original, export = (
        decode_image(encode_tiff(pixels, iccprofile=ADOBE_PROFILE)).frames[0]
        for pixels in (ADOBE, ADOBE.astype(np.uint16) * 257)
    )
    assert_array_equal(Preprocessor().apply(export), original.pixels)


def test_srgb_and_grey_profiles_change_nothing(factory):
    assert_array_equal(decode_pixels(factory.encode_image(SRGB, icc_profile=SRGB_PROFILE)), SRGB)
    grey_profile = imagecodecs.cms_profile("gray", gamma=1.8)
    deep = factory.generate_noise().astype(np.uint16) * 13
    assert_array_equal(decode_pixels(encode_tiff(deep, iccprofile=grey_profile)), deep)
    assert_array_equal(decode_pixels(encode_jp2_with_profile(deep, grey_profile)), deep)


def test_a_damaged_profile_is_refused(factory):
    with pytest.raises(UnreadableImageError, match="ICC colour profile is damaged"):
        decode_image(factory.encode_image(SRGB, icc_profile=ADOBE_PROFILE[:100]))


@pytest.mark.parametrize("photometric", ["cielab", "icclab"])
@pytest.mark.parametrize("bit_count", [8, 16])
def test_lab_tiff_is_converted(photometric, bit_count):
    # The D50 coordinates of three sRGB colours, from Lindbloom's matrices.
    lab = np.array([[[54.29, 80.80, 69.89], [53.59, 0, 0], [38.50, -3.29, -31.14]]])
    step, max_value = 2 ** (bit_count - 8), 2**bit_count - 1
    if photometric == "cielab":
        stored = np.rint(lab * [max_value / 100, step, step]).astype(int) % (max_value + 1)
    else:
        stored = np.rint(np.add(lab, [0, 128, 128]) * [2.55 * step, step, step])
    data = encode_tiff(stored.astype(f"u{bit_count // 8}"), photometric=photometric)
    expected = [[[255, 0, 0], [128, 128, 128], [50, 94, 141]]]
    assert_allclose(decode_pixels(data) * (255 / max_value), expected, atol=4)


def test_ycbcr_tiff_is_converted(factory):
    ycbcr = Image.fromarray(SRGB).convert("YCbCr")
    assert_allclose(decode_pixels(factory.encode_image(ycbcr, "TIFF")), SRGB, atol=3)
    assert_allclose(decode_pixels(encode_tiff(SRGB, compression="jpeg")), SRGB, atol=6)


def test_a_raw_sensor_tiff_is_refused(factory):
    with pytest.raises(UnreadableImageError, match="CFA"):
        decode_image(encode_tiff(factory.generate_noise(), photometric="cfa"))


def test_white_is_zero_does_not_invert_alpha(factory):
    grey = factory.generate_noise()
    pixels = np.dstack([255 - grey, np.full_like(grey, 255)])
    data = encode_tiff(pixels, photometric="miniswhite", extrasamples=["unassalpha"])
    assert_array_equal(decode_pixels(data), grey)


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("marker", ["Adobe", "JFIF", "none", "JPEG-LS"])
def test_lossless_dicom_follows_its_photometric_interpretation(factory, photometric, marker):
    stored = convert_color_space(SRGB, "RGB", photometric)
    stream = imagecodecs.jpeg8_encode(stored, lossless=True, colorspace="RGB", outcolorspace="RGB")
    # An Adobe marker tells libjpeg that the components are RGB, and JFIF that they are YCbCr.
    assert stream[6:11] == b"Adobe"
    segment = {"Adobe": stream[2:18], "JFIF": b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"}
    stream = stream[:2] + segment.get(marker, b"") + stream[18:]
    edit = compress_dicom(uid.JPEGLosslessSV1, stream)
    if marker == "JPEG-LS":
        edit = compress_dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode(stored))
    assert_allclose(
        decode_pixels(factory.encode_dicom(stored, photometric, edit=edit)), SRGB, atol=1
    )


@pytest.mark.parametrize(("stream_dtype", "bits_stored"), [("u1", 16), ("u1", 8), ("u2", 8)])
def test_8_bit_jpeg_ls_in_16_allocated_bits(factory, stream_dtype, bits_stored):
    grey = factory.generate_noise()
    stream = imagecodecs.jpegls_encode(grey.astype(stream_dtype))
    edit = compress_dicom(uid.JPEGLSLossless, stream)
    data = factory.encode_dicom(grey.astype(np.uint16), bits=bits_stored, edit=edit)
    assert_array_equal(decode_pixels(data), grey)


@pytest.mark.parametrize(
    ("tags", "offset"),
    [
        ({"RescaleSlope": None, "RescaleIntercept": None}, 0),
        ({"RescaleSlope": None, "RescaleIntercept": -1024}, -1024),
        ({"RescaleIntercept": -1024}, -1024),
        ({"RescaleSlope": 1, "RescaleIntercept": None, "WindowCenter": None}, 0),
    ],
)
def test_an_empty_rescale_tag_has_its_default(factory, tags, offset):
    stored = factory.generate_noise().astype(np.uint16) * 13
    assert_array_equal(
        decode_pixels(factory.encode_dicom(stored, bits=12, **tags)), stored + float(offset)
    )


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(
    ("file_type", "bit_count"),
    [("pnm", 12), ("pnm", 16), ("jp2", 12), ("jp2", 16), ("j2k", 12), ("avif", 10), ("avif", 12)],
)
def test_deep_files_keep_their_values(factory, file_type, bit_count, channel_count):
    pixels = factory.generator.integers(
        0, 2**bit_count, (16, 24, channel_count), np.uint16
    ).squeeze()
    if file_type == "pnm":
        header = f"P{5 if channel_count == 1 else 6}\n# comment\n24 16\n{2**bit_count - 1}\n"
        data = header.encode() + pixels.astype(">u2").tobytes()
    elif file_type == "avif":
        data = imagecodecs.avif_encode(pixels, level=100, bitspersample=bit_count)
    else:
        data = imagecodecs.jpeg2k_encode(pixels, codecformat=file_type, bitspersample=bit_count)
    (frame,) = decode_image(bytes(data)).frames
    assert_array_equal(frame.pixels, pixels)
    assert frame.depth == f"{bit_count}-bit"
