import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from classifier_core.selection.chi_square import compute_chi_square

HALVES = np.arange(20) >= 10


def test_it_gives_the_reference_values():
    X = np.column_stack([np.arange(1, 21), [0] * 14 + [1, 2, 3, 4, 5, 6], np.full(20, 3)])
    result = compute_chi_square(X, HALVES)
    assert_allclose(result.statistics, [20, 8.571429, 0], atol=1e-5)
    assert result.degrees_of_freedom.tolist() == [9, 3, 0]
    assert_allclose(result.compute_scores(), [4.022262, 3.336350, 0], atol=1e-5)
    assert compute_chi_square(X, np.arange(20) % 2).compute_scores()[0] == 0


@pytest.mark.shared_data
def test_it_ranks_ionosphere_as_matlab_does(shared):
    table = np.loadtxt(shared / "reference" / "ionosphere.csv", str, delimiter=",")
    result = compute_chi_square(table[:, :-1].astype(float), table[:, -1])
    best = result.select_best(5)
    assert (best + 1).tolist() == [5, 7, 3, 8, 6]
    assert_allclose(result.compute_scores()[best], [79.47, 62.65, 57.05, 52.37, 52.31], atol=0.01)
    assert np.isfinite(result.compute_scores()).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("n_rows", [7, 83])
def test_it_agrees_with_scipy_on_sparse_and_dense_columns(dtype, n_rows):
    rng = np.random.default_rng(n_rows)
    X = rng.poisson(np.geomspace(0.05, 400, 530), (n_rows, 530)).clip(max=255).astype(dtype)
    labels = rng.choice([1, 4, 6], n_rows)
    scores = compute_chi_square(X, labels).compute_scores()
    for column in range(0, 530, 13):
        edges = np.quantile(X[:, column], np.arange(1, 10) / 10, method="inverted_cdf")
        table = crosstab(np.searchsorted(edges, X[:, column]), labels).count
        expected = -np.log(chi2_contingency(table, correction=False).pvalue)
        assert scores[column] == pytest.approx(expected, abs=1e-9)


def test_scores_ignore_any_increasing_transform():
    X = np.random.default_rng(0).normal(size=(20, 30))
    assert_array_equal(
        compute_chi_square(X, HALVES).compute_scores(),
        compute_chi_square(np.exp(X), HALVES).compute_scores(),
    )


def test_the_statistic_orders_infinite_scores_and_other_ties_keep_their_order():
    labels = np.arange(4000) % 2
    blurred = np.where(np.arange(4000) < 200, 0, labels)
    result = compute_chi_square(
        np.column_stack([0 * labels, blurred, labels, 0 * labels + 1]), labels
    )
    assert np.isinf(result.compute_scores()[1:3]).all()
    assert result.select_best(4).tolist() == [2, 1, 0, 3]


@pytest.mark.parametrize("count", [1, 7, 40, 500])
def test_the_best_columns_are_those_of_a_full_sort_whatever_their_degrees_of_freedom(count):
    rng = np.random.default_rng(0)
    X = rng.integers(0, rng.integers(1, 12, 300), (80, 300))
    result = compute_chi_square(X, rng.integers(0, 3, 80))
    assert_array_equal(
        result.select_best(count), np.argsort(-result.compute_scores(), kind="stable")[:count]
    )
