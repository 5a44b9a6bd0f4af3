import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from classifier_core.annotations.geometry import match_boxes
from classifier_core.datasets.dataset import WholeField
from classifier_core.detection import detector as detector_module
from classifier_core.detection.candidate_filter import CandidateFilter
from classifier_core.errors import UntrainableError
from classifier_core.serialization import deserialize_value, serialize_value


def fit_on_fields(fields, groups=None, **options):
    records = [
        WholeField(str(index), str(index), *field.image.shape[1::-1])
        for index, field in enumerate(fields)
    ]
    boxes = [field.boxes for field in fields]
    groups = groups or range(len(fields))
    return detector_module.fit_detector(
        records, boxes, lambda digest: fields[int(digest)].image, groups, seed=0, **options
    )


@pytest.fixture(scope="module")
def detector(make_field):
    rng = np.random.default_rng(0)
    return fit_on_fields([make_field(rng, count) for count in [9] * 9 + [0] * 6])


@pytest.fixture
def field(make_field):
    return make_field(np.random.default_rng(1), 10)


def test_each_cell_of_a_new_field_is_detected_once_and_debris_is_not(detector, field):
    detected = detector.detect_unchecked(field.image)
    matched_indices = match_boxes(detected, field.boxes)
    assert sorted(matched_indices) == list(range(10))
    assert np.abs(np.subtract(detected, np.take(field.boxes, matched_indices, axis=0))).max() <= 4
    assert detector.detect_objects(field.image) == (detected, None)


def test_an_empty_field_is_in_distribution_and_has_no_boxes(detector, make_field):
    image = make_field(np.random.default_rng(2), 0).image
    assert detector.detect_objects(image) == ([], None)


def test_an_empty_field_of_another_size_is_ood(detector, make_field):
    assert detector.detect_objects(
        make_field(np.random.default_rng(2), 0, shape=(130, 160)).image
    ).ood_reason


def test_an_enormous_image_is_rejected_without_processing(detector):
    assert (
        "far larger"
        in detector.detect_objects(np.broadcast_to(np.uint8(0), (50_000, 50_000))).ood_reason
    )


def test_a_mosaic_is_counted_but_an_enlargement_is_refused(detector, make_field):
    mosaic = make_field(np.random.default_rng(4), 60, shape=(440, 500))
    assert sorted(match_boxes(detector.detect_objects(mosaic.image).boxes, mosaic.boxes)) == list(
        range(60)
    )
    enlarged = make_field(np.random.default_rng(4), 9, radius=24, shape=(440, 500))
    assert "larger" in detector.detect_objects(enlarged.image).ood_reason


@pytest.mark.parametrize("sigma", [2.5, 5, 12])
def test_a_blurred_field_is_ood_even_with_added_noise(detector, field, sigma):
    blurred = ndimage.gaussian_filter(field.image.astype(np.float32), (sigma, sigma, 0))
    assert detector.detect_objects(
        blurred + np.random.default_rng(0).normal(0, 2, blurred.shape)
    ).ood_reason


@pytest.mark.parametrize(("radius", "word"), [(6, "smaller"), (24, "larger")])
def test_another_magnification_at_the_same_size_is_ood(detector, make_field, radius, word):
    assert (
        word
        in detector.detect_objects(make_field(np.random.default_rng(3), 4, radius).image).ood_reason
    )


@pytest.mark.parametrize("shape", [(176, 224), (1, 1), (3, 900, 3)])
def test_a_blank_image_of_any_shape_is_ood(detector, shape):
    assert detector.detect_objects(np.zeros(shape, np.uint8)).ood_reason


def test_a_dark_field_image_is_ood_by_appearance(detector, field):
    assert "does not look like" in detector.detect_objects(255 - field.image).ood_reason


def test_a_deserialised_detector_detects_the_same_boxes(detector, field):
    arrays = []
    stored = json.loads(json.dumps(serialize_value(detector, arrays)))
    restored = deserialize_value(stored, arrays.__getitem__)
    assert restored.detect_objects(field.image) == (detector.detect_unchecked(field.image), None)


def test_the_thread_count_does_not_change_the_detector(make_field, monkeypatch):
    monkeypatch.setattr(detector_module, "MAX_STEPS", 4)
    rng = np.random.default_rng(0)
    fields, results = [make_field(rng, count) for count in (5, 5, 0, 5)], []
    for threads in "12":
        monkeypatch.setenv("PATCHLENS_THREADS", threads)
        serialize_value(fit_on_fields(fields), arrays := [])
        results.append(np.concatenate([array.ravel() for array in arrays]))
    assert np.array_equal(*results)


def test_one_small_grey_field_is_enough_to_train_on(make_field, monkeypatch):
    monkeypatch.setattr(detector_module, "MAX_STEPS", 4)
    field = make_field(np.random.default_rng(0), 1, shape=(50, 50))
    field.image, fractions = field.image[..., 0], []
    assert len(fit_on_fields([field], progress=fractions.append).networks) == 1
    assert max(fractions) > 0.9


def test_fields_without_any_box_are_refused(make_field):
    with pytest.raises(UntrainableError, match="No training field has a box"):
        fit_on_fields([make_field(np.random.default_rng(0), 0)])


def test_the_verifier_receives_boxes_in_field_pixels_and_can_reject_them(detector, field):
    verifier = SimpleNamespace(score_boxes=lambda _, boxes: np.where(boxes[:, 0] < 112, 0, -99))
    weights, threshold = detector.candidate_filter.weights, detector.candidate_filter.threshold
    verified_detector = replace(
        detector,
        verifier=verifier,
        candidate_filter=CandidateFilter(np.append(weights, 1), threshold),
    )
    expected = [box for box in detector.detect_unchecked(field.image) if box[0] < 112]
    assert 0 < len(expected) < 10
    assert verified_detector.detect_unchecked(field.image) == expected
