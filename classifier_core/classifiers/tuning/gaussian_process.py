"""The Gaussian process that guides tuning: Matern 5/2, a length scale for each axis, and noise.

Unlike scikit-learn's it handles categorical axes. ``benchmarks/custom_kernels.py`` times both.
"""

import numpy as np

from classifier_core.arrays import Array

#: The floor of the targets' standard deviation. They are log errors, all equal on a plateau.
_MIN_TARGET_STD = 0.3


class GaussianProcess:
    """Regression on coordinates in 0..1. Columns masked by ``unordered`` are categorical."""

    def __init__(self, unordered: Array) -> None:
        self._unordered = unordered
        # A weak normal prior on the logs of the length scales, signal variance and noise variance.
        self._prior_mean = np.log([*np.where(unordered, 1.5, 0.15), 1.0, 0.01])
        self._prior_std = np.array([0.5] * (len(unordered) + 1) + [3.0])
        self._log_parameters = self._prior_mean
        self._optimised_point_count = 0

    def fit(self, coordinates: Array, values: Array) -> None:
        """Condition on ``values`` (n_points,) observed at ``coordinates`` (n_points, n_axes)."""
        self._coordinates, self._target_mean = coordinates, values.mean()
        self._target_std = max(values.std(), _MIN_TARGET_STD)
        self._values = (values - self._target_mean) / self._target_std
        self._squared_differences = self._compute_squared_differences(coordinates)
        # Optimising the hyperparameters dominates the cost, so wait for 20% more points.
        if len(values) >= 1.2 * self._optimised_point_count:
            self._optimise_hyperparameters()

    @property
    def noise(self) -> float:
        """The standard deviation of an observation around the function."""
        return float(self._target_std * np.exp(self._log_parameters[-1] / 2))

    def predict(self, coordinates: Array, length_divisor: float = 1.0) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation at ``coordinates`` (n, n_axes).

        The length scales are divided by ``length_divisor``.
        """
        log_parameters = self._log_parameters.copy()
        log_parameters[:-2] -= np.log(length_divisor)
        inverse_factor = _invert_cholesky_factor(
            _compute_matern(self._squared_differences, log_parameters)[0], log_parameters
        )
        weights = (
            _compute_matern(self._compute_squared_differences(coordinates), log_parameters)[0]
            @ inverse_factor.T
        )
        variance = np.maximum(np.exp(log_parameters[-2]) - np.square(weights).sum(axis=1), 1e-12)
        mean = weights @ (inverse_factor @ self._values)
        return self._target_mean + self._target_std * mean, self._target_std * np.sqrt(variance)

    def _compute_squared_differences(self, coordinates: Array) -> Array:
        """Return (n_axes, n, n_observed) squared differences; 0 or 1 on a categorical axis."""
        differences = np.square(
            coordinates.T[:, :, None] - self._coordinates.T[:, None, :], order="C"
        )
        differences[self._unordered] = differences[self._unordered] > 0
        return differences

    def _optimise_hyperparameters(self) -> None:
        from scipy.optimize import minimize

        bounds = np.column_stack(
            [self._prior_mean - 3 * self._prior_std, self._prior_mean + 3 * self._prior_std]
        )
        self._log_parameters = minimize(
            self._compute_negative_log_posterior,
            self._log_parameters,
            jac=True,
            bounds=bounds,
            options={"maxiter": 15},
        ).x
        self._optimised_point_count = len(self._values)

    def _compute_negative_log_posterior(self, log_parameters: Array) -> tuple[float, Array]:
        """Return the negative log posterior of the hyperparameters, and its gradient."""
        covariance, derivative_factor = _compute_matern(self._squared_differences, log_parameters)
        inverse_factor = _invert_cholesky_factor(covariance, log_parameters)
        inverse = inverse_factor.T @ inverse_factor
        weights = inverse @ self._values
        covariance_gradient = (inverse - np.outer(weights, weights)) / 2
        length_gradient = np.tensordot(
            self._squared_differences, covariance_gradient * derivative_factor
        ) * np.exp(-2 * log_parameters[:-2])
        gradient = [
            *length_gradient,
            np.sum(covariance_gradient * covariance),
            np.trace(covariance_gradient) * np.exp(log_parameters[-1]),
        ]
        prior_z = (log_parameters - self._prior_mean) / self._prior_std
        value = (self._values @ weights + prior_z @ prior_z) / 2 - np.log(
            inverse_factor.diagonal()
        ).sum()
        return value, gradient + prior_z / self._prior_std


def _compute_matern(squared_differences: Array, log_parameters: Array) -> tuple[Array, Array]:
    """Return the covariance, and the common factor of its derivatives by the log length scales."""
    r = np.sqrt(np.tensordot(5 * np.exp(-2 * log_parameters[:-2]), squared_differences, axes=1))
    decay = np.exp(log_parameters[-2] - r)
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay


def _invert_cholesky_factor(covariance: Array, log_parameters: Array) -> Array:
    """Return the inverse Cholesky factor of ``covariance`` plus the noise variance."""
    from scipy.linalg.lapack import dtrtri

    noisy = covariance + np.exp(log_parameters[-1]) * np.eye(len(covariance))
    return dtrtri(np.linalg.cholesky(noisy), lower=True)[0]
