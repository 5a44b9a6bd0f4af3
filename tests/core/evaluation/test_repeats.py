import numpy as np
import pytest

from classifier_core.evaluation import metrics
from classifier_core.evaluation.intervals import GroupedCounts
from classifier_core.evaluation.repeats import RepeatedScore

GROUPS = np.repeat(np.arange(40), 5)
TRUTH = GROUPS % 2


def compute_score(is_correct):
    counts = GroupedCounts(TRUTH, np.where(is_correct, TRUTH, 1 - TRUTH), GROUPS, 2)
    return counts.compute_macro_average(metrics.compute_recalls)


def test_repeating_a_result_over_seeds_does_not_narrow_its_intervals():
    first, second = map(compute_score, np.random.default_rng(0).random((2, len(TRUTH))) < 0.8)
    repeated = RepeatedScore([first] * 10)
    assert repeated.compute_interval() == pytest.approx(first.compute_interval())
    _, interval = repeated.compute_difference(RepeatedScore([second] * 10), 1)
    assert interval == pytest.approx(first.compute_difference_interval(second))


def test_disagreement_between_seeds_widens_the_interval():
    baseline = RepeatedScore([compute_score(np.arange(200) % 5 < 3)] * 2)
    stable, unstable = (
        RepeatedScore([compute_score(np.arange(200) % 5 < count) for count in counts])
        for counts in ((4, 4), (3, 5))
    )
    assert stable.compute_difference(baseline, 1)[1][0] > 0
    gap, (low, _) = unstable.compute_difference(baseline, 1)
    assert gap == pytest.approx(0.2)
    assert low < 0


def test_equal_variants_are_declared_different_in_at_most_5_percent_of_experiments():
    generator, error_counts = np.random.default_rng(0), {1: 0, 12: 0}
    for _ in range(60):
        # Each variant suits other patients, and it suits them with every seed.
        rates = generator.beta(0.6, 0.3, (13, 1, 40))[..., GROUPS]
        baseline, *variants = (
            RepeatedScore(list(map(compute_score, seeds)))
            for seeds in generator.random((13, 3, len(TRUTH))) < rates
        )
        for count in error_counts:
            intervals = [variant.compute_difference(baseline, count)[1] for variant in variants]
            error_counts[count] += any(low > 0 or high < 0 for low, high in intervals)
    assert error_counts[12] <= 3 < error_counts[1]
