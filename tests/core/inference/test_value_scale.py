"""What a model sees depends on an image's values, never on its file format or dtype."""

import io
import itertools
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from classifier_core import load_model, train
from classifier_core.datasets import Picture
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.pixels.store import PackWriter, PixelStore
from classifier_core.errors import PatchlensError, UntrainableError
from classifier_core.format_migrations.archives import migrate_manifest
from classifier_core.images.decoding import decode_image
from classifier_core.images.margins import Margins
from classifier_core.images.picture import crop_image
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.serialization import deserialize_value, serialize_value

CT_TAGS = {"RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT_TISSUE = {"WindowCenter": 40, "WindowWidth": 400}


def encode_tiff(values, dtype):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values.astype(dtype))
    return buffer.getvalue()


def encode_12_bit_files(factory, values):
    """Return the same values, which lie in 0..4095, in every format and dtype that holds them."""
    values = values.astype(np.uint16)
    height, width = values.shape
    return {
        f"tiff-{t}": encode_tiff(values, t) for t in ("u2", ">u2", "i2", "u4", "i4", "f4", "f8")
    } | {
        "png": imagecodecs.png_encode(values),
        "pgm": f"P5\n{width} {height}\n4095\n".encode() + values.astype(">u2").tobytes(),
        "jp2-12": imagecodecs.jpeg2k_encode(values, bitspersample=12),
        "jp2-16": imagecodecs.jpeg2k_encode(values),
        "avif": imagecodecs.avif_encode(values, level=100, bitspersample=12, speed=10),
        "dicom-12": factory.encode_dicom(values, bits=12),
        "dicom-16": factory.encode_dicom(values, bits=16),
        "dicom-signed": factory.encode_dicom(values.astype(np.int16), bits=16),
        "dicom-window": factory.encode_dicom(values, bits=12, WindowCenter=900, WindowWidth=500),
        "dicom-inverted": factory.encode_dicom(4095 - values, "MONOCHROME1", 12),
        "dicom-rescaled": factory.encode_dicom(
            values * 2 + 20, bits=16, RescaleSlope=0.5, RescaleIntercept=-10
        ),
    }


def encode_8_bit_files(factory, values):
    """Return an 8-bit image and its exact exports."""
    values, wide = values.astype(np.uint8), values.astype(np.uint16)
    return {f"tiff-{t}": encode_tiff(values, t) for t in ("u1", "u2", "i2", "i4", "f4")} | {
        "png": factory.encode_image(values),
        "png-x257": imagecodecs.png_encode(wide * 257),
        "tiff-shifted": encode_tiff(wide << 8, "u2"),
        "tiff-float-x257": encode_tiff(wide * 257, "f4"),
        "tiff-unit": encode_tiff(values / 255, "f4"),
        "dicom-8": factory.encode_dicom(values),
        "dicom-window": factory.encode_dicom(values, WindowCenter=60, WindowWidth=50),
        "dicom-12": factory.encode_dicom(wide, bits=12),
        "dicom-12-full-range": factory.encode_dicom(
            np.rint(wide * (4095 / 255)).astype("u2"), bits=12
        ),
        "dicom-x257": factory.encode_dicom(wide * 257, bits=16),
    }


def decode_frame(data):
    return decode_image(bytes(data)).frames[0]


def fit_images(tmp_path, images, margins=None, test_count=0):
    store, items = PixelStore(tmp_path / "store"), []
    with PackWriter(store) as pack:
        for index, image in enumerate(images):
            pack.add_image(image)
            name = f"image{index}"
            items.append(
                Item(name, image.digest, name, image.width, image.height, depth=image.depth)
            )
        pack.commit({item.digest for item in items})
    dataset = Dataset(store, items, margins=margins or Margins())
    return Preprocessor.fit(dataset, items[test_count:], items[:test_count])


def generate_values(factory, low, high):
    return factory.generator.integers(low, high, (32, 32))


@pytest.mark.parametrize(
    ("encode_files", "low", "high"),
    [(encode_12_bit_files, 200, 3000), (encode_8_bit_files, 9, 220)],
)
def test_every_pair_of_formats_gives_the_same_model_input(
    factory, tmp_path, encode_files, low, high
):
    files = encode_files(factory, generate_values(factory, low, high))
    images = {name: decode_frame(data) for name, data in files.items()}
    margins = Margins(top=0.25, blank=True)
    trainings = {name: [image] for name, image in images.items()} | {"all": list(images.values())}
    preprocessors = {
        name: fit_images(tmp_path / str(index), training, margins)
        for index, (name, training) in enumerate(trainings.items())
    }
    expected = preprocessors["png"].apply(images["png"])
    assert expected[8:].std() > 50
    for pair in itertools.product(preprocessors, images):
        preprocessor, image = preprocessors[pair[0]], images[pair[1]]
        assert preprocessor.find_scale_mismatch(image) is None, pair
        assert_array_equal(preprocessor.apply(image), expected, str(pair))


