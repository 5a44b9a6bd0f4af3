import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from pydicom import uid
from pydicom.encaps import encapsulate

from classifier_core.datasets import Picture
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image
from classifier_core.images.picture import crop_image
from classifier_core.images.previews import render_preview
from tests.core.file_helpers import encode_tiff

RAMP = np.linspace(300, 4095, 32 * 32).reshape(32, 32).astype(np.uint16)


def decode_pixels(data):
    (frame,) = decode_image(data).frames
    return frame.pixels


@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "TIFF", "WEBP"])
def test_lossless_formats_give_the_same_pixels(factory, kind):
    pixels = factory.generate_noise()
    assert_array_equal(decode_pixels(factory.encode_image(pixels, kind, lossless=True)), pixels)


def test_a_16_bit_ramp_survives_decoding_and_its_preview(factory):
    for data in (
        encode_tiff(RAMP, byteorder="<"),
        encode_tiff(RAMP, byteorder=">"),
        factory.encode_image(RAMP),
    ):
        assert_array_equal(decode_pixels(data), RAMP)
    hot = RAMP.copy()
    hot[0, 0] = 65535
    shown = np.asarray(
        Image.open(io.BytesIO(render_preview(decode_image(encode_tiff(hot)).frames[0])))
    )
    assert len(np.unique(shown)) > 250


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("shape", "expected_size"), [((2, 500), (96, 1)), ((500, 2), (1, 96)), ((3, 5), (5, 3))]
)
def test_preview_of_a_thin_image_with_tiny_values_is_encoded(shape, expected_size):
    values = np.linspace(0, 1e-38, shape[0] * shape[1], dtype=np.float32).reshape(shape)
    preview = render_preview(decode_image(encode_tiff(values)).frames[0], 96)
    assert Image.open(io.BytesIO(preview)).size == expected_size


def test_16_bit_colour_png_keeps_all_its_bits():
    colour = np.dstack([RAMP, RAMP[::-1], RAMP.T]).copy()
    assert_array_equal(decode_pixels(imagecodecs.png_encode(colour)), colour)


def test_nan_in_a_float_tiff_is_replaced_and_reported():
    values = np.linspace(-3, 900, 64, dtype=np.float32).reshape(8, 8)
    values[3, 3] = np.nan
    decoded = decode_image(encode_tiff(values))
    assert decoded.frames[0].pixels[3, 3] == -3
    assert "NaN" in decoded.notes[0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(factory, kind, orientation):
    image = Image.fromarray(np.add.outer(np.arange(20) * 6, np.arange(40) * 2).astype(np.uint8))
    image.getexif()[0x0112] = orientation
    data = factory.encode_image(image, kind, exif=image.getexif())
    assert_allclose(decode_pixels(data), np.asarray(ImageOps.exif_transpose(image)), atol=3)


def test_colours_under_full_transparency_do_not_matter(factory):
    first = np.dstack([factory.generate_noise() for _ in range(4)])
    first[:16, :, 3] = 0
    second = first.copy()
    second[:16, :, :3] = 255
    assert_array_equal(
        decode_pixels(factory.encode_image(first)), decode_pixels(factory.encode_image(second))
    )
    assert decode_pixels(factory.encode_image(first))[:16].max() == 0


def test_the_order_of_a_palette_does_not_matter(factory):
    palette = factory.generator.integers(0, 256, (256, 3), dtype=np.uint8)
    indices, order = factory.generate_noise(), factory.generator.permutation(256)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[indices])
    image.putpalette(palette[order].tobytes())
    for kind in ("PNG", "TIFF"):
        assert_array_equal(decode_pixels(factory.encode_image(image, kind)), palette[indices])


def test_heic_is_recognised_by_content(factory):
    data = (Path(__file__).parent / "halves.heic").read_bytes()
    dataset = factory.read_dataset({"photo.jpg": data})
    pixels = dataset.store.load_image(dataset.items[0].digest).pixels
    assert decode_image(data).file_type == "HEIC"
    assert_allclose([pixels[32, 8], pixels[32, 56]], [(200, 30, 30), (30, 30, 200)], atol=8)


