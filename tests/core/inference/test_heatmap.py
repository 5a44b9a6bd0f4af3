from io import BytesIO
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from classifier_core.features.function import FUNCTION_BLOCK, FunctionExtractor
from classifier_core.features.table import Features
from classifier_core.inference.heatmap import GRID_SIZE, compute_heatmap, render_overlay
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.method import Fusion


def generate_tissue(random, lesion=None):
    """Return a 64 x 64 noise texture, with a small striped patch centred on ``lesion``."""
    image = 120 + 90 * ndimage.gaussian_filter(random.normal(size=(64, 64)), 1.5)
    if lesion is not None:
        row, col = lesion
        image[row - 6 : row + 6, col - 6 : col + 6] += 45 * np.sin(1.3 * np.arange(12))
    return image.clip(0, 255).astype(np.uint8)


def find_peak(heat):
    return np.unravel_index(heat.argmax(), heat.shape)


def fit_lesion_predictor(method, random, image_count):
    rows = np.arange(image_count)
    images = [
        generate_tissue(random, random.integers(10, 54, 2) if row % 2 else None) for row in rows
    ]
    features = Features.from_images(method.build_extractors(), images)
    return method.fit(TrainingSet(features, rows % 2, 2, rows, rows % 3, seed=0)).predictor


def assert_lesions_are_located(predictor, extractors, random):
    for lesion in [(12, 44), (44, 20), (36, 36)]:
        heat = compute_heatmap(
            generate_tissue(random, lesion),
            extractors,
            lambda features: predictor.predict(features).scores[:, 0, 1],
        )
        away = np.abs(np.indices(heat.shape).transpose(1, 2, 0) - np.array(lesion) // 8).max(axis=2)
        assert away[find_peak(heat)] <= 1
        assert heat[away > 2].mean() < 0.1


def compute_function_heatmap(image, score_image):
    extractor = FunctionExtractor(lambda pixels: [score_image(pixels)], "score")
    return compute_heatmap(image, [extractor], lambda rows: rows.read_block(FUNCTION_BLOCK)[:, 0])


def test_the_map_finds_the_planted_patch_that_a_trained_model_relies_on():
    random, method = np.random.default_rng(0), Fusion()
    predictor = fit_lesion_predictor(method, random, 120)
    assert_lesions_are_located(predictor, method.build_extractors(), random)


@pytest.mark.pretrained
def test_the_backbone_alone_finds_the_planted_patch_in_one_pass(monkeypatch):
    random, (method, _) = np.random.default_rng(0), Fusion(pretrained=True).resolve_options(64)
    learner = fit_lesion_predictor(method, random, 40).backbone_learner
    extractor = method.build_extractors()[1]
    monkeypatch.setattr(extractor, "compute_tokens", Mock(wraps=extractor.compute_tokens))
    assert_lesions_are_located(learner, [extractor], random)
    assert [len(call.args[0]) for call in extractor.compute_tokens.call_args_list] == [1, 1, 1]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(40, 80), (800, 1600, 3)])
def test_the_map_lies_over_the_spot_whatever_the_images_shape_and_type(shape, dtype):
    image = np.zeros(shape, dtype)
    image[shape[0] // 8 : shape[0] // 4, 6 * shape[1] // 8 : 7 * shape[1] // 8] = 200
    untouched = image.copy()

    def score_image(altered):
        assert (altered.dtype, altered.ndim) == (dtype, len(shape))
        return float(altered.max())

    heat = compute_function_heatmap(image, score_image)
    assert find_peak(heat) == (1, 6)
    assert (heat.min(), heat.max()) == (0, 1)
    np.testing.assert_array_equal(image, untouched)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (30, 30, 3)])
def test_a_score_that_ignores_the_image_gives_no_heat(shape):
    assert not compute_function_heatmap(np.full(shape, 9, np.uint8), lambda _: 1.0).any()


def test_the_overlay_keeps_the_shape_and_colours_only_the_hot_region():
    heat = np.zeros((GRID_SIZE, GRID_SIZE))
    heat[1, 6] = 1
    png = render_overlay(np.full((20, 40, 3), 90, np.uint8), heat, max_side=160)
    pixels = np.asarray(Image.open(BytesIO(png))).astype(int)
    assert pixels.shape == (80, 160, 3)
    assert np.ptp(pixels[15, 130]) > 50
    assert np.ptp(pixels[40:], axis=2).max() == 0
