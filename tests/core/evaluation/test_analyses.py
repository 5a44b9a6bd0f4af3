"""The analyses' statistics, against scikit-learn, statsmodels and a cluster bootstrap."""

from datetime import date

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from classifier_core.evaluation import clinical_utility, subgroups, units
from classifier_core.evaluation.analysis_settings import AnalysisError
from classifier_core.evaluation.comparators import build_comparator, compute_kappa
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import compute_exact_interval
from classifier_core.evaluation.metadata_baseline import predict_from_metadata
from classifier_core.evaluation.performance import measure_performance
from classifier_core.evaluation.scores import Estimate
from tests.core.evaluation.simulation import simulate_held_out


@pytest.fixture(scope="module")
def held_out():
    """400 patients with three identical images each."""
    return simulate_held_out([250, 150], [1, 1], group_size=3)


def build_predictions(truth, risks, groups):
    probabilities = np.column_stack([1 - np.array(risks), risks])
    labels = probabilities.argmax(axis=1)
    return HeldOutPredictions(
        list("ab"), np.array(truth), np.array(groups), None, labels, probabilities
    )


def test_a_subgroup_has_the_scores_of_scikit_learn_and_the_interval_of_its_patients(held_out):
    rows = held_out.groups % 2 == 0
    truth, predicted = held_out.truth[rows], held_out.predicted[rows]
    result = measure_performance(held_out, [1], rows)
    assert [result.specificity, result.sensitivity] == pytest.approx(
        metrics.recall_score(truth, predicted, average=None)
    )
    assert result.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(truth, predicted)
    )
    assert result.auc == pytest.approx(
        metrics.roc_auc_score(truth, held_out.probabilities[rows, 1])
    )
    proportion = pytest.importorskip("statsmodels.stats.proportion")
    expected = proportion.proportion_confint((truth & predicted).sum() / 3, 75, method="beta")
    assert result.intervals["sensitivity"] == pytest.approx(expected, abs=0.005)


def test_a_subgroup_of_negatives_has_only_a_specificity(held_out):
    result = measure_performance(held_out, [1], held_out.truth == 0)
    assert (result.sensitivity, result.auc, result.balanced_accuracy) == (None, None, None)
    assert result.specificity == result.accuracy


@pytest.mark.parametrize(
    ("values", "cut_points", "expected"),
    [
        ([*map(float, range(20, 100, 10)), None], (),
         {"<40": 2, "40 to <60": 2, "60 to <80": 2, "≥80": 2, "(missing)": 1}),
        ([17.0, 18.0, 64.9, 65.0], (65, 18), {"<18": 1, "18 to <65": 2, "≥65": 1}),
        ([10.0, 2.0, 2.0], (), {"2": 2, "10": 1}),
        ([0.0] * 40 + [*map(float, range(1, 8))], (), {"<1": 40, "≥1": 7}),
        ([*map(float, range(2001, 2009))], (),
         {"<2003": 2, "2003 to <2005": 2, "2005 to <2007": 2, "≥2007": 2}),
        ([date(2020, 1, 5), date(2019, 3, 1), date(2020, 7, 1)], (), {"2019": 1, "2020": 2}),
        (["site 10", None, "site 2"], (), {"site 2": 1, "site 10": 1, "(missing)": 1}),
    ],
)  # fmt: skip
def test_values_are_binned_in_order(values, cut_points, expected):
    assignment = subgroups.assign_subgroups(values, cut_points)
    assert [(name, len(rows)) for name, rows in assignment.items()] == list(expected.items())


def test_a_column_of_many_values_loses_no_row():
    assignment = subgroups.assign_subgroups([f"ward {index % 80}" for index in range(200)])
    assert len(assignment) == subgroups.MAX_SUBGROUPS
    assert sorted(row for rows in assignment.values() for row in rows) == list(range(200))


def test_one_suspicious_image_decides_under_the_maximum_but_not_under_the_mean():
    predictions = build_predictions(
        [1, 0, 0, 0, 0, 1, 1], [0.9, 0.1, 0.1, 0.3, 0.45, 0.8, 0.6], [0, 0, 0, 1, 1, 2, 2]
    )
    rows = units.group_unit_rows(predictions.groups.tolist(), range(7))
    score = units.score_units(predictions, [1], rows)
    mean, maximum = score.by_aggregation.values()
    assert (score.unit_count, score.mixed_count) == (3, 1)
    assert (mean.sensitivity, mean.auc, maximum.sensitivity, maximum.auc) == (0.5, 0.5, 1, 1)
    # Without a positive class, the patient with two labels has no reference.
    assert units.score_units(predictions, [], rows).unit_count == 2
    with pytest.raises(AnalysisError, match="1 of 1 have images of several classes"):
        units.score_units(predictions, [], rows[:1])


def test_a_repeated_image_counts_once_and_a_missing_id_is_no_unit():
    assert units.group_unit_rows(["p", "p", None, "p"], "xxyz") == [[0, 3]]


def test_two_eyes_of_one_patient_are_one_cluster():
    predictions = simulate_held_out([60, 60], [1, 1], group_size=4)
    eyes, patients = (
        units.score_units(predictions, [1], np.arange(480).reshape(-1, size).tolist())
        for size in (2, 4)
    )
    assert (eyes.unit_count, patients.unit_count) == (240, 120)
    assert eyes.by_aggregation["mean"].intervals["sensitivity"] == pytest.approx(
        patients.by_aggregation["mean"].intervals["sensitivity"]
    )


