"""Bayesian optimisation by expected improvement, with the "plus" rule of MATLAB's bayesopt."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.tuning.gaussian_process import GaussianProcess
from classifier_core.classifiers.tuning.search_space import (
    Choice,
    Point,
    SearchSpace,
    decode_point,
    encode_point,
    enumerate_points,
    quantise_points,
)
from classifier_core.progress import Progress, ignore_progress, scale_progress

_RANDOM_STARTS = 4
_CANDIDATE_COUNT = 250
_EXPLORATION_RATIO = 0.5
_MAX_RETRIES = 5
#: Candidates this close to an evaluated point on every axis are skipped, so that the search does
#: not stall in a local minimum.
_MIN_DISTANCE = 0.06


def minimise_error(
    compute_error: Callable[[Point, Progress], float],
    space: SearchSpace,
    evaluations: int,
    seed: int = 0,
    start: Point | None = None,
    per_second: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[list[Point], list[float]]:
    """Search ``space`` for the lowest error, evaluating no point twice. An error of 0 ends it.

    Parameters
    ----------
    compute_error : callable
        Takes a point and a progress callback, and returns an error rate, 0..1.
    space : mapping
        If it has no more points than ``evaluations``, they are all tried.
    evaluations : int
    seed : int
    start : dict, optional
        The first point to try.
    per_second : bool
        Divide the expected improvement by the time that a point is expected to take.
    progress : callable

    Returns
    -------
    points : list of dict
    errors : list of float
        Both in the order tried.
    """
    search = _Search(space, seed, per_second)
    planned = [start] if start else []
    if all_points := enumerate_points(space, evaluations):
        planned += [point for point in all_points if point != start]
        evaluations = min(evaluations, len(planned))
    for step in range(evaluations):
        point = planned[step] if step < len(planned) else search.propose_point(len(planned))
        started = perf_counter()
        error = compute_error(
            point, scale_progress(progress, step / evaluations, (step + 1) / evaluations)
        )
        search.record_result(point, error, perf_counter() - started)
        progress((step + 1) / evaluations)
        if error == 0:
            break
    progress(1)
    return search.points, search.errors


class _Search:
    def __init__(self, space: SearchSpace, seed: int, per_second: bool) -> None:
        self.space, self.rng = space, np.random.default_rng(seed)
        self.unordered = np.array([isinstance(axis, Choice) for axis in space.values()])
        self.error_model = GaussianProcess(self.unordered)
        self.time_model = GaussianProcess(self.unordered) if per_second else None
        self.points: list[Point] = []
        self.errors: list[float] = []
        self.seconds: list[float] = []
        self.coordinates = np.empty((0, len(space)))

    def record_result(self, point: Point, error: float, seconds: float) -> None:
        self.points.append(point)
        self.errors.append(error)
        self.seconds.append(seconds)
        self.coordinates = np.vstack([self.coordinates, encode_point(self.space, point)])

    def propose_point(self, n_planned: int) -> Point:
        while True:
            candidates = quantise_points(
                self.space, self.rng.random((_CANDIDATE_COUNT, len(self.space)))
            )
            if len(self.points) >= n_planned + _RANDOM_STARTS:
                candidates = self._rank_candidates(
                    np.vstack([candidates, self._perturb_best_points()])
                )
            for coordinates in candidates:
                if (point := decode_point(self.space, coordinates)) not in self.points:
                    return point

    def _perturb_best_points(self) -> Array:
        """Sample candidates near the five best points: jitter numbers and resample some choices."""
        best = self.rng.choice(np.argsort(self.errors, kind="stable")[:5], _CANDIDATE_COUNT // 2)
        coordinates = self.coordinates[best]
        perturbed = coordinates + self.rng.normal(0, 0.07, coordinates.shape) * ~self.unordered
        resampled = self.rng.random(coordinates.shape) < 0.25 * self.unordered
        coordinates = np.where(resampled, self.rng.random(coordinates.shape), perturbed)
        return quantise_points(self.space, np.clip(coordinates, 0, 1))

    def _rank_candidates(self, candidates: Array) -> Array:
        """Sort the candidates by decreasing acquisition value, omitting those already covered."""
        differences = np.abs(candidates.T[:, :, None] - self.coordinates.T[:, None, :], order="C")
        distances = differences.max(axis=0).min(axis=1)
        if not distances.max() > _MIN_DISTANCE:
            return candidates
        candidates = candidates[distances > _MIN_DISTANCE]
        # On a log scale, the many points at chance level do not mask differences among good ones.
        self.error_model.fit(self.coordinates, np.log(np.add(self.errors, 0.01)))
        seconds = self._predict_seconds(candidates)
        n = len(self.points)
        for length_divisor in [1, *(n * 10**retry for retry in range(_MAX_RETRIES))]:
            mean, deviation = self.error_model.predict(
                np.vstack([self.coordinates, candidates]), length_divisor
            )
            acquisition = (
                compute_expected_improvement(mean[:n].min(), mean[n:], deviation[n:]) / seconds
            )
            ranking = np.argsort(-acquisition, kind="stable")
            # The "plus" rule: retry with shorter length scales while the posterior deviation at the
            # best candidate is small relative to the noise.
            if deviation[n + ranking[0]] >= _EXPLORATION_RATIO * self.error_model.noise:
                break
        return candidates[ranking]

    def _predict_seconds(self, candidates: Array) -> Array | float:
        if self.time_model is None:
            return 1.0
        self.time_model.fit(self.coordinates, np.log(np.add(self.seconds, 1e-6)))
        return np.exp(self.time_model.predict(candidates)[0])


def compute_expected_improvement(best: float, mean: Array, deviation: Array) -> Array:
    """Return ``E[max(best - Y, 0)]`` for normal ``Y`` with ``mean`` and ``deviation``."""
    from scipy.special import ndtr

    z = (best - mean) / deviation
    return deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