VALUE_RANGES = {
    "8-bit": (0, 256),
    "12-bit": (0, 4096),
    "16-bit": (0, 65536),
    "hounsfield": (-1024, 2000),
    "unit": (0, 1),
}


def generate_image(factory, name):
    values = factory.generator.uniform(*VALUE_RANGES[name], (32, 32))
    dtype = {"8-bit": "u1", "unit": "f4", "hounsfield": "i2"}.get(name, "u2")
    return Picture.from_array(values.astype(dtype))


@pytest.mark.parametrize(("trained", "given"), list(itertools.product(VALUE_RANGES, repeat=2)))
def test_only_values_on_the_training_scale_are_accepted(factory, tmp_path, trained, given):
    preprocessor = fit_images(tmp_path, [generate_image(factory, trained) for _ in range(3)])
    mismatch = preprocessor.find_scale_mismatch(generate_image(factory, given))
    assert mismatch is None if trained == given else "another scale" in mismatch


@pytest.mark.parametrize("test_count", [0, 1])
@pytest.mark.parametrize(
    ("majority", "minority"),
    [("8-bit", "12-bit"), ("12-bit", "8-bit"), ("12-bit", "unit"), ("unit", "hounsfield")],
)
def test_training_on_two_scales_is_refused(factory, tmp_path, majority, minority, test_count):
    images = [generate_image(factory, name) for name in (minority, majority, majority)]
    with pytest.raises(UntrainableError, match=r"different scales.*image0"):
        fit_images(tmp_path, images, test_count=test_count)


def test_dim_training_images_are_not_taken_for_8_bit_ones(factory, tmp_path):
    dim, bright = (generate_values(factory, 0, high).astype("u2") for high in (200, 4000))
    preprocessor = fit_images(tmp_path, list(map(Picture.from_array, (dim, bright))))
    assert preprocessor.find_scale_mismatch(Picture.from_array(dim)) is None
    assert preprocessor.apply(Picture.from_array(dim)).max() < 14


@pytest.mark.parametrize(("scale", "expected_maximum"), [(1e-9, 255), (1e-30, 255), (1e-38, 0)])
def test_tiny_float_values_are_windowed_without_overflow(tmp_path, scale, expected_maximum):
    values = np.random.default_rng(0).random((2, 32, 32)) * scale
    images = [decode_frame(encode_tiff(each, "f4")) for each in values]
    pixels = fit_images(tmp_path, images).apply(images[0])
    assert pixels.max() == pytest.approx(expected_maximum, abs=1)


def test_a_stored_crop_is_scaled_as_its_image(factory, tmp_path):
    values = generate_values(factory, 0, 256).astype("f4")
    values[:8, :8] = factory.generator.uniform(0, 1, (8, 8))
    image = Picture.from_array(values)
    dark_crop = Picture.from_bytes(crop_image(image, (0, 0, 8, 8)).to_bytes())
    for preprocessor in (Preprocessor(), fit_images(tmp_path, [image])):
        assert preprocessor.find_scale_mismatch(dark_crop) is None
        assert_array_equal(preprocessor.apply(dark_crop), preprocessor.apply(image)[:8, :8])
    deep = generate_values(factory, 0, 4096).astype("u2")
    deep[:8, :8] //= 32
    assert Preprocessor().find_scale_mismatch(crop_image(Picture.from_array(deep), (0, 0, 8, 8)))


def load_format_1_preprocessor(depth, declared, window):
    state = serialize_value(Preprocessor(Margins(), depth, declared, window), [])
    del state["state"]["bounds"], state["state"]["applies_display_window"]
    state["object"] = "preparation"
    return deserialize_value(migrate_manifest({"content": state})["content"], None)


def compute_soft_tissue_view(stored):
    return np.rint(np.clip((stored - 1024 - 39.5) / 399 + 0.5, 0, 1) * 4095)


