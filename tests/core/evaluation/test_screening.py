import numpy as np
import pytest

from classifier_core.evaluation.screening import ScreeningCurve, ScreeningEffect, ScreeningError
from tests.core.evaluation.simulation import simulate_held_out


def test_the_stated_sensitivity_and_specificity_hold_on_new_patients():
    held_out, new = (simulate_held_out([2000, 800, 800], [1, 1, 1], seed) for seed in (0, 1))
    rule = ScreeningCurve.from_held_out(held_out, ["c", "b"]).find_point(0.95)
    is_referred = rule.decide_labels(new.classes, new.predicted, new.probabilities) > 0
    assert is_referred[new.truth > 0].mean() == pytest.approx(0.95, abs=0.02)
    assert rule.sensitivity.value == pytest.approx(0.95, abs=0.01)
    assert 1 - is_referred[new.truth == 0].mean() == pytest.approx(rule.specificity.value, abs=0.03)


def test_the_prevalence_changes_the_probability_but_not_the_cut_off():
    curve = ScreeningCurve.from_held_out(simulate_held_out([100, 100], [2, 2]), ["b"])
    rule = curve.find_point(0.9, 0.01)
    assert rule.cut_off == curve.find_point(0.9).cut_off
    # A likelihood ratio of 9 at prior odds of 1 to 99.
    assert rule.adjust_probability(0.9) == pytest.approx(9 / 108)


def test_the_effect_on_1000_patients():
    effect = ScreeningEffect.from_rates(0.9, 0.8, 0.02)
    expected = [18, 2, 196, 784, 18 / 214, 784 / 786]
    assert list(effect.model_dump().values()) == pytest.approx(expected)


def test_the_curve_offers_only_targets_that_the_patient_count_supports():
    held_out = simulate_held_out([200, 20], [1, 1.5], group_size=10)
    points = ScreeningCurve.from_held_out(held_out, ["b"]).list_points()
    assert points[-1].target_sensitivity == 0.95
    assert np.all(np.diff([point.specificity.value for point in points]) <= 0)


@pytest.mark.parametrize(
    ("separation", "classes", "target", "prevalence", "message"),
    [
        (3, ["x"], 0.9, None, "no class “x”"),
        (3, ["a", "b"], 0.9, None, "leave at least one out"),
        (3, [], 0.9, None, "at least one positive"),
        (3, ["b"], 0.99, None, r"needs 99 .* 30\. Choose 96\.7% or less"),
        (3, ["b"], float("nan"), None, "at least 0.5"),
        (3, ["b"], 0.9, 0, "between 0 and 1"),
        (0, ["b"], 0.9, None, "better than chance"),
    ],
)
def test_unsupported_settings_are_refused(separation, classes, target, prevalence, message):
    held_out = simulate_held_out([30, 30], [separation] * 2)
    with pytest.raises(ScreeningError, match=message):
        ScreeningCurve.from_held_out(held_out, classes).find_point(target, prevalence)
