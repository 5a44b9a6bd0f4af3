import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydantic import ValidationError
from sklearn.model_selection import PredefinedSplit

from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.patches import selection
from classifier_core.methods.patches.pfp_lhcinca import PfpLhcinca
from classifier_core.methods.patches.swin_lbp import SwinLbp
from classifier_core.serialization import deserialize_value, serialize_value

SMALL_SWIN = {"image_size": 48, "patch_sizes": (12, 16, 24), "max_features": 40}
SMALL_PFP = {
    "image_size": 64,
    "pyramid_levels": 3,
    "max_features": 60,
    "min_features": 10,
    "tuning_evaluations": 0,
}
PRESETS = [SwinLbp(**SMALL_SWIN), PfpLhcinca(**SMALL_PFP)]
each_preset = pytest.mark.parametrize("method", PRESETS, ids=lambda method: method.name)


def draw_striped_corners(labels, seed=0):
    """Noise, but for stripes in the top right corner, whose direction is the class."""
    images = np.random.default_rng(seed).integers(0, 80, (len(labels), 48, 48), np.uint8)
    row, col = np.indices((24, 24))
    for image, label in zip(images, labels, strict=True):
        wave = np.sin(1.2 * (row * np.cos(label) + col * np.sin(label)))
        image[:24, 24:] += (80 + 80 * wave).astype(np.uint8)
    return list(images)


def build_training_set(features, labels, n_folds=3, **overrides):
    rows = np.arange(len(labels))
    folds = assign_folds(labels, rows, n_folds, seed=0)
    fields = {"n_classes": labels.max() + 1, "groups": rows, "folds": folds, "seed": 0}
    return TrainingSet(features, labels, **fields | overrides)


def fit_stripes(method, labels=None, **overrides):
    labels = np.arange(36) % 3 if labels is None else labels
    features = Features.from_images(method.build_extractors(), draw_striped_corners(labels))
    return method.fit(build_training_set(features, labels, **overrides))


def generate_test_stripes(method):
    labels = np.arange(30) % 3
    return Features.from_images(
        method.build_extractors(), draw_striped_corners(labels, seed=1)
    ), labels


def test_swin_lbp_has_the_papers_layers_which_all_begin_with_the_whole_image():
    method = SwinLbp()
    features = Features.from_images(method.build_extractors(), [np.zeros((31, 27, 3), np.uint8)])
    layers = method.list_layers().values()
    widths = [sum(features.count_columns(grid.name) for grid in grids) for grids in layers]
    assert widths == method.compute_layer_widths() == [3835, 2183, 1534, 1003, 590, 295]
    assert {(grids[0].side, grids[0].feature_count) for grids in layers} == {(240, 59)}


def test_pfp_lhcinca_has_341_patches_of_292_features_with_lpq_in_bytes():
    method = PfpLhcinca()
    features = Features.from_images(method.build_extractors(), [np.zeros((300, 448), np.float32)])
    blocks = [features.read_block(grid.name) for grid in method.list_grids()]
    assert [sum(block.size for block in blocks)] == method.compute_layer_widths() == [341 * 292]
    assert sum(block.nbytes for block in blocks) == 341 * (256 + 4 * 36)


@each_preset
def test_a_preset_classifies_new_images_and_shows_where_the_evidence_lies(method):
    fit = fit_stripes(method)
    features, labels = generate_test_stripes(method)
    prediction = fit.predictor.predict(features)
    assert (prediction.labels == labels).mean() >= 0.9
    assert_array_equal(prediction.labels, prediction.parts[fit.details.chosen].labels)
    assert list(prediction.parts) == list(fit.inner.parts)
    quadrants = np.reshape(fit.details.feature_map, (2, 24, 2, 24)).sum(axis=(1, 3))
    assert quadrants[0, 1] > quadrants.sum() / 2


@each_preset
def test_a_stored_predictor_gives_the_same_scores(method):
    predictor, arrays = fit_stripes(method).predictor, []
    stored = deserialize_value(
        json.loads(json.dumps(serialize_value(predictor, arrays))), arrays.__getitem__
    )
    features, _ = generate_test_stripes(method)
    assert_array_equal(stored.predict(features).scores, predictor.predict(features).scores)


@each_preset
def test_the_result_does_not_depend_on_the_number_of_cores(method, monkeypatch):
    scores = []
    for threads in "13":
        monkeypatch.setenv("PATCHLENS_THREADS", threads)
        scores.append(fit_stripes(method).inner.scores)
    assert_array_equal(*scores)


