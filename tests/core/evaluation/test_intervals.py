import tracemalloc

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, f1_score, precision_score, roc_auc_score

from benchmarks.intervals import Setting, measure_coverage
from classifier_core.evaluation import metrics
from classifier_core.evaluation.intervals import (
    GroupedCounts,
    compute_exact_interval,
    compute_jackknife_auc,
)


def simulate_patients(rng, n_groups, skew, accuracy, one_label):
    """Patients of log-normal size, each with an accuracy of their own around the true one."""
    groups = np.repeat(np.arange(n_groups), np.ceil(rng.lognormal(2, skew, n_groups)).astype(int))
    truth = groups % 2 if one_label else rng.integers(0, 2, len(groups))
    skill = rng.beta(3 * accuracy, 3 * (1 - accuracy), n_groups)
    return truth, truth ^ (rng.random(len(groups)) > skill[groups]), groups


@pytest.mark.parametrize(
    "setting",
    [
        Setting(10, 1.5, 0.6, 0.95, (0.5, 0.5)),
        Setting(20, 1.5, 0.97, 0.05, (0.1, 0.9)),
        Setting(66, 0, 0.97, 0.5, (0.5, 0.5)),
        Setting(66, 1.5, 0.9, 0.95, (0.1, 0.9)),
        Setting(200, 1.5, 0.97, 0.05, (0.05, 0.15, 0.3, 0.5)),
    ],
)
def test_every_interval_covers_its_true_score(setting):
    assert min(measure_coverage(setting, trial_count=300).values()) >= 0.93


@pytest.mark.parametrize(("correct", "total"), [(20, 20), (0, 20), (64, 66), (5, 5), (420, 500)])
def test_independent_images_get_the_exact_binomial_interval(correct, total):
    predicted = (np.arange(total) >= correct).astype(int)
    grouped = GroupedCounts(np.zeros(total, int), predicted, np.arange(total), 2)
    expected = tuple(binomtest(correct, total).proportion_ci())
    assert grouped.compute_accuracy().compute_interval() == pytest.approx(expected)
    assert compute_exact_interval(correct, total) == pytest.approx(expected)


def test_a_perfect_score_counts_patients_and_not_their_images():
    truth = np.zeros(2000, int)
    grouped = GroupedCounts(truth, truth, np.arange(2000) // 100, 2)
    assert grouped.compute_accuracy().compute_interval() == pytest.approx(
        tuple(binomtest(20, 20).proportion_ci())
    )


def test_no_interval_is_narrower_than_for_independent_images():
    # Every patient has the same score, so the variance between patients is zero.
    rows = np.arange(200)
    low, high = (
        GroupedCounts(rows * 0, rows % 2, rows // 2, 2).compute_accuracy().compute_interval()
    )
    assert (low, high) == pytest.approx(tuple(binomtest(100, 200).proportion_ci()))


def test_leaving_out_each_group_matches_scoring_the_rest():
    rng = np.random.default_rng(2)
    truth, predicted, groups = simulate_patients(rng, 9, 1, 0.7, one_label=False)
    scores = (truth + rng.normal(size=len(truth))).round(1)
    masks = [groups != group for group in range(9)]

    balanced = GroupedCounts(truth, predicted, groups, 2).compute_macro_average(
        metrics.compute_recalls
    )
    assert balanced.without_group == pytest.approx(
        [balanced_accuracy_score(truth[mask], predicted[mask]) for mask in masks]
    )
    assert compute_jackknife_auc(truth == 1, scores, groups).without_group == pytest.approx(
        [roc_auc_score(truth[mask], scores[mask]) for mask in masks]
    )


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [(metrics.compute_precisions, precision_score), (metrics.compute_f1_scores, f1_score)],
)
def test_a_class_that_leaves_with_its_only_group_leaves_the_mean(metric, oracle):
    rng = np.random.default_rng(3)
    groups, truth, predicted = np.arange(60) // 10, rng.integers(0, 3, 60), rng.integers(0, 5, 60)
    truth[:4] = 3
    expected = [
        oracle(
            truth[mask],
            predicted[mask],
            labels=np.unique(truth[mask]),
            average="macro",
            zero_division=0,
        )
        for mask in (groups != group for group in range(6))
    ]
    actual = GroupedCounts(truth, predicted, groups, 5).compute_macro_average(metric).without_group
    assert actual == pytest.approx(expected)


def test_memory_follows_the_rows_and_not_groups_times_classes():
    rows = np.arange(20_000)
    tracemalloc.start()
    GroupedCounts(rows % 200, rows % 199, rows, 200).compute_macro_average(
        metrics.compute_f1_scores
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(rows)
