"""Gaussian kernel ridge regression on class indicators, in bounded memory.

The solution is a weighted sum of kernels around fixed landmarks (the Nystroem method; Williams and
Seeger, 2001), but every row is fitted. Time and memory are therefore linear in the rows. If every
row is a landmark, the result is exact.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from classifier_core.arrays import Array
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.serialization import storable

TILE_SIZE = 512
#: Added to the diagonal of the landmarks' kernel matrix, which duplicates would make singular.
JITTER = 1e-4
#: The Gram matrices of this many folds are kept, at 16 MB each for 2,048 landmarks. Those of
#: further folds are computed twice.
_MAX_KEPT_FOLDS = 10
_BAND_WIDTH = 256


def compute_squared_distances(rows: Array, others: Array) -> Array:
    """Return the squared Euclidean distances, (len(rows), len(others))."""
    distances = rows @ others.T
    distances *= -2
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return np.maximum(distances, 0, out=distances)


def compute_gaussian_kernel(distances: Array) -> Array:
    """Return ``exp(-distances)``, floored to avoid subnormals, which slow later products."""
    exponents = np.minimum(distances, 20)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)


@storable("kernel-ridge")
@dataclass(frozen=True)
class KernelRidge:
    #: (n_landmarks, n_features), in half precision.
    landmarks: Array
    #: (n_landmarks, n_classes)
    coefficients: Array

    @cached_property
    def _centres(self) -> Array:
        # The coefficients are large and cancel, so single precision would show in the scores.
        return self.landmarks.astype(np.float64)

    def predict_scores(self, points: Array) -> Array:
        """Score ``points`` as (n_points, n_classes): near 1 for the class, near 0 for others."""

        def score_tile(rows: slice) -> Array:
            distances = compute_squared_distances(points[rows].astype(np.float64), self._centres)
            return compute_gaussian_kernel(distances) @ self.coefficients

        return np.concatenate(map_in_threads(score_tile, split_range(len(points), TILE_SIZE)))


def fit_kernel_ridge(
    points: Array,
    targets: Array,
    weights: Array,
    folds: Array,
    *,
    landmarks: Array,
    ridge: float,
    progress: Progress = ignore_progress,
) -> tuple[KernelRidge, Array]:
    """Fit on all rows, and score each row by the fit that leaves out its fold.

    A fold's normal equations are those of all rows minus those of its own rows, so each fold costs
    one more linear solve.

    Parameters
    ----------
    points : float32 ndarray of shape (n_rows, n_features)
        Scaled so that the kernel is ``exp(-squared distance)``.
    targets : ndarray of shape (n_rows, n_classes)
    weights : ndarray of shape (n_rows,)
        The weight of each row's squared error.
    folds : int ndarray of shape (n_rows,)
    landmarks : ndarray of shape (n_landmarks, n_features)
    ridge : float
        The L2 penalty.

    Returns
    -------
    model : KernelRidge
    held_out_scores : ndarray of shape (n_rows, n_classes)
    """
    landmarks = landmarks.astype(np.float16)
    centres, whitening = landmarks.astype(np.float32), _compute_whitening(landmarks)
    # Rows are sorted by fold, so that each fold is a slice of the design matrix.
    order = np.argsort(folds, kind="stable")
    bounds = [*np.unique(folds[order], return_index=True)[1], len(order)]
    fold_slices = [slice(*pair) for pair in pairwise(bounds)]
    root_weights = np.sqrt(weights[order], dtype=np.float32)[:, None]
    weighted_targets = (targets[order] * root_weights).astype(np.float32)
    design = np.empty((len(points), len(centres)), np.float32)

    def fill_design_tile(rows: slice) -> None:
        kernel = compute_gaussian_kernel(compute_squared_distances(points[order[rows]], centres))
        kernel *= root_weights[rows]
        # The whitening is triangular, so each band of columns needs only the landmarks up to it.
        for band in split_range(len(centres), _BAND_WIDTH):
            np.matmul(kernel[:, : band.stop], whitening[: band.stop, band], out=design[rows, band])

    map_in_threads(
        fill_design_tile, split_range(len(points), TILE_SIZE), scale_progress(progress, 0, 0.45)
    )
    gram, kept_grams = np.diag(np.full(len(centres), ridge, np.float32)), {}
    for index, rows in enumerate(fold_slices):
        gram += (fold_gram := compute_gram(design[rows]))
        if index < _MAX_KEPT_FOLDS:
            kept_grams[index] = fold_gram
        progress(0.45 + 0.4 * rows.stop / len(design))
    moments, held_out_scores = design.T @ weighted_targets, np.empty(targets.shape)

    def score_fold(index: int) -> None:
        rows = fold_slices[index]
        system = kept_grams.pop(index) if index in kept_grams else compute_gram(design[rows])
        solution = solve_positive_definite(
            np.subtract(gram, system, out=system), moments - design[rows].T @ weighted_targets[rows]
        )
        held_out_scores[order[rows]] = design[rows] @ solution / root_weights[rows]

    map_in_threads(score_fold, range(len(fold_slices)), scale_progress(progress, 0.85, 1))
    solution = solve_positive_definite(gram, moments)
    return KernelRidge(landmarks, whitening.astype(np.float64) @ solution), held_out_scores


def fit_exact_kernel_ridge(
    points: Array, targets: Array, weights: Array, folds: Array, ridge: float
) -> tuple[KernelRidge, Array]:
    """Return ``fit_kernel_ridge`` with every row a landmark, by the dual equations.

    For a few thousand rows this is several times faster. ``weights`` must be positive.
    """
    landmarks = points.astype(np.float16)
    kernel = _compute_kernel_matrix(landmarks.astype(np.float32))
    held_out_scores = compute_exact_held_out_scores(kernel, targets, weights, folds, ridge)
    kernel[np.diag_indices_from(kernel)] += ridge / weights
    coefficients = solve_positive_definite(kernel, targets.astype(np.float32))
    return KernelRidge(landmarks, coefficients.astype(np.float64)), held_out_scores


def compute_exact_held_out_scores(
    kernel: Array, targets: Array, weights: Array, folds: Array, ridge: float
) -> Array:
    """Return out-of-fold scores (n_rows, n_classes) from a full ``kernel`` (n_rows, n_rows).

    For few rows this is faster than ``fit_kernel_ridge``, whose other parameters it shares.
    """
    scores = np.zeros(targets.shape)

    def score_fold(fold: int) -> None:
        test_rows, train_rows = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        columns = kernel.take(train_rows, axis=1)
        system = columns[train_rows]
        system[np.diag_indices_from(system)] += ridge / weights[train_rows]
        scores[test_rows] = columns[test_rows] @ solve_positive_definite(
            system, targets[train_rows].astype(system.dtype)
        )

    map_in_threads(score_fold, np.unique(folds))
    return scores


def solve_positive_definite(matrix: Array, right_hand_side: Array) -> Array:
    """Solve a symmetric positive definite system, overwriting ``matrix``."""
    from scipy.linalg import cho_factor, cho_solve

    factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right_hand_side, check_finite=False)


def _compute_kernel_matrix(points: Array) -> Array:
    """Return the Gaussian kernel of each pair of ``points``, in their dtype."""
    return _build_symmetric_matrix(
        points,
        lambda rows, others: compute_gaussian_kernel(compute_squared_distances(rows, others)),
    )


def _compute_whitening(landmarks: Array) -> Array:
    """Return the upper-triangular map from landmark kernel values to Nystroem features."""
    from scipy.linalg import cholesky, lapack

    kernel = _compute_kernel_matrix(landmarks.astype(np.float64))
    kernel[np.diag_indices_from(kernel)] += JITTER
    lower = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    return lapack.strtri(lower, lower=True)[0].T


def compute_gram(design: Array) -> Array:
    """Return ``design.T @ design``."""
    return _build_symmetric_matrix(design.T, lambda rows, others: rows @ others.T)


def _build_symmetric_matrix(rows: Array, compute_block: Callable[[Array, Array], Array]) -> Array:
    """Return ``compute_block(rows, rows)``, computing only one triangle, in parallel bands."""
    matrix = np.empty((len(rows), len(rows)), rows.dtype)

    def fill_band(band: slice) -> None:
        block = compute_block(rows[: band.stop], rows[band])
        matrix[: band.stop, band] = block
        matrix[band, : band.start] = block[: band.start].T

    map_in_threads(fill_band, split_range(len(rows), _BAND_WIDTH)[::-1])
    return matrix
