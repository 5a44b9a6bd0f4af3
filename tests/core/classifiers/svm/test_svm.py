import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import zscore
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from classifier_core.classifiers.base import Problem
from classifier_core.classifiers.svm import gram, smo
from classifier_core.classifiers.svm.learner import Svm, estimate_kernel_scale

ORACLES = {
    "cubic": {"kernel": "poly", "degree": 3, "coef0": 1},
    "quadratic": {"kernel": "poly", "degree": 2, "coef0": 1},
    "linear": {"kernel": "poly", "degree": 1, "coef0": 0},
    "gaussian": {"kernel": "rbf"},
}


@pytest.mark.parametrize("kernel", ORACLES)
@pytest.mark.parametrize("box", [0.01, 3])
def test_one_vs_all_decisions_match_libsvm(halves, kernel, box):
    X, labels, X_test = halves
    model = Svm(kernel=kernel, box=box, scale=5.6, standardise=False).fit(X, labels, 3)
    oracle = OneVsRestClassifier(SVC(C=box, gamma=0.031888, tol=1e-5, **ORACLES[kernel]))
    expected = oracle.fit(X, labels).decision_function(X_test)
    np.testing.assert_allclose(model.compute_decisions(X_test), expected, atol=0.02)
    assert model.converged


def test_one_vs_one_predicts_the_class_with_the_least_hinge_loss(halves):
    X, labels, X_test = halves
    loss = np.zeros((len(X_test), 3))
    for first, second in combinations(range(3), 2):
        pair = np.isin(labels, (first, second))
        decision = SVC(gamma=1 / 9).fit(X[pair], labels[pair]).decision_function(X_test)
        loss[:, first] += np.maximum(0, 1 + decision)
        loss[:, second] += np.maximum(0, 1 - decision)
    learner = Svm(kernel="gaussian", scale=3, standardise=False, coding="one-vs-one")
    np.testing.assert_array_equal(
        learner.fit(X, labels, 3).predict_output(X_test).labels, loss.argmin(1)
    )


@pytest.mark.parametrize(
    ("n_rows", "working_rows", "stored_rows"),
    [(200, 8192, 2000), (1300, 8192, 2000), (1300, 320, 2000), (1300, 320, 400)],
)
@pytest.mark.parametrize("kernel", ["cubic", "gaussian"])
def test_folds_solved_together_match_separate_fits(
    make_problem, monkeypatch, kernel, n_rows, working_rows, stored_rows
):
    monkeypatch.setattr(gram, "MAX_STORED_ROWS", stored_rows)
    monkeypatch.setattr(smo, "MAX_WORKING_ROWS", working_rows)
    problem = make_problem(n_rows, n_features=16)
    scores, model, _ = Svm(kernel=kernel, scale=4).cross_validate(problem, refit=True)

    oracle = OneVsRestClassifier(SVC(gamma=1 / 16, **ORACLES[kernel]))
    X, folds = zscore(problem.X, ddof=1), PredefinedSplit(problem.folds)
    expected = cross_val_predict(oracle, X, problem.labels, cv=folds, method="decision_function")
    np.testing.assert_allclose(scores, 3 * expected / np.sqrt(9 + expected**2), atol=0.02)
    refitted = oracle.fit(X, problem.labels).decision_function(X)
    np.testing.assert_allclose(model.compute_decisions(problem.X), refitted, atol=0.02)


def test_a_fold_does_not_learn_from_its_held_out_labels(make_problem):
    problem = make_problem(1300)
    test_rows = problem.folds == 0
    relabelled = replace(
        problem, labels=np.where(test_rows, (problem.labels + 1) % 3, problem.labels)
    )
    before, after = (Svm(scale=4).cross_validate(p)[0][test_rows] for p in (problem, relabelled))
    np.testing.assert_allclose(before, after, atol=0.02)


