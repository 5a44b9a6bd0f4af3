import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from classifier_core.selection.inca import sweep_sizes


@pytest.mark.parametrize("balanced", [False, True])
def test_the_curve_is_that_of_a_scikit_learn_loop(balanced):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 2, 5], 141, p=[0.6, 0.3, 0.1])
    X = rng.random((141, 20)) + 0.1 * labels[:, None]
    folds = rng.integers(0, 4, 141)
    metric = balanced_accuracy_score if balanced else accuracy_score
    knn, split = KNeighborsClassifier(1), PredefinedSplit(folds)
    expected = [
        1 - metric(labels, cross_val_predict(knn, X[:, :k], labels, cv=split)) for k in range(3, 21)
    ]
    sweep = sweep_sizes(X, labels, folds, min_size=3, balanced=balanced)
    assert sweep.sizes.tolist() == list(range(3, 21))
    assert_allclose(sweep.errors, expected, atol=1e-12)
    assert sweep.best_size == 3 + np.argmin(expected)


def test_the_smallest_of_equally_good_sizes_wins():
    labels = np.arange(20) % 2
    sweep = sweep_sizes(np.tile(labels[:, None], 6), labels, np.arange(20) // 5, min_size=2)
    assert not sweep.errors.any()
    assert sweep.best_size == 2


def test_the_range_is_cut_to_the_columns_that_there_are():
    sweep = sweep_sizes(np.eye(4), np.arange(4) % 2, np.arange(4) // 2, min_size=100)
    assert sweep.sizes.tolist() == [4]
