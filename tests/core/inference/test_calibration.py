import numpy as np
import pytest
from scipy.special import softmax

from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.inference.calibration import Calibrator
from classifier_core.methods.base import MethodOutput


def test_calibration_recovers_known_probabilities_and_ignores_a_useless_member():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6000, 2, 3))
    known = softmax(2 * scores[:, 0] + [0.5, 0, -0.5], axis=1)
    truth = (rng.random((6000, 1)) > known.cumsum(axis=1)).sum(axis=1)
    assert (
        np.abs(LogisticCalibration.fit(scores, truth).predict_probabilities(scores) - known).mean()
        < 0.015
    )


def test_anticorrelated_scores_give_no_confidence():
    truth = np.arange(200) % 2
    scores = -np.eye(2)[truth][:, None, :]
    assert LogisticCalibration.fit(scores, truth).predict_probabilities(scores) == pytest.approx(
        0.5, abs=0.01
    )


def test_constant_scores_give_the_class_frequencies():
    truth, scores = np.repeat([0, 1], [150, 50]), np.ones((200, 1, 2))
    probabilities = LogisticCalibration.fit(scores, truth).predict_probabilities(scores)
    assert probabilities[0] == pytest.approx([0.75, 0.25], abs=0.01)


def test_a_target_sensitivity_holds_on_new_rows():
    rng = np.random.default_rng(1)
    truth = np.arange(8000) % 4 == 0
    scores = np.eye(2)[truth.astype(int)][:, None, :] + rng.normal(size=(8000, 1, 2))
    calibrator = Calibrator.fit(
        scores[:4000], truth[:4000].astype(int), positive=1, sensitivity=0.95
    )
    labels = calibrator.predict_labels(
        MethodOutput(scores[4000:, 0].argmax(axis=1), scores[4000:])
    ).labels
    assert labels[truth[4000:]].mean() == pytest.approx(0.95, abs=0.02)


def test_a_target_sensitivity_never_loses_a_positive_of_the_default_decision():
    rng = np.random.default_rng(2)
    truth = np.arange(400) % 2
    scores = 4 * np.eye(2)[truth][:, None, :] + rng.normal(size=(400, 1, 2))
    prediction = MethodOutput(scores[:, 0].argmax(axis=1), scores)
    calibrator = Calibrator.fit(scores, truth, positive=1, sensitivity=0.8)
    assert (calibrator.predict_labels(prediction).labels >= prediction.labels).all()
    format_1 = Calibrator(calibrator.calibration, calibrator.positive, calibrator.cut_off)
    assert format_1.predict_labels(prediction).labels[truth == 1].mean() == pytest.approx(
        0.8, abs=0.01
    )


def test_a_target_sensitivity_holds_for_new_patients_with_correlated_images():
    rng = np.random.default_rng(3)
    groups = np.repeat(np.arange(18), 20)
    truth = groups % 2
    sensitivities = []
    for _ in range(150):
        values = 2 * truth + rng.normal(size=18)[groups] + rng.normal(0, 0.05, len(groups))
        scores = np.stack([-values, values], axis=1)[:, None, :]
        calibrator = Calibrator.fit(scores, truth, 1, 0.8, groups)
        new_values = 2 + rng.normal(size=500)
        new_scores = np.stack([-new_values, new_values], axis=1)[:, None, :]
        sensitivities.append(
            calibrator.predict_labels(MethodOutput(np.zeros(500), new_scores)).labels.mean()
        )
    assert np.mean(sensitivities) > 0.78


def test_confusable_classes_do_not_lower_the_probability_of_a_distinct_one():
    rng = np.random.default_rng(4)
    scores = rng.normal(size=(4000, 1, 3))
    # Class 0 follows its score sharply; the other two are hard to tell apart.
    a, b, c = scores[:, 0].T
    known = softmax(np.c_[3 * (a - (b + c) / 2), (b - c) / 4, (c - b) / 4], axis=1)
    truth = (rng.random((4000, 1)) > known.cumsum(axis=1)).sum(axis=1)
    calibration = LogisticCalibration.fit(scores, truth)
    assert np.abs(calibration.predict_probabilities(scores) - known).mean() < 0.02
    assert calibration.predict_probabilities(scores + 5) == pytest.approx(
        calibration.predict_probabilities(scores)
    )


def test_one_large_group_does_not_dominate_the_calibration():
    # Class 1 is one group of 900 rows. Class 0 is 99 groups of one row.
    truth, scores = np.repeat([0, 1], [99, 900]), np.ones((999, 1, 2))
    calibration = LogisticCalibration.fit(scores, truth, np.minimum(np.arange(999), 99))
    assert calibration.predict_probabilities(scores)[0, 1] == pytest.approx(20 / 119, abs=0.01)


def test_groups_of_equal_size_keep_the_class_frequencies():
    truth, scores = np.tile(np.repeat([0, 1], [90, 10]), 10), np.ones((1000, 1, 2))
    calibration = LogisticCalibration.fit(scores, truth, np.arange(1000) // 100)
    assert calibration.predict_probabilities(scores)[0] == pytest.approx([0.9, 0.1], abs=0.01)
