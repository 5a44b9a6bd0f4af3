from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from classifier_core.classifiers.svm.learner import Svm
from classifier_core.classifiers.tuning import bayesian_search
from classifier_core.classifiers.tuning.bayesian_search import (
    compute_expected_improvement,
    minimise_error,
)
from classifier_core.classifiers.tuning.gaussian_process import GaussianProcess
from classifier_core.classifiers.tuning.search_space import Choice, LogRange, decode_point

SPACE = {"x": LogRange(1e-3, 1e3), "y": LogRange(1e-3, 1e3), "kind": Choice("abc")}


def compute_synthetic_error(point, progress=None):
    distance = (np.log10(point["x"]) - 1) ** 2 + (np.log10(point["y"]) + 2) ** 2
    return 0.05 + 0.1 * "bac".index(point["kind"]) + 0.5 * distance / (4 + distance)


def run_random_search(compute_error, space, evaluations, seed):
    coordinates = np.random.default_rng(seed).random((evaluations, len(space)))
    return min(compute_error(decode_point(space, row)) for row in coordinates)


def test_it_beats_random_search_on_every_seed():
    for seed in range(6):
        assert min(minimise_error(compute_synthetic_error, SPACE, 30, seed)[1]) < run_random_search(
            compute_synthetic_error, SPACE, 30, seed
        )


def test_it_tunes_an_svm_better_than_random_search_over_several_seeds(make_problem):
    bayesian_errors, random_errors = [], []
    for seed in range(6):
        problem = replace(make_problem(150, seed=seed), cache={})

        def compute_error(point, progress=None, problem=problem):
            scores = Svm(kernel="gaussian", **point).cross_validate(problem).scores
            return np.mean(scores.argmax(axis=1) != problem.labels)

        space = {"box": LogRange(1e-3, 1e3), "scale": LogRange(1e-3, 1e3)}
        bayesian_errors.append(min(minimise_error(compute_error, space, 30, seed)[1]))
        random_errors.append(run_random_search(compute_error, space, 30, seed))
    assert np.mean(bayesian_errors) < np.mean(random_errors)


@pytest.mark.parametrize(("evaluations", "tried"), [(100, 24), (24, 24), (23, 23), (1, 1)])
def test_no_point_is_tried_twice(evaluations, tried):
    space = {"k": LogRange(1, 12, integer=True), "on": Choice((False, True))}
    start = {"k": 3, "on": True}
    points, _ = minimise_error(lambda point, _: 0.5, space, evaluations, start=start)
    assert points[0] == start
    assert len({(point["k"], point["on"]) for point in points}) == len(points) == tried


def test_a_setting_is_searched_only_where_it_applies():
    space = {"kind": Choice("ab"), "c": LogRange(1, 9), "x": LogRange(1, 9, only_if=("kind", "a"))}
    points, _ = minimise_error(lambda point, _: point["c"] / 10, space, 15)
    assert {(point["kind"], point["x"] is None) for point in points} == {("a", False), ("b", True)}


def test_the_same_seed_gives_the_same_search():
    assert (
        minimise_error(compute_synthetic_error, SPACE, 12, 1)
        == minimise_error(compute_synthetic_error, SPACE, 12, 1)
        != minimise_error(compute_synthetic_error, SPACE, 12, 2)
    )


def test_per_second_spends_less_time_on_slow_points(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(bayesian_search, "perf_counter", lambda: clock[0])

    def compute_error(point, progress):
        clock[0] += 100 if point["slow"] else 1
        return compute_synthetic_error(point)

    def measure_seconds(per_second):
        started = clock[0]
        for seed in range(3):
            minimise_error(
                compute_error, SPACE | {"slow": Choice((False, True))}, 25, seed, None, per_second
            )
        return clock[0] - started

    assert measure_seconds(True) < 0.7 * measure_seconds(False)


@pytest.mark.parametrize(("ratio", "retries"), [(0, False), (0.5, True)])
def test_the_plus_rule_shortens_the_length_scales_at_a_low_variance_point(
    monkeypatch, ratio, retries
):
    monkeypatch.setattr(bayesian_search, "_EXPLORATION_RATIO", ratio)
    monkeypatch.setattr(bayesian_search, "_MIN_DISTANCE", 0)
    state, noise = (
        bayesian_search._Search({"x": LogRange(1, 1e3)}, 0, False),
        np.random.default_rng(0),
    )
    for coordinate in np.linspace(0, 0.7, 60):
        state.record_result(
            {"x": 1e3**coordinate}, 0.05 * np.exp(3 * coordinate + noise.normal(0, 0.3)), 1
        )
    near, far = 0.005, 0.72
    length_divisors = []
    predict = state.error_model.predict
    monkeypatch.setattr(
        state.error_model, "predict", lambda at, by: length_divisors.append(by) or predict(at, by)
    )
    state._rank_candidates(np.array([[near], [far]]))
    assert length_divisors == ([1, 60] if retries else [1])


def test_expected_improvement_matches_its_integral():
    expected = norm(0.3, 0.2).expect(lambda value: 0.25 - value, ub=0.25)
    assert compute_expected_improvement(0.25, np.array(0.3), np.array(0.2)) == pytest.approx(
        expected
    )


@pytest.fixture
def fitted_process():
    coordinates = np.random.default_rng(0).random((25, 2))
    values = np.sin(6 * coordinates[:, 0]) + 0.1 * coordinates[:, 1]
    process = GaussianProcess(np.array([False, False]))
    process.fit(coordinates, values)
    return process, coordinates, values


def test_the_gaussian_process_matches_scikit_learns(fitted_process):
    process, coordinates, values = fitted_process
    *lengths, signal, noise = np.exp(process._log_parameters)
    kernel = ConstantKernel(signal) * Matern(lengths, nu=2.5)
    oracle = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None, normalize_y=True)
    new = np.random.default_rng(1).random((10, 2))
    expected = oracle.fit(coordinates, values).predict(new, return_std=True)
    np.testing.assert_allclose(process.predict(new), expected, atol=1e-6)
    assert lengths[1] > 2 * lengths[0]


def test_the_hyperparameters_gradient_matches_finite_differences(fitted_process):
    process, log_parameters = fitted_process[0], np.array([-1.0, 0.3, 0.2, -3])
    expected = approx_fprime(
        log_parameters, lambda at: process._compute_negative_log_posterior(at)[0], 1e-7
    )
    np.testing.assert_allclose(
        process._compute_negative_log_posterior(log_parameters)[1], expected, atol=1e-4
    )
