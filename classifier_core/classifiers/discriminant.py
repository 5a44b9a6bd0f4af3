"""Discriminant analysis: one Gaussian for each class, as in MATLAB's fitcdiscr."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    Learner,
    LikelihoodClassifier,
    Problem,
    Scaling,
    compute_log_priors,
)
from classifier_core.classifiers.tuning.search_space import Choice, SearchSpace
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

DiscriminantKind = Literal["linear", "quadratic", "diagonal linear", "diagonal quadratic"]

#: Added to each variance of the standardised features, so that no covariance is singular.
_RIDGE = 1e-6


@storable("linear-discriminant")
@dataclass(frozen=True)
class LinearModel(LikelihoodClassifier):
    scaling: Scaling
    #: (n_features, n_classes)
    weights: Array
    offsets: Array

    def compute_log_joint(self, X: Array) -> Array:
        return self.scaling.transform(X) @ self.weights + self.offsets


@storable("quadratic-discriminant")
@dataclass(frozen=True)
class QuadraticModel(LikelihoodClassifier):
    scaling: Scaling
    means: Array
    #: For each class, the whitening matrix of its covariance, or its diagonal for diagonal kinds.
    whitenings: list[Array]
    offsets: Array

    def compute_log_joint(self, X: Array) -> Array:
        X = self.scaling.transform(X)
        distances = [
            np.square((X - mean) @ matrix if matrix.ndim == 2 else (X - mean) * matrix).sum(axis=1)
            for mean, matrix in zip(self.means, self.whitenings, strict=True)
        ]
        return self.offsets - np.transpose(distances) / 2


class Discriminant(Learner):
    kind: DiscriminantKind = "linear"
    #: The shrinkage of each covariance towards its own diagonal.
    gamma: float = Field(default=0.0, ge=0, le=1)

    def build_search_space(self, problem: Problem) -> SearchSpace:
        return {"kind": Choice(get_args(DiscriminantKind))}

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> LinearModel | QuadraticModel:
        scaling = Scaling.fit(X)
        X = scaling.transform(X)
        counts = np.bincount(labels, minlength=n_classes)
        means = np.eye(n_classes)[labels].T @ X / np.maximum(counts, 1)[:, None]
        X -= means[labels]
        priors = compute_log_priors(labels, n_classes)

        if self.kind.endswith("linear"):
            pooled = self._estimate_covariance(X, len(X) - len(np.unique(labels)))
            weights = np.linalg.solve(pooled, means.T) if pooled.ndim == 2 else (means / pooled).T
            return LinearModel(scaling, weights, priors - np.sum(means.T * weights, axis=0) / 2)

        whitenings, log_scales = [], np.zeros(n_classes)
        for label, count in enumerate(counts):
            matrix = _compute_whitening(self._estimate_covariance(X[labels == label], count - 1))
            whitenings.append(matrix)
            log_scales[label] = np.log(matrix.diagonal() if matrix.ndim == 2 else matrix).sum()
            progress((label + 1) / n_classes)
        return QuadraticModel(scaling, means, whitenings, priors + log_scales)

    def _estimate_covariance(self, centred: Array, degrees_of_freedom: int) -> Array:
        """Return the shrunk covariance matrix, or only its diagonal if the rest is zero."""
        variances = np.square(centred).sum(axis=0) / max(degrees_of_freedom, 1) + _RIDGE
        if self.kind.startswith("diagonal") or degrees_of_freedom < 1:
            return variances
        covariance = centred.T @ centred * ((1 - self.gamma) / degrees_of_freedom)
        np.fill_diagonal(covariance, variances)
        return covariance


def _compute_whitening(covariance: Array) -> Array:
    """Return the inverse of the upper Cholesky factor; a diagonal gives a diagonal."""
    from scipy.linalg.lapack import dtrtri

    if covariance.ndim == 1:
        return covariance**-0.5
    return dtrtri(np.linalg.cholesky(covariance).T)[0]
