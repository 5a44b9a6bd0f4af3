import numpy as np
import pytest
from skimage.transform import resize

from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.layers import LayerExtractor, ZoomExtractor
from classifier_core.features.backbones.views import choose_view_side, compute_views
from classifier_core.features.table import Features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.method import Fusion


@pytest.fixture
def extractor(tiny_directory, monkeypatch):
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
    return LayerExtractor(Checkpoint.from_directory(tiny_directory).sha256, 84)


def generate_image(seed, channel_count=3, side=40):
    coarse = np.random.default_rng(seed).uniform(20, 120, (5, 5, channel_count))
    return resize(coarse, (side, side), order=3).astype(np.float32)


@pytest.mark.parametrize(
    ("median_side", "expected"), [(28, 84), (56, 84), (57, 112), (128, 168), (4000, 168)]
)
def test_small_crops_get_a_smaller_view(median_side, expected):
    assert choose_view_side(median_side) == expected


def test_a_full_view_has_the_publishers_normalisation():
    image = generate_image(0, side=168)
    expected = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(
        compute_views(image, 168, is_crop=False)[0], expected.transpose(2, 0, 1), atol=1e-3
    )


def test_a_crops_view_ignores_exposure_and_background_colour():
    image = generate_image(0)
    dim_image = image / 4 + np.float32([30, 0, 10])
    np.testing.assert_allclose(
        compute_views(dim_image, 84, is_crop=True),
        compute_views(image, 84, is_crop=True),
        atol=0.04,
    )


@pytest.mark.parametrize("channel", range(5))
def test_every_channel_reaches_the_features(extractor, channel):
    image = generate_image(0, 5)
    changed_image = image.copy()
    changed_image[..., channel] = image[::-1, :, channel]
    block = extractor.extract_batch([image, changed_image])["backbone_centre_4"]
    assert not np.array_equal(*block)


def test_the_zoomed_view_reads_only_the_centre(extractor):
    images = np.stack([generate_image(0, side=100)] * 3)
    images[1, :20], images[2, 20:22] = 0, 0
    block = ZoomExtractor(extractor.sha256).extract_batch(list(images))["backbone_zoom_mean_1"]
    assert [np.array_equal(row, block[0]) for row in block] == [True, True, False]


def test_features_do_not_depend_on_the_batch(extractor):
    images = [generate_image(seed, side=30 + seed) for seed in range(9)]
    batch = extractor.extract_all(images)
    for name, values in extractor.extract_features(images[4]).items():
        np.testing.assert_array_equal(values, batch[name][4])


def test_fusion_relies_on_the_learner_that_separates_the_classes(extractor):
    method = Fusion().resolve_options(40)[0]
    labels, groups = np.arange(80) % 2, np.arange(80)
    images = [generate_image(seed) for seed in groups]
    blocks = {}
    for each in method.build_extractors():
        blocks |= each.extract_all(images)
    for name in extractor.block_names:
        blocks[name] += 3 * blocks[name].std(axis=0) * labels[:, None]
    features, folds = Features.from_chunks(blocks), assign_folds(labels[:60], groups[:60], 3, 0)
    training = TrainingSet(features.select_rows(slice(60)), labels[:60], 2, groups[:60], folds, 0)
    predictor = method.fit(training).predictor
    assert predictor.backbone_fraction > 0.8
    np.testing.assert_array_equal(predictor.predict(features).labels[60:], labels[60:])