def test_swin_lbp_under_the_paper_protocol_reports_its_best_layer_or_vote():
    labels = np.random.default_rng(0).integers(0, 2, 40)
    method = SwinLbp(**SMALL_SWIN)
    features = Features.from_images(method.build_extractors(), draw_striped_corners(0 * labels))
    fit = method.fit(build_training_set(features, labels, refit=False, balance_classes=False))
    correct_counts = {name: (part.labels == labels).sum() for name, part in fit.inner.parts.items()}
    assert list(correct_counts) == [
        "12 px patches",
        "16 px patches",
        "24 px patches",
        "Vote of the best 3",
    ]
    assert (fit.inner.labels == labels).sum() == max(correct_counts.values())
    assert fit.predictor is None
    assert "5 passes over 40 images" in fit.details.facts["NCA (budget)"]


def test_pfp_lhcinca_reports_its_inca_curve_and_each_classifiers_tuning():
    method = PfpLhcinca(**SMALL_PFP | {"tuning_evaluations": 3})
    fit = fit_stripes(method)
    curve = fit.details.inca
    assert curve.sizes == list(range(10, 61))
    assert curve.chosen == curve.sizes[np.argmin(curve.errors)]
    assert list(fit.details.tuning) == ["kNN", "SVM", "Discriminant", "Naive Bayes", "Tree"]
    for trace in (tuning.trace for tuning in fit.details.tuning.values()):
        assert len(trace) == (trace.index(0) + 1 if 0 in trace else 3)
    assert len(fit.predictor.export_features(generate_test_stripes(method)[0])[0]) == curve.chosen


def test_on_pure_noise_the_paper_protocol_is_optimistic_and_validation_is_not():
    method = PfpLhcinca(**SMALL_PFP | {"max_features": 200, "min_features": 100})
    images = list(np.random.default_rng(0).integers(0, 256, (120, 64, 64), np.uint8))
    features, labels = Features.from_images(method.build_extractors(), images), np.arange(120) % 2
    paper = method.fit(
        build_training_set(features, labels, n_folds=10, refit=False, balance_classes=False)
    ).inner.labels
    validation = np.empty_like(labels)
    for train_rows, test_rows in PredefinedSplit(
        build_training_set(features, labels, n_folds=5).folds
    ).split():
        predictor = method.fit(
            build_training_set(features.select_rows(train_rows), labels[train_rows])
        ).predictor
        validation[test_rows] = predictor.predict(features.select_rows(test_rows)).labels
    assert (paper == labels).mean() > 0.85
    assert 0.35 < (validation == labels).mean() < 0.65