def test_kappa_has_the_interval_of_the_patients_and_not_of_their_images(held_out):
    inter_rater = pytest.importorskip("statsmodels.stats.inter_rater")
    expected = inter_rater.cohens_kappa(
        metrics.confusion_matrix(held_out.truth[::3], held_out.predicted[::3])
    )
    kappa = compute_kappa(held_out.truth, held_out.predicted, held_out.groups)
    assert kappa.value == pytest.approx(expected.kappa)
    assert kappa.interval == pytest.approx((expected.kappa_low, expected.kappa_upp), abs=0.015)
    assert compute_kappa(*np.zeros((2, 9), int), np.arange(9)).value is None


def test_paired_differences_agree_with_a_bootstrap_of_patients(held_out):
    rng = np.random.default_rng(1)
    truth, risks = held_out.truth[::3], held_out.probabilities[::3, 1]
    other = risks + rng.normal(0, 0.3, 400)
    result = build_comparator(
        "x", held_out, [1], np.repeat(other > 0.5, 3).astype(int), np.repeat(other, 3)
    )

    def compute_differences(rows):
        def compute_auc(scores):
            return (scores[positives, None] > scores[negatives]).mean()

        positives, negatives = rows[truth[rows] == 1], rows[truth[rows] == 0]
        sensitivity = (risks[positives] > 0.5).mean() - (other[positives] > 0.5).mean()
        return compute_auc(risks) - compute_auc(other), sensitivity

    samples = [compute_differences(rng.integers(0, 400, 400)) for _ in range(1000)]
    for measure, value, bounds in zip(
        ("auc", "sensitivity"),
        compute_differences(np.arange(400)),
        np.quantile(samples, [0.025, 0.975], axis=0).T,
        strict=True,
    ):
        assert result.differences[measure].value == pytest.approx(value)
        assert result.differences[measure].interval == pytest.approx(bounds, abs=0.015)


def test_the_baseline_is_a_logistic_regression_that_never_sees_its_fold(held_out):
    truth, folds = held_out.truth, held_out.folds
    age = 50 + 10 * truth + np.random.default_rng(0).normal(0, 10, len(truth))
    probabilities = predict_from_metadata([age.tolist()], truth, held_out.groups, folds, 2)
    fitted = age[folds != 0]
    scaled = ((age - fitted.mean()) / fitted.std())[:, None]
    model = LogisticRegression(class_weight="balanced").fit(scaled[folds != 0], truth[folds != 0])
    assert probabilities[folds == 0] == pytest.approx(
        model.predict_proba(scaled[folds == 0]), abs=1e-4
    )
    # A column that identifies the patient would be perfect if patients leaked between folds.
    columns = [list(map(str, held_out.groups)), [None] * len(truth)]
    by_patient = predict_from_metadata(columns, truth, held_out.groups, folds, 2)
    assert len(np.unique(by_patient[folds == 0, 1].round(6))) == 1


def test_calibration_and_net_benefit_agree_with_cluster_robust_regressions(held_out):
    linear = pytest.importorskip("statsmodels.regression.linear_model")
    discrete = pytest.importorskip("statsmodels.discrete.discrete_model")
    truth, groups, risks = held_out.truth, held_out.groups, held_out.probabilities[:, 1] ** 2
    logits, ones = np.log(risks / (1 - risks)), np.ones(len(truth))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    fit = clinical_utility.fit_calibration(truth == 1, risks, groups)
    slope = discrete.Logit(truth, np.column_stack([ones, logits])).fit(disp=0, **options)
    intercept = discrete.Logit(truth, ones, offset=logits).fit(disp=0, **options)
    for estimate, expected in ((fit.slope, slope), (fit.intercept, intercept)):
        assert estimate.value == pytest.approx(expected.params[-1], abs=1e-5)
        assert estimate.interval == pytest.approx(expected.conf_int()[-1], abs=1e-3)

    point = clinical_utility.compute_decision_curve(truth == 1, risks, groups)[19]
    _, false_positives, _, true_positives = metrics.confusion_matrix(truth, risks >= 0.2).ravel()
    assert point.model.value == pytest.approx((true_positives - false_positives / 4) / 1200)
    assert point.treat_all == pytest.approx(0.375 - 0.625 / 4)
    benefit = linear.OLS((risks >= 0.2) * (1.25 * truth - 0.25), ones).fit(**options)
    assert point.model.interval == pytest.approx(benefit.conf_int()[0], abs=1e-6)


def test_separated_classes_have_no_calibration_slope():
    risks = np.linspace(0.05, 0.95, 20)
    assert clinical_utility.fit_calibration(risks > 0.5, risks, np.arange(20)).slope.value is None


def estimate_rate(successes, trials):
    return Estimate(value=successes / trials, interval=compute_exact_interval(successes, trials))


def test_predictive_values_follow_bayes_rule_and_the_likelihood_ratio_s_interval():
    rates = pytest.importorskip("statsmodels.stats.proportion")
    result = clinical_utility.compute_predictive_values(
        estimate_rate(360, 400), estimate_rate(800, 1000), 0.02
    )
    assert result.positive_predictive_value.value == pytest.approx(0.018 / (0.018 + 0.196))
    assert result.negative_predictive_value.value == pytest.approx(0.784 / (0.784 + 0.002))
    ratios = np.array(rates.confint_proportions_2indep(360, 400, 200, 1000, "log", "ratio"))
    expected = ratios / (ratios + 49)
    assert result.positive_predictive_value.interval == pytest.approx(expected, abs=0.001)


def test_a_perfect_sample_leaves_its_predictive_values_uncertain():
    perfect = estimate_rate(20, 20)
    result = clinical_utility.compute_predictive_values(perfect, perfect, 0.02)
    assert result.positive_predictive_value.value == 1
    assert result.positive_predictive_value.interval == pytest.approx((0.09, 1), abs=0.005)
