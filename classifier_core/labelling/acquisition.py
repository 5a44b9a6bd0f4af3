"""Order images by how much their labels would reduce a Gaussian process's variance.

Each step selects the candidate that most reduces the weighted variance of all candidates (Cohn,
1996), and conditions on it. The variance does not depend on the label, so a whole batch can be
ordered before any of it is labelled: similar images are not repeated, and outliers, which explain
nothing but themselves, come late.
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import (
    compute_gaussian_kernel,
    compute_squared_distances,
)
from classifier_core.parallel import split_range

#: The variance of a label's noise, which is also the suggester's ridge.
NOISE_VARIANCE = 0.1
#: Each greedy step takes time quadratic in the candidates. Later rows are sorted by priority.
MAX_GREEDY_STEPS = 500
MAX_CONDITIONING_ROWS = 768
#: One step in this many explores: it ignores the suggester, which knows only the classes seen.
_EXPLORATION_PERIOD = 5
_CANDIDATES_PER_STEP, _MIN_CANDIDATES, _MAX_CANDIDATES = 4, 300, 1200
_REPRESENTATIVE_CANDIDATES = 2000
_CHUNK_ROWS = 2048


class _Posterior:
    """The covariance of the scores, given labels at ``observed`` (n_observed, n_dimensions)."""

    def __init__(self, observed: Array) -> None:
        from scipy.linalg import cholesky

        self._observed = observed
        noise = NOISE_VARIANCE * np.eye(len(observed), dtype=np.float32)
        self._factor = cholesky(_compute_kernel(observed, observed) + noise, lower=True)

    def _project_points(self, points: Array) -> Array:
        from scipy.linalg import solve_triangular

        kernel = _compute_kernel(points, self._observed).T
        return solve_triangular(self._factor, kernel, lower=True, check_finite=False)

    def compute_variances(self, points: Array) -> Array:
        chunks = split_range(len(points), _CHUNK_ROWS)
        return 1 - np.concatenate([(self._project_points(points[c]) ** 2).sum(0) for c in chunks])

    def compute_covariance(self, points: Array) -> Array:
        projected = self._project_points(points)
        return _compute_kernel(points, points) - projected.T @ projected


def order_candidates(
    points: Array,
    observed: Array,
    priorities: Array | None,
    groups: Array,
    group_label_counts: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Return the first ``count`` rows of ``points`` in acquisition order.

    Parameters
    ----------
    points : float32 ndarray of shape (n_rows, n_dimensions)
        The images that may be requested.
    observed : float32 ndarray of shape (n_observed, n_dimensions)
        The images that a person has seen.
    priorities : ndarray of shape (n_rows,), or None
        The cost of each image's uncertainty. Without it, the order represents all rows equally.
    groups : int ndarray of shape (n_rows,)
        Indices into ``group_label_counts``, which holds the labels that each group has already.
    """
    if not (step_count := min(count, len(points), MAX_GREEDY_STEPS)):
        return np.empty(0, np.int64)
    posterior = _Posterior(observed[rng.permutation(len(observed))[:MAX_CONDITIONING_ROWS]])
    if priorities is None:
        ranking = rng.permutation(len(points))
        candidates = ranking[:_REPRESENTATIVE_CANDIDATES]
        weights = np.ones((1, len(candidates)))
    else:
        size = min(max(_CANDIDATES_PER_STEP * step_count, _MIN_CANDIDATES), _MAX_CANDIDATES)
        ranking = np.argsort(-priorities / np.sqrt(1 + group_label_counts[groups]), kind="stable")
        novel = np.argsort(-posterior.compute_variances(points), kind="stable")[:_MIN_CANDIDATES]
        candidates = np.union1d(ranking[:size], novel)
        schedule = [priorities[candidates]] * (_EXPLORATION_PERIOD - 1)
        weights = np.stack([*schedule, np.isin(candidates, novel) + 1e-3])
    covariance = posterior.compute_covariance(points[candidates])
    selected = candidates[
        _select_greedily(covariance, weights, groups[candidates], group_label_counts, step_count)
    ]
    return np.append(selected, ranking[~np.isin(ranking, selected)])[:count]


def _select_greedily(
    covariance: Array, weights: Array, groups: Array, group_label_counts: Array, step_count: int
) -> list[int]:
    """Return ``step_count`` candidates. The steps cycle through the rows of ``weights``."""
    covariance, label_counts = covariance.astype(np.float64), group_label_counts.copy()
    variances, reductions = covariance.diagonal().copy(), weights @ covariance**2
    # The current covariance is ``covariance - factors.T @ factors``, which is never formed.
    factors = np.zeros((step_count, len(covariance)))
    selected: list[int] = []
    for step in range(step_count):
        phase, earlier = step % len(weights), factors[:step]
        gains = weights[phase] * reductions[phase] / (variances + NOISE_VARIANCE)
        gains /= np.sqrt(1 + label_counts[groups])
        gains[selected] = -np.inf
        selected.append(best := int(gains.argmax()))
        label_counts[groups[best]] += 1
        factor = covariance[best] - earlier[:, best] @ earlier
        factor /= np.sqrt(variances[best] + NOISE_VARIANCE)
        weighted = weights * factor
        products = weighted @ covariance - (weighted @ earlier.T) @ earlier
        reductions += factor * (np.outer(weighted @ factor, factor) - 2 * products)
        variances -= factor**2
        factors[step] = factor
    return selected


def _compute_kernel(rows: Array, others: Array) -> Array:
    return compute_gaussian_kernel(compute_squared_distances(rows, others))
