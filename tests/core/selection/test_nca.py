import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

from classifier_core.selection.nca import NcaBudget, NcaOptimiser, fit_nca_weights, rank_by_weight
from classifier_core.selection.nca_objective import compute_nca_objective

# The first example in MATLAB's documentation of fscnca.
TOY = np.random.RandomState(5489).rand(20, 100).T
TOY_LABELS = (TOY[:, 2] * TOY[:, 8] / TOY[:, 14] < 0.4).astype(int)
ROWS = np.arange(100)


def build_toy_optimiser():
    return NcaOptimiser(TOY, TOY_LABELS, NcaBudget.for_solver("full", 100), seed=0)


def generate_informative_features(n_rows, n_features):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, n_rows)
    X = rng.random((n_rows, n_features))
    X[:, -5:] = (X[:, -5:] + 0.4 * labels[:, None]) / 1.8
    return X, labels


def test_the_objective_has_the_reference_start_and_optimum():
    optimiser = build_toy_optimiser()
    assert TOY_LABELS.sum() == 51
    assert optimiser.compute_objective(np.ones(20)) == pytest.approx(-0.355032, abs=1e-5)
    optimum = minimize(
        optimiser.compute_objective,
        np.ones(20),
        jac=lambda weights: optimiser.compute_gradient(weights, ROWS, ROWS),
        method="L-BFGS-B",
    )
    assert optimum.fun == pytest.approx(-0.629340, abs=1e-5)
    assert_allclose(abs(optimum.x[[2, 8, 14]]), [2.452, 2.284, 2.471], atol=0.01)
    assert_allclose(np.delete(optimum.x, [2, 8, 14]), 0, atol=0.02)


@pytest.mark.parametrize(("rate", "matlab"), [(0.2, -0.375594), (0.4, -0.395097), (0.8, -0.431185)])
def test_one_pass_ends_where_matlabs_does(rate, matlab):
    assert build_toy_optimiser().evaluate_rate(rate) == pytest.approx(matlab, abs=0.001)


@pytest.mark.shared_data
def test_the_whole_tuning_trace_matches_matlabs(shared):
    trace = np.loadtxt(shared / "reference" / "fscnca_tuning_trace.csv", delimiter=",", skiprows=1)
    optimiser = build_toy_optimiser()
    for rate, matlab, tolerance in trace:
        mean = np.mean([optimiser.evaluate_rate(rate) for _ in range(5)])
        assert mean == pytest.approx(matlab, abs=tolerance)


def test_the_gradient_matches_finite_differences_of_the_definition():
    anchors, references = ROWS[:7], ROWS[4:37]

    def compute_total(weights):
        distances = cdist(TOY[anchors], TOY[references], "cityblock", w=weights**2)
        distances[anchors[:, None] == references] = np.inf
        same = TOY_LABELS[anchors, None] == TOY_LABELS[references]
        return (softmax(-distances, axis=1) * same).sum()

    weights = np.random.default_rng(0).uniform(-2, 2, 20)
    X = np.ascontiguousarray(TOY, np.float32)
    value, gradient = compute_nca_objective(
        X, TOY_LABELS, weights, anchors, references, gradient_threshold=0.0
    )
    finite_differences = [
        (compute_total(weights + h) - compute_total(weights - h)) / 2e-5 for h in 1e-5 * np.eye(20)
    ]
    assert value == pytest.approx(compute_total(weights), abs=1e-5)
    assert_allclose(gradient, finite_differences, atol=1e-5)


@pytest.mark.parametrize("solver", ["budget", "full"])
def test_both_solvers_find_the_features_that_only_matter_together(solver):
    assert set(rank_by_weight(fit_nca_weights(TOY, TOY_LABELS, solver))[:3]) == {2, 8, 14}


def test_the_budget_finds_informative_features_in_rows_that_it_only_samples():
    assert set(
        rank_by_weight(fit_nca_weights(*generate_informative_features(5000, 200)))[:5]
    ) == set(range(195, 200))


def test_the_budget_stops_growing_with_the_rows():
    assert NcaBudget.for_solver("budget", 5_000) == NcaBudget.for_solver("budget", 100_000)


def test_the_seed_decides_the_weights():
    first, again, other = (
        fit_nca_weights(*generate_informative_features(60, 30), seed=seed) for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize("solver", ["budget", "full"])
@pytest.mark.parametrize("n_rows", [2, 3, 24])
def test_a_few_rows_give_finite_weights_and_constant_columns_come_last(solver, n_rows):
    X, labels = generate_informative_features(n_rows, 500)
    X[:, :2] = 0.5
    weights = fit_nca_weights(X, labels, solver)
    assert np.isfinite(weights).all()
    assert rank_by_weight(weights)[-2:].tolist() == [0, 1]


def test_one_row_is_refused():
    with pytest.raises(ValueError, match="1 sample"):
        fit_nca_weights(TOY[:1], TOY_LABELS[:1])
