import numpy as np
import pytest
from scipy.stats import binomtest

from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.held_out import HeldOutPredictions
from tests.core.evaluation.simulation import simulate_held_out


def build_abstention(truth, labels, confidence, groups=None, folds=None):
    truth, labels, rows = np.array(truth), np.array(labels), np.arange(len(truth))
    probabilities = np.where(np.eye(2)[labels], np.c_[confidence], 1 - np.c_[confidence])
    groups = rows if groups is None else groups
    folds = groups % 5 if folds is None else folds
    held_out = HeldOutPredictions(["a", "b"], truth, groups, folds, labels, probabilities)
    return Abstention.from_held_out(held_out, labels, 0.05)


def test_each_label_gets_the_lowest_threshold_that_meets_the_target():
    # "a" is always right at 0.6. "b" is right at 0.955, and wrong 30% of the time at 0.705.
    truth = np.repeat([0, 1, 0, 1], [100, 100, 30, 70])
    labels, confidence = np.repeat([0, 1], [100, 200]), np.repeat([0.6, 0.955, 0.705], 100)
    abstention = build_abstention(truth, labels, confidence)
    point = abstention.operating_point
    assert point.thresholds == [0.5, 0.71]
    assert [(row.answered_count, row.wrong_count) for row in point.per_label] == [(100, 0)] * 2
    assert [row.answered_count for row in point.per_class] == [100, 100]
    assert abstention.find_operating_point(0.2).answered == 1
    assert not abstention.find_operating_point(0.001).reachable


def test_an_accurate_label_does_not_offset_the_errors_of_another():
    truth, labels = np.repeat([0, 0, 1], [900, 20, 80]), np.repeat([0, 1], [900, 100])
    abstention = build_abstention(truth, labels, np.full(1000, 0.9))
    assert abstention.find_rule().thresholds == [0.5, None]
    abstention.counts = None
    assert abstention.find_rule().thresholds == [0.5, 0.5]
    assert (abstention.operating_point.wrong_count, abstention.operating_point.per_label) == (
        20,
        [],
    )


def test_the_error_is_measured_on_the_fold_that_did_not_set_the_threshold():
    # All errors are in fold 0. Only the threshold that was set without them answers anything.
    truth, folds = np.repeat([1, 0], [8, 192]), np.arange(200) // 100
    # The errors have the lower confidence, so that the classes are separable.
    confidence = np.where(truth, 0.97, 0.98)
    point = build_abstention(truth, [0] * 200, confidence, folds=folds).operating_point
    assert point.thresholds[0] == 0.5
    assert (point.per_class[1].answered_count, point.per_class[1].wrong_count) == (8, 8)
    assert point.wrong_count == 8


@pytest.mark.parametrize(("confidence", "expected"), [(0.7, None), (0.99, 0.5)])
def test_a_few_correct_answers_suffice_only_if_their_probabilities_agree(confidence, expected):
    labels = np.repeat([0, 1], [100, 8])
    abstention = build_abstention(labels, labels, np.repeat([0.99, confidence], [100, 8]))
    assert abstention.find_rule().thresholds[1] == expected


@pytest.mark.parametrize(("count", "is_reachable"), [(18, False), (19, True)])
def test_a_target_of_5_percent_needs_19_answers(count, is_reachable):
    point = build_abstention([0] * count, [0] * count, np.ones(count)).operating_point
    assert (point.reachable, point.answered_count) == (is_reachable, 0)


def test_images_of_one_patient_do_not_narrow_the_error_interval():
    groups = np.arange(200) // 50
    point = build_abstention([0] * 200, [0] * 200, np.ones(200), groups).operating_point
    expected = pytest.approx(binomtest(0, 4).proportion_ci())
    assert (point.error_interval, point.per_label[0].error_interval) == (expected, expected)
    assert point.per_class[1].error_interval is None


def test_the_stated_error_of_each_label_holds_on_new_patients():
    held_out, new = (simulate_held_out([3000] * 3, [3, 1.5, 1.5], seed) for seed in (0, 1))
    abstention = Abstention.from_held_out(held_out, held_out.predicted, 0.05)
    point = abstention.operating_point
    has_label = new.probabilities.max(axis=1) >= np.array(point.thresholds)[new.predicted]
    for label in range(3):
        assert (new.truth[has_label & (new.predicted == label)] != label).mean() < 0.065
    assert point.answered == pytest.approx(has_label.mean(), abs=0.02)
    assert abstention.find_answered_rows(held_out, held_out.predicted).sum() == point.answered_count


def test_a_model_without_a_confident_image_abstains():
    held_out = simulate_held_out([50] * 3, [0] * 3)
    point = Abstention.from_held_out(held_out, held_out.predicted, 0.05).operating_point
    assert (point.reachable, point.answered_count) == (False, 0)


def test_a_small_error_free_sample_is_answered_despite_capped_probabilities():
    labels = np.arange(30) % 2
    assert build_abstention(labels, labels, np.full(30, 0.92)).operating_point.answered == 1


def test_a_lucky_sample_does_not_lower_a_threshold():
    # "b" has 1 error in 45 answers, where its probabilities expect 9.
    labels = np.repeat([0, 1], [100, 45])
    truth = np.repeat([0, 1], [101, 44])
    abstention = build_abstention(truth, labels, np.repeat([0.99, 0.8], [100, 45]))
    assert abstention.find_rule().thresholds == [0.5, None]


def test_a_dominant_class_is_not_answered_by_its_prevalence_alone():
    truth = np.repeat([0, 1], [970, 30])
    confidence = np.random.default_rng(0).uniform(0.96, 0.98, 1000)
    point = build_abstention(truth, [0] * 1000, confidence).operating_point
    assert (point.reachable, point.answered_count) == (False, 0)
