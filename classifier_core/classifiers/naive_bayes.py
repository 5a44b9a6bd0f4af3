"""Naive Bayes with Gaussian or kernel densities, as in MATLAB's fitcnb."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numba import njit

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    Learner,
    LikelihoodClassifier,
    Problem,
    compute_log_priors,
)
from classifier_core.classifiers.discriminant import Discriminant
from classifier_core.classifiers.kernels import VECTOR_MATH
from classifier_core.classifiers.tuning.search_space import Choice, SearchSpace
from classifier_core.jit import compile_kernel
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

Density = Literal[
    "gaussian", "normal kernel", "box kernel", "epanechnikov kernel", "triangle kernel"
]

#: A larger class is represented by this many quantiles, so that cost is linear in the rows.
MAX_CENTRES = 256
#: The support radius of each compact kernel with unit standard deviation.
_SUPPORT_RADII = {"box kernel": 3**0.5, "epanechnikov kernel": 5**0.5, "triangle kernel": 6**0.5}
#: The floor of a feature's kernel sum, so that one outlying feature cannot zero a density.
_MIN_KERNEL_SUM = 1e-3


@storable("kernel-naive-bayes")
@dataclass(frozen=True)
class KernelDensities(LikelihoodClassifier):
    density: Density
    #: Subtracted from each feature, so that a large offset does not exhaust float32's precision.
    origin: Array
    #: For each class, (n_centres, n_features); empty if the class was missing.
    centres: list[Array]
    #: (n_classes, n_features)
    widths: Array
    log_priors: Array

    def compute_log_joint(self, X: Array) -> Array:
        queries = np.ascontiguousarray(X - self.origin, np.float32)
        totals = np.zeros((len(X), len(self.centres)))
        kernel_index = get_args(Density).index(self.density)
        for label, (centres, widths) in enumerate(zip(self.centres, self.widths, strict=True)):
            if not centres.shape[1:] == widths.shape == queries.shape[1:]:
                raise ValueError(f"Expected {centres.shape[1:]} features, not {queries.shape[1]}.")
            if len(centres):
                inverse_widths = (1 / (widths * _SUPPORT_RADII.get(self.density, 2**0.5))).astype(
                    np.float32
                )
                sums, exponents = np.zeros_like(queries), np.zeros_like(queries)
                centres = np.ascontiguousarray(centres, np.float32)
                _sum_kernels(queries, centres, inverse_widths, kernel_index, sums, exponents)
                logs = np.log(np.maximum(sums, _MIN_KERNEL_SUM), dtype=np.float64) - exponents
                totals[:, label] = logs.sum(axis=1) - np.log(widths * len(centres)).sum()
        return totals + self.log_priors


class NaiveBayes(Learner):
    density: Density = "normal kernel"

    def build_search_space(self, problem: Problem) -> SearchSpace:
        return {"density": Choice(get_args(Density))}

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> LikelihoodClassifier:
        if self.density == "gaussian":
            return Discriminant(kind="diagonal quadratic").fit(X, labels, n_classes, seed, progress)
        origin = X.min(axis=0).astype(np.float64)
        centres = [np.empty((0, X.shape[1]), np.float32)] * n_classes
        widths = np.ones((n_classes, X.shape[1]))
        for label in np.unique(labels):
            values = np.sort(np.ascontiguousarray((X[labels == label] - origin).T, np.float32))
            widths[label] = estimate_bandwidths(values)
            count = min(values.shape[1], MAX_CENTRES)
            ranks = np.linspace(0, values.shape[1] - 1, count).round().astype(int)
            centres[label] = np.ascontiguousarray(values[:, ranks].T)
            progress((label + 1) / n_classes)
        return KernelDensities(
            self.density, origin, centres, widths, compute_log_priors(labels, n_classes)
        )


def estimate_bandwidths(values: Array) -> Array:
    """Return MATLAB's ``ksdensity`` bandwidth for each sorted row of ``values`` (n_features, n)."""
    n = values.shape[1]
    middle = [(n - 1) // 2, n // 2]
    deviations = np.sort(np.abs(values - values[:, middle].mean(axis=1, keepdims=True)))
    scale = deviations[:, middle].mean(axis=1, dtype=np.float64) / 0.6745
    scale = np.where(scale > 0, scale, values[:, -1] - values[:, 0])
    return np.where(scale > 0, scale * (4 / (3 * n)) ** 0.2, 1.0)


@njit(inline="always", fastmath=VECTOR_MATH)
def _approximate_exp(x: np.float32) -> np.float32:
    """Return ``exp(x)`` for x <= 0, within 1e-6 and floored at x = -20. It vectorises."""
    log2 = max(x, np.float32(-20)) * np.float32(1.442695041)
    exponent = np.float32(np.floor(log2 + np.float32(0.5)))
    # A polynomial for 2 ** u on -0.5..0.5, times 2 ** exponent built from its bits.
    u = log2 - exponent
    tail = np.float32(0.05550327) + u * (np.float32(0.009675546) + u * np.float32(0.001340043))
    mantissa = np.float32(1) + u * (np.float32(0.6931472) + u * (np.float32(0.2402211) + u * tail))
    return mantissa * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@compile_kernel(fastmath=VECTOR_MATH)
def _sum_kernels(
    queries: Array,
    centres: Array,
    inverse_widths: Array,
    kernel_index: int,
    sums: Array,
    exponents: Array,
) -> None:
    """Accumulate each feature's kernel sum as ``sums * exp(-exponents)``, avoiding underflow.

    ``kernel_index`` is the index of the kernel in ``Density``.
    """
    zero, one = np.float32(0), np.float32(1)
    for i in range(len(queries)):
        query, total, min_exponent = queries[i], sums[i], exponents[i]
        if kernel_index == 1:
            # Non-negative floats order as their bits do, and only an integer minimum vectorises.
            min_bits = min_exponent.view(np.int32)
            for c in range(len(query)):
                min_exponent[c] = 1e30
            for j in range(len(centres)):
                centre = centres[j]
                for c in range(len(query)):
                    z = (query[c] - centre[c]) * inverse_widths[c]
                    min_bits[c] = min(min_bits[c], np.float32(z * z).view(np.int32))
        for j in range(len(centres)):
            centre = centres[j]
            if kernel_index == 1:
                for c in range(len(query)):
                    z = (query[c] - centre[c]) * inverse_widths[c]
                    total[c] += _approximate_exp(min(min_exponent[c] - z * z, zero))
            else:
                linear, square = np.float32(kernel_index == 4), np.float32(kernel_index == 3)
                for c in range(len(query)):
                    z = abs(query[c] - centre[c]) * inverse_widths[c]
                    total[c] += one - z * (linear + z * square) if z <= one else zero
