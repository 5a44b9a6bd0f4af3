"""Images keep more than three channels, and Fusion learns from each of them."""

import io
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from classifier_core.errors import UnreadableImageError, UntrainableError
from classifier_core.features.table import Features
from classifier_core.images.picture import MAX_CHANNELS, Picture
from classifier_core.images.previews import to_display_pixels
from classifier_core.inference import load_model
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.method import Fusion


def draw_cell(generator, channel_count, spotted_channel):
    """Return a disc in every channel, of random brightness, with spots in at most one."""
    y, x = np.indices((32, 32))
    disc = np.hypot(y - 16, x - 16) < generator.uniform(9, 13)
    levels = generator.uniform(0.5, 1.5, channel_count) * np.geomspace(20_000, 400, channel_count)
    pixels = disc[..., None] + generator.normal(0.3, 0.05, (32, 32, channel_count))
    for row, col in generator.integers(9, 23, (5, 2)) if spotted_channel is not None else ():
        pixels[..., spotted_channel] += 0.5 * (np.hypot(y - row, x - col) < 2)
    return (pixels * levels).clip(0, 65_535).astype(np.uint16)


def read_cells(factory, cells):
    files = {}
    for index, cell in enumerate(cells):
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, np.moveaxis(cell, 2, 0), imagej=True, metadata={"axes": "CYX"})
        files[f"{'ab'[index % 2]}/{index}.tif"] = buffer.getvalue()
    return factory.read_dataset(files)


def test_channels_are_stored_and_previewed_as_three_bands():
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 6), np.uint8)
    image = Picture.from_bytes(Picture.from_array(pixels).to_bytes())
    assert_array_equal(image.pixels, pixels)
    composite = pixels.reshape(9, 7, 3, 2).mean(axis=3)
    assert_allclose(to_display_pixels(image), composite, atol=0.5)
    # An earlier model, and one of a published method.
    for preprocessor in (Preprocessor(), Preprocessor(channel_count=6)):
        assert preprocessor.find_scale_mismatch(image) is None
        assert_allclose(preprocessor.apply(image), composite, atol=0.5)
    with pytest.raises(UnreadableImageError, match="65 channels, over the limit of 64"):
        Picture.from_array(np.zeros((4, 4, MAX_CHANNELS + 1)))


@pytest.mark.parametrize(("channel_count", "spotted_channels"), [(4, (0, 1)), (8, (None, 7))])
def test_fusion_learns_from_a_single_channel(factory, channel_count, spotted_channels):
    cells = [draw_cell(factory.generator, channel_count, c) for c in spotted_channels * 40]
    dataset = read_cells(factory, cells[:48])
    preprocessor = Preprocessor.fit(dataset, dataset.items, is_native=True)
    method = Fusion(pretrained=False)
    images = [preprocessor.apply(Picture.from_array(cell)) for cell in cells]
    features, rows = Features.from_images(method.build_extractors(), images), np.arange(48)
    training = TrainingSet(
        features.select_rows(rows), rows % 2, 2, groups=rows, folds=rows % 3, seed=0
    )
    output = method.fit(training).predictor.predict(features.select_rows(slice(48, None)))
    assert (output.labels == np.arange(32) % 2).mean() >= 0.95


@pytest.mark.parametrize(("expected", "actual"), [(5, 4), (5, 3), (3, 5)])
def test_another_channel_count_is_refused(expected, actual):
    preprocessor = Preprocessor(channel_count=expected, is_native=True)
    image = Picture.from_array(np.random.default_rng(0).integers(0, 256, (8, 8, actual), np.uint8))
    assert "made of 5 channels" in preprocessor.find_scale_mismatch(image)


def test_mixed_channel_counts_are_not_trained_on(factory):
    dataset = read_cells(factory, [draw_cell(factory.generator, n, None) for n in (4, 4, 4, 5)])
    with pytest.raises(UntrainableError, match=r"b/3\.tif” is made of 5 channels"):
        Preprocessor.fit(dataset, dataset.items)


@pytest.mark.parametrize(("channels", "is_merged"), [("merge", True), ("separate", False)])
def test_prediction_reads_channel_files_as_training_did(factory, example_run, channels, is_merged):
    files = {
        f"{label}/f{index}_{colour}.png": factory.encode_image(factory.generate_noise())
        for index, label in enumerate("ab")
        for colour in ("red", "green", "blue")
    }
    dataset = factory.read_dataset(files, channels=channels)
    preprocessor = Preprocessor.fit(dataset, dataset.items)
    model = load_model(example_run.results_directory / "model.zip")
    model = replace(model, pipeline=replace(model.pipeline, preprocessor=preprocessor))
    predictions = model.answer_files(sorted(factory.write_tree(files).glob("a/*.png")))
    actual = ["channels of one image" in (prediction.note or "") for prediction in predictions]
    assert actual == [is_merged] * 3