def test_a_format_1_model_of_windowed_dicom_still_sees_windowed_values(factory):
    preprocessor = load_format_1_preprocessor("12-bit", (0.0, 4095.0), (0.0, 4095.0))
    stored = generate_values(factory, 0, 2000).astype("u2")
    image = decode_frame(factory.encode_dicom(stored, bits=12, **CT_TAGS, **SOFT_TISSUE))
    image = Picture.from_bytes(image.to_bytes())
    expected = compute_soft_tissue_view(stored.astype(float)) * 255 / 4095
    assert preprocessor.find_scale_mismatch(image) is None
    assert_allclose(preprocessor.apply(image), expected, atol=0.1)
    assert "display window" in preprocessor.describe_display_window(image)
    for tags in ({"bits": 12}, {"bits": 16, **SOFT_TISSUE}):
        assert preprocessor.find_scale_mismatch(
            decode_frame(factory.encode_dicom(stored, **CT_TAGS, **tags))
        )


def test_a_model_trained_on_a_format_1_pack_applies_display_windows(factory, tmp_path):
    stored = generate_values(factory, 0, 2000).astype("u2")
    windowed = compute_soft_tissue_view(stored.astype(float)).astype("u2")
    old_image = replace(Picture.from_array(windowed, (0, 4095)), is_format_1=True)
    assert old_image.to_bytes().startswith(b"H")
    preprocessor = fit_images(tmp_path, [old_image])
    new_image = decode_frame(factory.encode_dicom(stored, bits=12, **CT_TAGS, **SOFT_TISSUE))
    assert_allclose(preprocessor.apply(new_image), preprocessor.apply(old_image), atol=0.1)


def test_format_1_models_follow_the_values(factory):
    values = generate_values(factory, 200, 3000)
    preprocessor = load_format_1_preprocessor("16-bit", (0.0, 65535.0), (200.0, 3000.0))
    for dtype in ("u2", "f4"):
        image = Picture.from_array(values.astype(dtype))
        assert preprocessor.find_scale_mismatch(image) is None
        assert_allclose(preprocessor.apply(image), (values - 200) * 255 / 2800, atol=0.01)
    assert preprocessor.find_scale_mismatch(Picture.from_array(factory.generate_noise()))

    of_exports = load_format_1_preprocessor("16-bit", (0.0, 65535.0), (2570.0, 51400.0))
    original = generate_values(factory, 10, 200)
    for data in encode_8_bit_files(factory, original).values():
        if not (image := decode_frame(data)).display_window:
            assert_allclose(of_exports.apply(image), (original - 10) * 255 / 190, atol=0.1)


def test_a_trained_model_labels_every_format_alike_and_refuses_another_scale(factory, tmp_path):
    def generate_class_values(label):
        return generate_values(factory, 100, {"dim": 1500, "bright": 3500}[label]).astype("u2")

    labels = ["dim", "bright"]
    source = factory.write_tree(
        {
            f"{label}/{index}.dcm": factory.encode_dicom(generate_class_values(label), bits=12)
            for label in labels
            for index in range(20)
        }
    )
    train(source, tmp_path / "result", method="fusion", folds=2)
    model = load_model(tmp_path / "result" / "model.zip")
    for label in labels:
        files = encode_12_bit_files(factory, generate_class_values(label))
        first, *others = model.answer([decode_frame(data) for data in files.values()])
        assert max(first.probabilities, key=first.probabilities.get) == label
        for prediction in others:
            assert prediction.label == first.label
            assert prediction.probabilities == pytest.approx(first.probabilities, abs=1e-4)

    rendering = Picture.from_array((generate_class_values("bright") >> 4).astype("u1"))
    for prediction in (
        *model.answer([rendering]),
        model.predict_field(rendering),
        model.predict_field(rendering, [(0, 0, 16, 16)]),
    ):
        assert (prediction.outcome, prediction.label, prediction.counts) == (
            "unfamiliar",
            None,
            None,
        )
        assert "another scale" in prediction.reason
    assert "another scale" in model.pipeline.predict_scores([rendering])[1][0]
    with pytest.raises(PatchlensError, match="another scale"):
        model.render_heatmap(rendering)


@pytest.mark.parametrize(
    ("window", "expected"), [((10.0, 200.0), [0, 51, 255]), ((0.0, 26214.0), [0, 127.5, 255])]
)
def test_the_self_check_image_is_prepared_as_in_format_1(window, expected):
    preprocessor = load_format_1_preprocessor("16-bit", (0.0, 65535.0), window)
    probe = Picture.from_array(np.array([[0, 51, 255]], np.uint8))
    assert_allclose(preprocessor.prepare_probe(probe), [expected], atol=0.01)
