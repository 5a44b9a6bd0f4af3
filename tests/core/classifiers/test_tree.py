from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from classifier_core.classifiers.tree import Tree


@pytest.mark.parametrize(("criterion", "oracle"), [("gini", "gini"), ("deviance", "entropy")])
@pytest.mark.parametrize(("splits", "leaf"), [(1, 1), (12, 1), (400, 50)])
def test_predictions_match_scikit_learn(make_problem, criterion, oracle, splits, leaf):
    problem = make_problem(1500)
    X, labels, X_test = problem.X[:1000], problem.labels[:1000], problem.X[1000:]
    model = Tree(splits=splits, criterion=criterion, smallest_leaf=leaf).fit(X, labels, 3)
    expected = DecisionTreeClassifier(
        criterion=oracle, max_leaf_nodes=splits + 1, min_samples_split=10, min_samples_leaf=leaf
    )
    probabilities = expected.fit(X, labels).predict_proba(X_test)
    # A leaf that is tied takes the class of the sibling that it is merged with.
    chosen_probabilities = probabilities[
        np.arange(len(X_test)), model.predict_output(X_test).labels
    ]
    np.testing.assert_array_equal(chosen_probabilities, probabilities.max(axis=1))


def test_twoing_takes_the_split_that_a_full_search_finds(make_problem):
    problem = make_problem(80, n_classes=5)

    def compute_twoing(left):
        difference = np.eye(5)[problem.labels[left]].mean(0) - np.eye(5)[
            problem.labels[~left]
        ].mean(0)
        return left.mean() * (1 - left.mean()) * np.abs(difference).sum() ** 2

    best = max(
        compute_twoing(column < cut) for column in problem.X.T for cut in np.sort(column)[1:]
    )
    model = Tree(splits=1, criterion="twoing").fit(problem.X, problem.labels, 5)
    assert compute_twoing(model.find_leaves(problem.X) == 1) == pytest.approx(best)


def test_leaves_that_make_no_fewer_errors_are_merged():
    labels = np.zeros(30, int)
    labels[[20, 23, 26]] = 1
    model = Tree(smallest_leaf=10).fit(np.arange(30.0)[:, None], labels, 2)
    assert not model.children.any()


def test_prediction_terminates_on_a_corrupt_tree_with_a_cycle(halves):
    X, labels, X_test = halves
    model = Tree().fit(X, labels, 3)
    looped = replace(model, children=np.ones_like(model.children))
    assert looped.predict_scores(X_test).shape == (len(X_test), 3)