def test_cut_and_empty_files_are_rejected_by_name_and_the_rest_import(factory):
    jpeg = factory.encode_image(factory.generate_noise(256, 256), "JPEG")
    extra = {"a/cut.jpg": jpeg[: len(jpeg) * 6 // 10], "a/0.png": b"", "a/t.jpg": jpeg + bytes(16)}
    dataset = factory.read_dataset(factory.encode_two_classes() | extra)
    reasons = {skipped.file: skipped.reason for skipped in dataset.rejected}
    assert reasons.keys() == {"a/cut.jpg", "a/0.png"}
    assert "cut short" in reasons["a/cut.jpg"]
    assert "empty" in reasons["a/0.png"]
    assert dataset.class_counts == {"a": 7, "b": 6}


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(factory, side):
    data = bytearray(factory.encode_image())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UnreadableImageError, match="120 megapixels"):
        decode_image(bytes(data))


def test_tiff_channels_stay_together_and_slices_become_frames(factory):
    stack = factory.generator.integers(0, 4096, (5, 2, 8, 9), dtype=np.uint16)
    frames = decode_image(encode_tiff(stack, imagej=True, metadata={"axes": "ZCYX"})).frames
    assert len(frames) == 5
    assert_array_equal(frames[3].pixels[..., :2], np.moveaxis(stack[3], 0, -1))


def test_a_long_stack_is_sampled_evenly():
    stack = np.broadcast_to(np.arange(128, dtype=np.uint8)[:, None, None], (128, 8, 8))
    data = encode_tiff(stack, compression="lzw")
    assert [frame.pixels[0, 0] for frame in decode_image(data).frames] == list(range(1, 128, 2))
    middle = decode_image(data, max_frames=1)
    assert (middle.frame_numbers, middle.frame_count) == ([65], 128)


def test_white_is_zero_and_cmyk_tiffs_look_like_their_original(factory):
    grey, colour = factory.generate_noise(), np.dstack([factory.generate_noise() for _ in range(3)])
    assert_array_equal(decode_pixels(encode_tiff(255 - grey, photometric="miniswhite")), grey)
    cmyk = Image.fromarray(colour).convert("CMYK")
    assert_array_equal(decode_pixels(factory.encode_image(cmyk, "TIFF")), colour)


def test_monochrome1_is_inverted_exactly_once(factory):
    for data in (
        factory.encode_dicom(RAMP, "MONOCHROME2", 12),
        factory.encode_dicom(4095 - RAMP, "MONOCHROME1", 12),
        factory.encode_dicom(4095 - RAMP, "MONOCHROME1", 12, PresentationLUTShape="INVERSE"),
    ):
        (frame,) = decode_image(data).frames
        assert_array_equal(frame.pixels, RAMP)
        assert frame.depth == "12-bit"


def test_dicom_is_rescaled_and_its_window_serves_only_for_display(factory):
    stored = np.array([[0, 864, 1064, 1264, 4000]], np.uint16)
    tags = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
    (frame,) = decode_image(factory.encode_dicom(stored, bits=12, **tags)).frames
    assert_array_equal(frame.pixels, [[-1024, -160, 40, 240, 2976]])
    assert_allclose(frame.apply_display_window().to_unit_range(), [[0, 0, 0.5, 1, 1]], atol=0.003)


def test_a_dicom_palette_gives_the_colour_original(factory):
    palette = factory.generator.integers(0, 256, (256, 3), dtype=np.uint16)
    indices = factory.generate_noise()

    def add_palette(header):
        for channel in range(3):
            header.add_new(0x00281101 + channel, "US", [256, 0, 16])
            header.add_new(0x00281201 + channel, "OW", (palette[:, channel] * 257).tobytes())

    data = factory.encode_dicom(indices, "PALETTE COLOR", edit=add_palette)
    assert_array_equal(decode_pixels(data), palette[indices])


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (
            uid.JPEGLosslessSV1,
            lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=12),
        ),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k")),
    ],
)
def test_compressed_dicom_decodes_exactly(factory, syntax, encode):
    def set_pixel_data(header):
        header.file_meta.TransferSyntaxUID = syntax
        header.PixelData = encapsulate([bytes(encode(RAMP))])

    assert_array_equal(
        decode_pixels(factory.encode_dicom(RAMP, bits=12, edit=set_pixel_data)), RAMP
    )


def test_the_frames_of_a_clip_are_counted_from_its_header_and_share_a_fold(factory):
    grey = np.stack([factory.generate_noise() for _ in range(3)])
    colour = factory.generator.integers(0, 256, (5, 16, 16, 3), dtype=np.uint8)
    dataset = factory.read_dataset(
        {"a/grey": factory.encode_dicom(grey), "b/colour.dcm": factory.encode_dicom(colour, "RGB")}
    )
    assert dataset.class_counts == {"a": 3, "b": 5}
    assert len(set(dataset.compute_linked_groups())) == 2
    second = next(item for item in dataset.items if item.file == "a/grey#2")
    assert_array_equal(dataset.store.load_image(second.digest).pixels, grey[1])
    assert "several frames" in dataset.import_report.statements[0]


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (5, 7, 3)])
def test_serialising_an_image_is_lossless(factory, dtype, shape):
    values = (factory.generator.random(shape) * 200).astype(dtype)
    unpacked = Picture.from_bytes(Picture.from_array(values).to_bytes())
    assert_array_equal(unpacked.pixels, values.astype(np.float32))


def test_a_crop_is_clipped_to_its_image(factory):
    image = Picture.from_array(factory.generate_noise())
    assert_array_equal(crop_image(image, (-5, 30, 4, 99)).pixels, image.pixels[30:, :4])
    with pytest.raises(UnreadableImageError, match="no part"):
        crop_image(image, (40, 0, 50, 10))


@pytest.mark.shared_data
def test_real_files_decode_and_encodings_of_one_image_agree(shared):
    frames = {p.name: decode_image(p.read_bytes()).frames for p in (shared / "formats").glob("*/*")}
    for same in (
        ("OBXXXX1A.dcm", "OBXXXX1A_rle.dcm", "OBXXXX1A_expb.dcm"),
        ("US1_UNCR.dcm", "US1_J2KR.dcm"),
        ("color-pl.dcm", "color-px.dcm"),
    ):
        assert len({frames[name][0].digest for name in same}) == 1
    upright = frames["exif_orientation_1.jpg"][0].to_unit_range()
    for tag in (3, 5, 6, 8):
        assert (
            np.abs(frames[f"exif_orientation_{tag}.jpg"][0].to_unit_range() - upright).mean() < 0.02
        )
    assert (len(frames["emri_small.dcm"]), len(frames["mri_multipage.tif"])) == (10, 27)
    assert frames["speckles_16bit_bigendian.tif"][0].pixels.max() == 4095
