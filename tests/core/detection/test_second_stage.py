import json

import numpy as np
import pytest
from scipy.stats import norm

from classifier_core.detection import second_stage
from classifier_core.detection.candidate_filter import (
    CandidateFilter,
    compute_candidate_features,
    select_threshold,
)
from classifier_core.detection.second_stage import HeldOutField, fit_second_stage
from classifier_core.detection.verifier import cut_crops
from classifier_core.features.backbones.weights import obtain_weights
from classifier_core.progress import ignore_progress
from classifier_core.serialization import deserialize_value, serialize_value
from tests.tiny_backbone import write_tiny_backbone

BOXES = np.array([[20.0 + 40 * index, 20, 36 + 40 * index, 36] for index in range(12)])


@pytest.fixture
def backbone(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(write_tiny_backbone(tmp_path / "backbone")))
    return obtain_weights().sha256


def draw_candidates(seed, colour_is_informative=True):
    """Return an image and its candidates, whose heat and shape do not identify the objects."""
    rng = np.random.default_rng(seed)
    is_match = rng.permutation(len(BOXES)) < 8
    image = np.full((56, 500, 3), 150, np.uint8)
    if colour_is_informative:
        for (x0, y0, x1, y1), is_object in zip(BOXES.astype(int), is_match, strict=True):
            image[y0:y1, x0:x1] = rng.integers(40, size=3)
            image[y0:y1, x0:x1, 0] += np.uint8(200 * is_object)
    features = compute_candidate_features(BOXES + 99, np.full(len(BOXES), 0.5), 999, 999)
    return image, HeldOutField(str(seed), seed, seed % 3, 8, BOXES, features, is_match)


def fit_on_candidates(backbone, **options):
    images, fields = zip(*(draw_candidates(seed, **options) for seed in range(6)), strict=True)
    return fit_second_stage(
        fields,
        lambda digest: images[int(digest)],
        backbone,
        np.random.default_rng(0),
        ignore_progress,
    )


def test_the_verifier_separates_candidates_that_differ_only_in_appearance(backbone):
    candidate_filter, verifier = fit_on_candidates(backbone)
    image, field = draw_candidates(99)
    scores = verifier.score_boxes(image, BOXES)
    indices = candidate_filter.select_indices(np.column_stack([field.features, scores]))
    assert sorted(indices) == list(np.flatnonzero(field.is_match))

    arrays = []
    stored = json.loads(json.dumps(serialize_value(verifier, arrays)))
    restored = deserialize_value(stored, arrays.__getitem__)
    assert restored.score_boxes(image, BOXES[3:4]) == pytest.approx(scores[3:4], abs=1e-6)
    assert restored.score_boxes(image, BOXES[:0]).shape == (0,)


def test_a_verifier_that_does_not_raise_held_out_f1_is_discarded(backbone):
    assert fit_on_candidates(backbone, colour_is_informative=False)[1] is None


def test_crops_are_read_from_few_fields_when_candidates_exceed_the_limit(backbone, monkeypatch):
    monkeypatch.setattr(second_stage, "MAX_CANDIDATES", 30)
    assert len(fit_on_candidates(backbone)[1].regressor.landmarks) == 3 * len(BOXES)


def test_fields_without_candidates_give_a_filter_that_prefers_strong_peaks(backbone):
    features = compute_candidate_features(BOXES[:2], np.array([0.9, 0.1]), 999, 999)
    fields = [HeldOutField("", 0, 0, 3, BOXES[:0], features[:0], np.zeros(0, bool))]
    candidate_filter, verifier = fit_second_stage(
        fields, None, backbone, np.random.default_rng(0), ignore_progress
    )
    assert verifier is None
    assert list(candidate_filter.select_indices(features)) == [0]


def test_a_crop_repeats_the_edge_pixels_outside_the_image():
    image = np.arange(12).reshape(3, 4)
    (crop,) = cut_crops(image, np.array([[2.5, -0.5, 4.5, 1.5]]))
    assert crop.tolist() == [[2, 3, 3], [2, 3, 3], [6, 7, 7]]


def test_the_candidate_filter_rejects_strong_peaks_of_the_wrong_size():
    rng = np.random.default_rng(0)
    is_object = rng.random(200) < 0.5
    corners = np.column_stack([50 + 40 * np.arange(200), np.full(200, 50)])
    boxes = np.hstack([corners, corners + np.where(is_object, 16, 6)[:, None]])
    features = compute_candidate_features(
        boxes, np.sort(rng.uniform(0.4, 0.8, 200))[::-1], 9000, 200
    )
    candidate_filter, f1 = CandidateFilter.fit(features, is_object, np.ones(200), is_object.sum())
    assert sorted(candidate_filter.select_indices(features)) == list(np.flatnonzero(is_object))
    assert f1 > 0.99


def test_the_threshold_lies_midway_between_false_and_true_peaks():
    log_odds, is_match = np.array([-3, -1.0, 2, 3]), np.array([False, False, True, True])
    assert select_threshold(log_odds, is_match, n_true=2) == pytest.approx((0.5, 1), abs=0.05)


def test_the_threshold_gives_an_unbiased_count_of_overlapping_distributions():
    quantiles = norm.ppf((np.arange(2000) + 0.5) / 2000)
    log_odds, is_match = np.append(quantiles + 1, quantiles - 1), np.arange(4000) < 2000
    threshold, _ = select_threshold(log_odds, is_match, n_true=2000)
    assert (log_odds >= threshold).sum() == pytest.approx(2000, rel=0.01)


def test_objects_without_boxes_are_not_discarded_to_match_the_count():
    rng = np.random.default_rng(0)
    is_object = np.arange(2000) < 1000
    is_match = is_object & (rng.random(2000) < 0.8)
    log_odds = rng.normal(np.where(is_object, 2, -2), 0.4)
    threshold, _ = select_threshold(log_odds, is_match, n_true=is_match.sum())
    assert (log_odds[is_object] >= threshold).mean() > 0.9


def test_the_count_includes_objects_without_boxes_when_distributions_overlap():
    quantiles = norm.ppf((np.arange(2000) + 0.5) / 2000)
    log_odds = np.append(quantiles + 1.5, quantiles - 1.5)
    is_match = (np.arange(4000) < 2000) & (np.arange(4000) % 10 != 0)
    threshold, _ = select_threshold(log_odds, is_match, n_true=1800)
    assert (log_odds >= threshold).sum() == pytest.approx(2000, rel=0.01)


def test_the_threshold_is_defined_when_the_strongest_candidates_have_no_match():
    log_odds, is_match = np.repeat([3, 1, -3.0], 4), np.repeat([False, True, False], 4)
    assert select_threshold(log_odds, is_match, n_true=4) == pytest.approx((-1, 2 / 3), abs=0.05)