@pytest.mark.parametrize(
    "options",
    [
        {"selector": "none", "patch_sizes": (), "classifiers": ("knn", "tree", "network")},
        {"selector": "chi-square", "descriptors": ("hog",), "patch_sizes": ()},
        {"selector": "nca", "nca_solver": "full", "descriptors": ("lpq",), "patch_sizes": (24, 48)},
        {"selector": "inca", "min_features": 5, "classifiers": ("discriminant", "knn")},
        {"selector": "chi-square+inca", "max_features": 5000, "min_features": 5000},
        {"pyramid_levels": 2, "patch_sizes": (12, 24), "descriptors": ("lbp", "lpq", "hog")},
        {"tuning_evaluations": 5, "voting": False, "max_features": 1, "whole_image": False},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_parts_combine(options):
    method = SwinLbp(**SMALL_SWIN | options)
    fit = fit_stripes(method)
    features, labels = generate_test_stripes(method)
    prediction = fit.predictor.predict(features)
    assert (prediction.labels == labels).mean() > 0.55
    assert prediction.scores.shape == (30, len(method.list_layers()) * len(method.classifiers), 3)
    names, values = fit.predictor.export_features(features)
    assert values.shape == (30, len(set(names)))
    assert ("majority voting" in method.describe_settings()) == (
        "Vote of the best 3" in prediction.parts
    )


def test_an_exported_features_name_says_where_its_value_came_from():
    method = SwinLbp(**SMALL_SWIN | {"patch_sizes": (12,), "whole_image": False})
    features, _ = generate_test_stripes(method)
    names, values = fit_stripes(method).predictor.export_features(features)
    block, location = names[-1].split("_row")
    row, col, bin_index = map(int, location.replace("col", "").replace("bin", "").split("_"))
    assert_array_equal(
        values[:, -1], features.read_block(block)[:, (4 * row + col) * 59 + bin_index]
    )


def test_adding_a_descriptor_or_changing_later_steps_reuses_extracted_features():
    changed = SwinLbp(descriptors=("hog", "lbp"), selector="chi-square", classifiers=("knn",))
    assert SwinLbp().build_extractors()[0].key == changed.build_extractors()[1].key


@each_preset
def test_all_black_images_give_a_model_whose_scores_stay_finite_on_real_ones(method):
    features = Features.from_images(method.build_extractors(), [np.zeros((20, 20), np.uint8)] * 24)
    fit = method.fit(build_training_set(features, np.arange(24) % 2))
    assert np.isfinite(fit.inner.scores).all()
    assert np.isfinite(fit.predictor.predict(generate_test_stripes(method)[0]).scores).all()


@each_preset
@pytest.mark.parametrize(
    "labels",
    [np.arange(120) % 30, np.array([0, 0, 1, 1]), np.array([0] * 12 + [2] * 12 + [3])],
    ids=["thirty classes", "four images", "classes missing from the fit and from a fold"],
)
def test_degenerate_classes_give_a_score_for_each_and_only_known_labels(method, labels):
    fit = fit_stripes(method, labels)
    prediction = fit.predictor.predict(generate_test_stripes(method)[0])
    assert prediction.scores.shape[2] == labels.max() + 1
    assert np.isfinite(prediction.scores).all()
    assert set(prediction.labels) <= set(labels)


def test_on_many_rows_selection_uses_a_sample_and_says_so(monkeypatch):
    monkeypatch.setattr(selection, "MAX_NCA_ROWS", 30)
    monkeypatch.setattr(selection, "MAX_INCA_ROWS", 21)
    method = PfpLhcinca(**SMALL_PFP)
    fit = fit_stripes(method)
    assert "over 30 images" in fit.details.facts["NCA (budget)"]
    assert "on 21 images" in fit.details.facts["INCA"]
    assert min(fit.details.inca.errors) < 0.1


@each_preset
def test_progress_reaches_the_end_and_can_cancel(method):
    fractions = []
    fit_stripes(method, progress=fractions.append)
    assert min(fractions) >= 0
    assert max(fractions) == pytest.approx(1)

    def cancel_training(fraction):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        fit_stripes(method, progress=cancel_training)


def test_swin_lbp_expects_100_000_images_to_fit_in_8_gb():
    assert SwinLbp().estimate_memory(1_000, 7) < SwinLbp().estimate_memory(100_000, 7) < 8e9


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        (SwinLbp, {"patch_sizes": (30, 50)}, "Patches of 50 pixels do not tile .* multiple of 50"),
        (SwinLbp, {"patch_sizes": (2,)}, "greater than or equal to 3"),
        (PfpLhcinca, {"pyramid_levels": 6}, "at all 6 pyramid levels.* multiple of 512"),
        (PfpLhcinca, {"patch_sizes": ()}, "Nothing is described"),
        (SwinLbp, {"image_size": 60, "patch_sizes": (), "descriptors": ("hog",)}, "multiple of 16"),
        (PfpLhcinca, {"patch_sizes": (4,)}, "1,593,152 features an image"),
        (PfpLhcinca, {"selector": "none"}, "99,572 features.* Choose a feature selector"),
        (PfpLhcinca, {"max_features": 50}, "at least 100 features and at most 50"),
        (SwinLbp, {"classifiers": ()}, "at least 1 item"),
        (SwinLbp, {"descriptors": ()}, "at least 1 item"),
    ],
)
def test_settings_that_cannot_work_are_refused_with_the_reason(preset, options, message):
    with pytest.raises(ValidationError, match=message):
        preset(**options)


def test_a_size_or_descriptor_given_twice_counts_once():
    twice = SwinLbp(patch_sizes=(60, 60), descriptors=("lbp", "lbp"))
    assert twice == SwinLbp(patch_sizes=(60,))


def test_the_description_follows_the_settings():
    swin, pfp = SwinLbp().describe_settings(), PfpLhcinca(tuning_evaluations=30).describe_settings()
    assert "patches of 30, 40, 48, 60, 80 and 120 pixels" in swin
    assert "fixed settings" in swin
    assert "99,572 features" in pfp
    assert "at most 30 evaluations" in pfp
