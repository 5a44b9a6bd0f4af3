from dataclasses import replace

import numpy as np
import pytest

from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.inference.prediction import describe_prediction_set
from tests.core.evaluation.simulation import simulate_held_out


def fit_sets(held_out):
    return PredictionSets.from_held_out(held_out, held_out.predicted)


def test_a_rare_class_is_covered_on_new_patients_whatever_their_image_counts():
    counts, separations = np.array([400, 400, 25]), [2, 2, 1.5]
    new = simulate_held_out(20 * counts, separations, seed=100)
    coverages = []
    for seed in range(40):
        sets = fit_sets(simulate_held_out(counts, separations, seed, group_size=4))
        assert sets.mean_size < 2.7
        is_member = new.probabilities >= [row.cut_off for row in sets.per_class]
        coverages.append([is_member[new.truth == k, k].mean() for k in range(3)])
    assert np.mean(coverages, axis=0).min() >= 0.945


@pytest.mark.parametrize(("group_count", "is_excludable"), [(18, False), (19, True)])
def test_a_class_needs_19_patients_to_be_excluded(group_count, is_excludable):
    sets = fit_sets(simulate_held_out([100, 100, group_count], [4] * 3, group_size=10))
    selected = sets.select_classes(np.array([0.4, 0.6, 0]), 1)
    assert selected == (["b", "a"] if is_excludable else ["b", "a", "c"])
    assert (
        "never rules out c (only 18)" in "".join(sets.describe_never_excluded())
    ) != is_excludable


def test_an_excluded_class_whose_name_is_a_negation_is_quoted():
    sentence = describe_prediction_set(["mass"], ["mass", "No Finding"])
    assert sentence == "Mass; “No Finding” is ruled out"


def test_classes_are_not_listed_if_each_has_too_few_patients():
    sets = fit_sets(simulate_held_out([6, 8, 7], [4] * 3, group_size=10))
    (sentence,) = sets.describe_never_excluded()
    assert "never rules out a class" in sentence
    assert "none had over 8" in sentence


def test_random_labels_exclude_nothing():
    held_out = simulate_held_out([200] * 3, [2] * 3)
    sets = fit_sets(replace(held_out, truth=np.random.default_rng(0).permutation(held_out.truth)))
    assert sets.mean_size == 3
    assert sets.select_classes(np.array([0, 0, 1]), 2) == ["c", "a", "b"]
    assert "did not show" in sets.describe_never_excluded()[0]


@pytest.mark.parametrize(
    ("selected", "expected"),
    [
        (["bacterial", "viral"], "Bacterial or viral; normal is ruled out"),
        (["viral"], "Viral; bacterial and normal are ruled out"),
        (["viral", "normal", "bacterial"], "No class is ruled out"),
    ],
)
def test_a_set_reads_as_a_sentence(selected, expected):
    assert describe_prediction_set(selected, ["bacterial", "normal", "viral"]) == expected
