"""Large images are stored without loss or metadata, and features come from a reduced copy."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps

from classifier_core.datasets.pixels.margin_erasure import erase_margins
from classifier_core.datasets.pixels.store import PackWriter, PixelStore
from classifier_core.detection.framing import Framing
from classifier_core.errors import UnreadableImageError
from classifier_core.features.fusion.appearance import describe_size
from classifier_core.images.decoding import decode_image
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Picture
from classifier_core.inference.preprocessing import Preprocessor

NATIVE = Preprocessor(applies_display_window=False, channel_count=3, is_native=True)


@pytest.fixture(scope="module")
def photograph():
    levels = np.random.default_rng(0).integers(0, 256, (45, 50, 3), np.uint8)
    return Image.fromarray(levels).resize((1001, 901))


def encode_jpeg(image, **options):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "orientation", "options"),
    [
        ("RGB", 1, {}),
        ("RGB", 6, {"progressive": True}),
        ("RGB", 3, {"keep_rgb": True}),
        ("RGB", 5, {"subsampling": "4:2:2", "restart_marker_rows": 1}),
        ("L", 8, {}),
    ],
)
@pytest.mark.parametrize("size", [(1001, 901), (75, 50), (3, 2)])
def test_jpeg_is_stored_without_loss_or_metadata(photograph, size, mode, orientation, options):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist], exif[ExifTags.Base.Orientation] = "Jane Doe", orientation
    metadata = {"exif": exif, "comment": "Jane Doe", "xmp": b"<name>Jane Doe</name>"}
    data = encode_jpeg(photograph.resize(size).convert(mode), **metadata, **options)
    data += b"Jane Doe\xff\xd9"
    image = decode_image(data).frames[0]
    stored = image.to_bytes()
    assert b"Jane Doe" not in stored
    assert len(stored) < len(data) + image.reduced.pixels.nbytes
    expected = Picture.from_array(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))
    assert image.digest == Picture.from_bytes(stored).digest == expected.digest


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_truncated_jpeg_is_refused(photograph, options, ending):
    with pytest.raises(UnreadableImageError, match="cut short"):
        decode_image(encode_jpeg(photograph, **options)[:-3000] + ending)


def test_erased_margins_are_not_kept_in_the_stream_or_the_copy(photograph):
    image = decode_image(encode_jpeg(photograph)).frames[0]
    assert image.reduced.pixels[:40].any()
    stored = erase_margins(image, Margins(top=0.1)).to_bytes()
    assert not Picture.from_bytes(stored).pixels[:90].any()
    assert not Picture.from_bytes(stored, reduced=True).pixels[:45].any()


@pytest.mark.parametrize("margins", [Margins(), Margins(left=0.05, blank=True), Margins(top=0.3)])
def test_training_and_prediction_get_the_same_pixels(photograph, tmp_path, margins):
    image = decode_image(encode_jpeg(photograph)).frames[0]
    store = PixelStore(tmp_path)
    with PackWriter(store) as writer:
        writer.add_image(image)
        writer.commit({image.digest})
    preprocessor = Preprocessor(margins, applies_display_window=False, is_native=True)
    training_pixels = preprocessor.load_pixels(store, image.digest)
    original = margins.apply_to(image).pixels
    assert_allclose(np.exp(describe_size([training_pixels])), [sorted(original.shape[:2])], 1e-5)
    for export in (image.pixels, image.pixels.astype(np.uint16) * 257):
        assert_array_equal(preprocessor.apply(Picture.from_array(export)), training_pixels)


def test_copy_holds_the_means_of_blocks(photograph):
    expected = np.asarray(photograph)[:900, :1000].reshape(450, 2, 500, 2, 3).mean(axis=(1, 3))
    assert_allclose(NATIVE.apply(Picture.from_array(np.asarray(photograph))), expected, atol=0.5)


def test_earlier_models_crops_and_the_detector_get_the_original(photograph):
    image = Picture.from_array(np.asarray(photograph))
    assert_array_equal(Preprocessor().apply(image), image.pixels)
    assert_array_equal(NATIVE.apply_to_field(image), image.pixels)
    assert_array_equal(NATIVE.apply_to_crops(image, [(5, 7, 45, 37)])[0], image.pixels[7:37, 5:45])
    assert Framing(None, 900, 900, np.inf, 96).is_field(NATIVE.apply(image))