@pytest.mark.parametrize("is_tuning", [False, True])
@pytest.mark.parametrize("coding", ["one-vs-all", "one-vs-one"])
@pytest.mark.parametrize(("box", "stored_rows"), [(0.0108, 2000), (0.00226, 2000), (0.0108, 400)])
def test_rounding_does_not_reveal_held_out_labels_when_classes_tie(
    monkeypatch, box, stored_rows, coding, is_tuning
):
    monkeypatch.setattr(gram, "MAX_STORED_ROWS", stored_rows)
    # So narrow a kernel sees no neighbour, and balanced classes get equal biases.
    rows = np.arange(600)
    X = np.random.default_rng(0).normal(size=(len(rows), 40))
    problem = Problem(X, rows % 4, 4, rows // 4 % 3, cache={} if is_tuning else None)
    learner = Svm(kernel="gaussian", box=box, scale=0.0012, coding=coding)
    scores = learner.cross_validate(problem).scores
    for _, test_rows in problem.split_folds():
        assert len(np.unique(scores[test_rows], axis=0)) == 1
    assert np.mean(scores.argmax(axis=1) == problem.labels) == 0.25


@pytest.mark.parametrize("stored_rows", [2000, 100])
def test_a_very_narrow_kernel_keeps_each_row_at_distance_zero_from_itself(monkeypatch, stored_rows):
    monkeypatch.setattr(gram, "MAX_STORED_ROWS", stored_rows)
    X, labels = np.random.default_rng(0).normal(size=(300, 200)), np.arange(300) % 2
    (machine,) = Svm(kernel="gaussian", box=10, scale=0.001).fit(X, labels, 2).machines
    # With an identity kernel matrix and balanced classes, each weight is its row's sign.
    np.testing.assert_allclose(machine.weights, 2 * labels - 1, atol=0.01)


@pytest.mark.parametrize("box", [0.01, 30])
@pytest.mark.parametrize("coding", ["one-vs-all", "one-vs-one"])
@pytest.mark.parametrize(("kernel", "scale"), [("gaussian", 4), ("cubic", None)])
def test_coarse_tuning_predicts_as_the_exact_solver_does(make_problem, kernel, scale, coding, box):
    problem = make_problem(900, n_features=16)
    learner = Svm(kernel=kernel, scale=scale, coding=coding, box=box)
    coarse, exact = (learner.cross_validate(replace(problem, cache=c)).scores for c in ({}, None))
    assert np.mean(coarse.argmax(axis=1) == exact.argmax(axis=1)) > 0.99


def test_above_the_row_limit_no_full_gram_matrix_is_allocated(monkeypatch):
    monkeypatch.setattr(gram, "MAX_STORED_ROWS", 500)
    labels = np.arange(8000) % 2
    X = np.random.default_rng(0).normal(size=(len(labels), 16)) + 1.5 * labels[:, None]
    Svm().fit(X[:50], labels[:50], 2)
    tracemalloc.start()
    model = Svm().fit(X, labels, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(X) ** 2 / 10
    assert np.mean(model.predict_output(X[:1000]).labels == labels[:1000]) > 0.97


def test_above_the_row_limit_one_vs_one_scores_are_those_of_the_stored_matrix(
    make_problem, monkeypatch
):
    problem, learner = make_problem(1300, n_features=16), Svm(coding="one-vs-one")
    expected = learner.cross_validate(problem, refit=True)
    monkeypatch.setattr(gram, "MAX_STORED_ROWS", 400)
    scores, model, converged = learner.cross_validate(problem, refit=True)
    assert converged
    np.testing.assert_allclose(scores, expected.scores, atol=0.01)
    np.testing.assert_allclose(
        model.predict_scores(problem.X), expected.classifier.predict_scores(problem.X), atol=0.01
    )


def test_a_search_scores_many_small_classes_as_a_plain_cross_validation_does():
    labels = np.arange(12 * 9) % 12
    X = np.random.default_rng(0).normal(size=(len(labels), 5)) + labels[:, None] / 3
    problem = Problem(X, labels, 12, np.arange(len(labels)) // 12 % 3)
    learner = Svm(kernel="quadratic", coding="one-vs-one")
    searched = learner.cross_validate(replace(problem, cache={}))[0]
    np.testing.assert_array_equal(searched, learner.cross_validate(problem)[0])


def test_a_very_wide_kernel_far_from_the_origin_keeps_its_precision(halves):
    X, labels, X_test = halves
    model = Svm(kernel="gaussian", box=1000, scale=300, standardise=False).fit(X + 1e4, labels, 3)
    oracle = OneVsRestClassifier(SVC(C=1000, gamma=300.0**-2)).fit(X, labels)
    np.testing.assert_allclose(
        model.compute_decisions(X_test + 1e4), oracle.decision_function(X_test), atol=0.02
    )


def test_a_badly_scaled_fit_stops_and_reports_non_convergence(halves):
    X, labels, X_test = halves
    model = Svm(kernel="linear", box=1000, scale=0.001).fit(X, labels, 3)
    assert not model.converged
    assert np.isfinite(model.predict_scores(X_test)).all()


def test_the_automatic_scale_is_the_median_distance_to_the_other_class():
    X = np.array([[0.0], [1], [7], [10], [0]])
    # The copy at 0 is ignored, so the distances are 10, 1 and 3.
    assert estimate_kernel_scale(X, np.array([1, 1, 1, -1, -1]), seed=0) == 3
    assert estimate_kernel_scale(np.zeros((4, 2)), np.array([1, 1, -1, -1]), seed=0) == 1


def test_the_automatic_scale_is_corrected_for_sampling():
    signs = np.repeat([1, -1], 400)
    X = np.column_stack([signs, np.zeros(800)])
    assert estimate_kernel_scale(X, signs, seed=0) == pytest.approx(2 * (1 / 16) ** (1 / 4))
