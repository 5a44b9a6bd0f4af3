"""Features that reveal how an image was acquired: orientation, sharpness, scale and exposure."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.classifiers.kernel_ridge import solve_positive_definite
from classifier_core.images.resize import resize_bicubic
from classifier_core.images.views import standardise_views

VIEW_SIDES = (32, 64, 128)
#: The cells along each side over which the curvatures are averaged.
GRID_SIDE = 4
FOLDS = 4
#: The L2 penalty for each row, on standardised features.
RIDGE = 0.1
_JPEG_BLOCK_SIDE = 8
_LEVEL_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998])


def choose_view_side(typical_side: float) -> int:
    return min(VIEW_SIDES, key=lambda side: abs(np.log(side / typical_side)))


def compute_view(pixels: Image, side: int) -> Array:
    return resize_bicubic(pixels, side, side, grey=True)[0]


def compute_layout_maps(views: Array) -> Array:
    """Return maps (..., n_scales, 5, GRID_SIDE, GRID_SIDE) of ``views`` (..., side, side).

    Scales run from fine to coarse. The first four maps hold the log of the mean absolute second
    difference down, across and along each diagonal, relative to the view's contrast. The fifth is
    the standardised brightness.
    """
    level, maps = standardise_views(views), []
    while (side := level.shape[-1]) >= 2 * GRID_SIDE:
        pooling, centre = _build_pooling(side), level[..., 1:-1, 1:-1]
        doubled, pooled = 2 * centre, []
        for before, after in (
            (level[..., :-2, 1:-1], level[..., 2:, 1:-1]),
            (level[..., 1:-1, :-2], level[..., 1:-1, 2:]),
            (level[..., :-2, :-2], level[..., 2:, 2:]),
            (level[..., :-2, 2:], level[..., 2:, :-2]),
        ):
            plane = before + after
            plane -= doubled
            pooled.append(np.log(pooling @ np.abs(plane, out=plane) @ pooling.T + 0.005))
        maps.append([*pooled, pooling @ centre @ pooling.T])
        row_sums = level[..., ::2, :] + level[..., 1::2, :]
        level = (row_sums[..., ::2] + row_sums[..., 1::2]) / 4
    return np.moveaxis(np.array(maps), (0, 1), (-4, -3))


@cache
def _build_pooling(side: int) -> Array:
    """Return (GRID_SIDE, side - 2) weights that average each cell, without the outermost pixels."""
    weights = np.eye(GRID_SIDE, dtype=np.float32).repeat(side // GRID_SIDE, axis=1)[:, 1:-1]
    return weights / weights.sum(axis=1, keepdims=True)


def describe_levels(views: Array) -> Array:
    """Return quantiles of the grey levels of ``views`` (n, side, side), and their logarithms."""
    step = views.shape[-1] // VIEW_SIDES[0]
    values = np.sort(views[:, ::step, ::step].reshape(len(views), -1))
    quantiles = values[:, (_LEVEL_QUANTILES * values.shape[1]).astype(int)].clip(0, 255)
    return np.hstack([quantiles / 64, np.log(quantiles + 8)])


def measure_blockiness(pixels: Image) -> float:
    """Return the log ratio of the steps at JPEG block edges, at any offset, to the other steps."""
    length = (pixels.shape[1] - 1) // _JPEG_BLOCK_SIDE * _JPEG_BLOCK_SIDE
    if not length:
        return 0.0
    rows = np.asarray(pixels)[:: 1 + len(pixels) // 64, : length + 1].astype(np.float32)
    grey = rows if rows.ndim == 2 else np.einsum("ijk->ij", rows) / rows.shape[2]
    steps = np.sqrt(np.abs(grey[:, 1:] - grey[:, :-1])).reshape(-1, _JPEG_BLOCK_SIDE)
    second, first = sorted((np.einsum("ij->j", steps) / len(steps)).tolist())[-2:]
    return math.log((first + 0.05) / (second + 0.05))


@dataclass(frozen=True)
class Discriminant:
    """A linear score that is near 0 for the original images and near 1 for altered ones."""

    #: One for each feature, and then the intercept.
    weights: Array
    #: The held-out scores of each image's variants, of shape (n_images, n_variants).
    held_out_scores: Array

    @classmethod
    def fit(cls, variants: Array, folds: Array) -> Discriminant:
        """Fit ridge regressions to ``variants`` (n_images, n_variants, n_features).

        Each image's first variant is its original. It weighs as much as all the others together.
        """
        centre, std = variants.mean(axis=(0, 1)), variants.std(axis=(0, 1)) + 0.02
        standard = ((variants - centre) / std).astype(np.float64)
        altered_count = variants.shape[1] - 1
        row_weights = np.array([1, *[1 / altered_count] * altered_count])[:, None]
        targets = np.array([-0.5, *[0.5] * altered_count])[:, None]
        scores = np.empty(variants.shape[:2])
        # The score of the mean of both classes is 0.5.
        origin = (standard * row_weights).sum(axis=1).mean(axis=0) / 2
        standard -= origin
        moments = list(_compute_fold_moments(standard, targets, row_weights, folds))
        gram, products = (np.sum(parts, axis=0) for parts in zip(*moments, strict=True))
        gram = gram + 2 * RIDGE * len(variants) * np.eye(len(std))
        for fold, (fold_gram, fold_products) in enumerate(moments):
            solution = solve_positive_definite(gram - fold_gram, products - fold_products)
            scores[folds == fold] = standard[folds == fold] @ solution + 0.5
        solution = solve_positive_definite(gram, products)
        intercept = 0.5 - (centre / std + origin) @ solution
        return cls(np.append(solution / std, intercept), scores)


def apply_weights(features: Array, weights: Array) -> Array:
    """Return the scores of ``features`` (..., n_features) for ``Discriminant.weights``."""
    return features @ weights[:-1] + weights[-1]


def _compute_fold_moments(
    variants: Array, targets: Array, row_weights: Array, folds: Array
) -> Iterator[tuple[Array, Array]]:
    for fold in range(FOLDS):
        rows = variants[folds == fold]
        weighted = (rows * np.sqrt(row_weights)).reshape(-1, variants.shape[2])
        yield weighted.T @ weighted, (rows * row_weights * targets).sum(axis=(0, 1))
