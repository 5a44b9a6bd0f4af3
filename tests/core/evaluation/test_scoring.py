from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as oracle

from classifier_core.datasets.dataset import Item
from classifier_core.datasets.patient_ids import has_patient_ids
from classifier_core.evaluation import scoring
from classifier_core.evaluation.comparison import compare_runs
from classifier_core.evaluation.held_out import HeldOutPredictions


def build_predictions(truth, predicted, groups, prefix=""):
    truth, predicted, groups = map(np.array, (truth, predicted, groups))
    keys = [f"{prefix}{index}.png" for index in range(len(truth))]
    probabilities = 0.1 + 0.8 * np.eye(2)[predicted]
    return HeldOutPredictions(["a", "b"], truth, groups, groups % 5, predicted, probabilities, keys)


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 4, 150)
    scores = (np.eye(4)[truth] + rng.normal(size=(150, 4))).round(1)
    predicted = scores[:, :3].argmax(axis=1)  # the last class is never predicted
    score = scoring.compute_score(list("abcd"), truth, predicted, np.arange(150) // 3, scores)

    assert score.confusion == oracle.confusion_matrix(truth, predicted).tolist()
    assert score.accuracy == pytest.approx(oracle.accuracy_score(truth, predicted))
    expected = oracle.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    assert (score.macro_precision, score.balanced_accuracy, score.macro_f1) == pytest.approx(
        expected[:3]
    )
    areas = [oracle.roc_auc_score(truth == k, scores[:, k]) for k in range(4)]
    assert [row.auc for row in score.per_class] == pytest.approx(areas)
    for curve, area in zip(
        scoring.compute_roc_curves(list("abcd"), truth, scores), areas, strict=True
    ):
        drawn = np.trapezoid(curve.true_positive_rates, curve.false_positive_rates)
        assert drawn == pytest.approx(area, abs=0.002)


def test_the_published_confusion_matrix_gives_the_published_scores():
    truth = np.repeat([0, 1], [339, 332])
    predicted = np.repeat([0, 1], [333, 338])
    score = scoring.compute_score(["male", "female"], truth, predicted, np.arange(671))
    assert (score.accuracy, score.macro_precision, score.balanced_accuracy) == pytest.approx(
        (0.99106, 0.99112, 0.99115), abs=1e-5
    )


def test_a_class_on_few_groups_shows_their_number_and_no_interval():
    truth = np.repeat([0, 1], [40, 8])
    common, rare = scoring.compute_score(["a", "b"], truth, truth, np.arange(48) // 4).per_class
    assert common.interval is not None
    assert (rare.groups, rare.interval) == (2, None)


def test_the_brier_score_and_calibration_error_of_a_worked_case():
    probabilities = np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4)
    truth = np.array([0, 0, 0, 1, 1, 1, 0, 0])
    result = scoring.compute_reliability(truth, probabilities)
    assert result.brier == pytest.approx(2 * oracle.brier_score_loss(truth, probabilities[:, 1]))
    assert result.expected_calibration_error == pytest.approx((0.2 + 0.15) / 2)


@pytest.mark.parametrize(
    ("group", "expected"),
    [("p1", True), (None, False), ("slides/f.png", False), ("f.png", False), ("N/A", False)],
)
def test_every_image_needs_a_patient_id_that_is_not_its_file_name(group, expected):
    items = [
        Item("a.png", "1", "a.png", 8, 8, "a", "p0"),
        Item("slides/f.png#box1", "2", "slides/f.png", 8, 8, "a", group),
    ]
    assert has_patient_ids(items) is expected


def test_a_subgroup_with_one_class_has_no_balanced_accuracy():
    held_out = build_predictions([0, 0, 0, 1], [0, 0, 0, 0], range(4))
    strata = scoring.score_subgroups(held_out, {"site": list("xxyy")})["site"]
    assert [stratum.balanced_accuracy.value for stratum in strata] == [None, 0.5]


def test_a_positive_class_gives_sensitivity_and_predictive_values():
    held_out = build_predictions([1] * 4 + [0] * 6, [1, 1, 1, 0, 1, 1, 0, 0, 0, 0], range(10))
    result = scoring.score_binary(held_out, "b", None, held_out.predicted, None)
    assert result.prevalence == 0.4
    assert [estimate.value for _, estimate in result.decision] == [3 / 4, 4 / 6, 3 / 5, 4 / 5]


def test_scores_break_down_by_a_column():
    held_out = build_predictions([0, 1, 0, 1], [0, 1, 1, 1], range(4))
    strata = scoring.score_subgroups(held_out, {"site": list("xxyy")})["site"]
    assert [(s.value, s.accuracy.value) for s in strata] == [("x", 1), ("y", 0.5)]


def test_a_comparison_tells_a_real_gap_from_noise():
    rng = np.random.default_rng(0)
    truth, groups = np.arange(600) % 2, np.arange(600) // 6
    errors = {"good": 0.10, "twin": 0.10, "poor": 0.35}
    result = compare_runs(
        {
            name: build_predictions(truth, truth ^ (rng.random(600) < e), groups)
            for name, e in errors.items()
        }
    )
    assert result.same_folds
    assert result.rows[-1].name == "poor"
    assert [gap.is_significant for gap in result.differences] == [False, True, True]
    assert "could be noise" in result.differences[0].statement


def test_runs_without_a_shared_image_keep_their_own_scores():
    result = compare_runs(
        {name: build_predictions([0, 1], [0, 1], [0, 1], prefix=name) for name in "xy"}
    )
    assert (result.images, result.differences) == (0, [])
    assert [(r.accuracy.value, r.paired_balanced_accuracy) for r in result.rows] == [(1, None)] * 2


def test_removing_a_runs_mistakes_does_not_raise_its_own_score():
    truth = np.arange(40) % 2
    predicted = truth ^ (np.arange(40) >= 30)
    old = build_predictions(truth, predicted, range(40))
    result = compare_runs({"old": old, "new": build_predictions(truth[:30], truth[:30], range(30))})
    row = result.rows[0]
    assert (row.name, row.image_count, row.balanced_accuracy.value) == ("old", 40, 0.75)
    assert (result.images, row.paired_balanced_accuracy.value) == (30, 1)
    assert (result.protocol_differences, result.differences) == (
        ["they scored different images"],
        [],
    )


@pytest.mark.parametrize("names", [["z", "b"], ["b", "a"], ["b", "c"]])
def test_renamed_classes_stay_in_a_comparison(names):
    truth = np.arange(40) % 2
    old = build_predictions(truth, truth ^ (np.arange(40) >= 30), range(40))
    result = compare_runs({"old": old, "new": replace(old, classes=names)})
    assert (result.images, result.protocol_differences, result.differences[0].gap) == (40, [], 0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"groups": np.arange(40)}, "they grouped the images differently"),
        ({"folds": np.arange(40) // 4}, "they used different numbers of folds"),
        ({"truth": np.r_[1, np.arange(1, 40) % 2]}, "their labels differ"),
        ({"truth": np.zeros(40, int)}, "their labels differ"),
    ],
)
def test_only_runs_with_the_same_protocol_get_a_winner(changes, expected):
    truth = np.arange(40) % 2
    base = build_predictions(truth, truth ^ (np.arange(40) >= 24), np.arange(40) // 4)
    other = replace(base, predicted=truth, **changes)
    result = compare_runs({"first": base, "other": other, "second": replace(base, predicted=truth)})
    assert result.protocol_differences == [expected]
    assert [row.name for row in result.rows] == ["first", "other", "second"]
    assert [(gap.better, gap.worse) for gap in result.differences] == [("second", "first")]


def test_runs_with_equal_scores_have_no_leader():
    truth = np.arange(40) % 2
    predictions = build_predictions(truth, truth ^ (np.arange(40) >= 30), range(40))
    (difference,) = compare_runs({"old": predictions, "new": predictions}).differences
    assert difference.statement.startswith("old and new score the same.")
