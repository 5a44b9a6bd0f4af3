import json

import numpy as np
import pytest
from scipy import ndimage

from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion import learners
from classifier_core.methods.fusion.method import Fusion
from classifier_core.serialization import deserialize_value, serialize_value


def generate_texture(rng, grain=1.5, side=40):
    noise = ndimage.gaussian_filter(rng.normal(size=(side, side)), grain)
    return 110 + 20 * noise / noise.std()


def draw_grain_class(rng, label, group):
    """Each specimen has an exposure and a tint of its own, and the dim ones are noisy."""
    gain = np.random.default_rng(group).uniform(0.1, 1) * np.ones(3)
    gain *= np.random.default_rng(group + 99).uniform(0.6, 1, 3)
    return generate_texture(rng, 1.2 + label)[..., None] * gain + rng.normal(size=(40, 40, 3))


def draw_colour_class(rng, label, group):
    return generate_texture(rng)[..., None] + [12 * label, 0, -12 * label]


def draw_brightness_class(rng, label, group):
    return generate_texture(rng) + 40 * label


def draw_size_class(rng, label, group):
    return ndimage.zoom(generate_texture(rng, 3), rng.uniform(1, 1.2) + label / 2)


def draw_side_class(rng, label, group):
    image = generate_texture(rng)
    image[15:25, 4:14] += 60
    return np.fliplr(image) if label else image


def draw_uninformative_class(rng, label, group):
    return generate_texture(rng, np.random.default_rng(group).uniform(1, 3))


def generate_dataset(draw, n_groups=12, per_group=4, first_group=0, method=None):
    rng = np.random.default_rng(first_group)
    groups = first_group + np.repeat(np.arange(n_groups), per_group)
    images = [draw(rng, group % 2, group).clip(0, 255).astype(np.uint8) for group in groups]
    return Features.from_images((method or Fusion()).build_extractors(), images), groups % 2, groups


def fit_fusion(features, labels, groups, n_classes=2, method=None, **options):
    folds = assign_folds(labels, groups, 3, 0)
    return (method or Fusion()).fit(
        TrainingSet(features, labels, n_classes, groups, folds, 0, **options)
    )


def score_new_groups(fitted, draw, n_groups=20):
    features, labels, _ = generate_dataset(draw, n_groups, per_group=2, first_group=100)
    return np.mean(fitted.predictor.predict(features).labels == labels)


@pytest.mark.parametrize(
    "draw",
    [draw_grain_class, draw_colour_class, draw_brightness_class, draw_size_class, draw_side_class],
)
def test_one_default_finds_whichever_kind_of_difference_there_is(draw):
    assert score_new_groups(fit_fusion(*generate_dataset(draw)), draw) >= 0.9


def test_an_obvious_colour_difference_is_found_from_two_specimens_a_class():
    assert (
        score_new_groups(fit_fusion(*generate_dataset(draw_colour_class, 4, 6)), draw_colour_class)
        >= 0.9
    )


def test_colour_that_only_identifies_the_specimen_is_left_out():
    assert (
        "colour"
        not in fit_fusion(*generate_dataset(draw_grain_class)).details.facts["Weight of each block"]
    )


def test_patients_with_a_private_texture_and_an_arbitrary_label_score_at_chance():
    assert (
        0.3
        < score_new_groups(
            fit_fusion(*generate_dataset(draw_uninformative_class, 20)),
            draw_uninformative_class,
            60,
        )
        < 0.7
    )


def test_rows_beyond_the_landmarks_are_still_learnt_from(monkeypatch):
    monkeypatch.setattr(learners, "MAX_LANDMARKS", 16)
    fitted = fit_fusion(*generate_dataset(draw_grain_class, 20))
    assert len(fitted.predictor.regressor.landmarks) == 16
    assert score_new_groups(fitted, draw_grain_class) >= 0.9


def test_a_class_that_training_lacks_is_never_predicted():
    features, labels, groups = generate_dataset(draw_grain_class, 4, 3)
    fitted = fit_fusion(features, 2 * labels, groups, n_classes=3)
    prediction = fitted.predictor.predict(generate_dataset(draw_size_class, 4, 3)[0])
    assert prediction.scores.shape == (12, 1, 3)
    assert 1 not in prediction.labels


@pytest.mark.parametrize("n_groups", [2, 8])
def test_all_black_images_fit_and_favour_no_class(n_groups):
    features, labels, groups = generate_dataset(lambda *_: np.zeros((9, 9)), n_groups, 1)
    scores = fit_fusion(features, labels, groups).predictor.predict(features).scores
    np.testing.assert_allclose(scores, 0.5, atol=0.02)


def test_the_result_does_not_depend_on_the_cores_and_survives_storage(monkeypatch):
    features, labels, groups = generate_dataset(draw_grain_class)
    predictors = []
    for threads in ("1", "3"):
        monkeypatch.setenv("PATCHLENS_THREADS", threads)
        predictors.append(fit_fusion(features, labels, groups).predictor)
    arrays = []
    stored = json.loads(json.dumps(serialize_value(predictors[1], arrays)))
    restored = deserialize_value(stored, arrays.__getitem__)
    np.testing.assert_array_equal(
        predictors[0].predict(features).scores, restored.predict(features).scores
    )


def test_progress_rises_to_one_and_can_cancel():
    data, fractions = generate_dataset(draw_grain_class, 6, 2), []
    fit_fusion(*data, progress=fractions.append)
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)
    with pytest.raises(ZeroDivisionError):
        fit_fusion(*data, progress=lambda fraction: 1 / 0)


def test_exported_features_are_named_by_block():
    features, labels, groups = generate_dataset(draw_colour_class)
    names, values = fit_fusion(features, labels, groups).predictor.export_features(features)
    assert values.shape == (len(labels), len(set(names)))
    np.testing.assert_array_equal(
        values[:, names.index("colour_3")], features.read_block("colour")[:, 3]
    )
