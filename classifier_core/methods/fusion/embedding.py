"""Fusion's embedding: feature blocks are scaled, weighted, concatenated and projected."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import compute_gram
from classifier_core.features.table import Features
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

#: Blocks whose features have different units, and are standardised one by one, as the backbone's
#: are. The other blocks keep their features' relative variances.
MIXED_UNIT_BLOCKS = frozenset({"structure", "colour", "size", "channel_levels"})
#: Features are clipped at this z-score, so that one outlier cannot dominate the distances.
MAX_Z_SCORE = 6
MAX_DIMENSIONS = 384
#: In single precision, a direction with less than this of the leading variance is rounding error.
_MIN_VARIANCE_RATIO = 1e-5


@storable("fusion-scale")
@dataclass(frozen=True)
class BlockScaling:
    """Centres a block, and makes the mean squared distance between its rows 1."""

    centre: Array
    limit: Array
    factor: Array

    @classmethod
    def fit(cls, name: str, block: Array) -> BlockScaling:
        values = block.astype(np.float64)
        centre = values.mean(axis=0)
        values -= centre
        deviation = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
        padded_deviation = deviation + 0.1 * deviation.mean() + 1e-4
        has_mixed_units = name in MIXED_UNIT_BLOCKS or name.startswith("backbone_")
        factor = 1 / padded_deviation if has_mixed_units else np.ones_like(deviation)
        total = np.sqrt(2 * np.sum((deviation * factor) ** 2))
        factor *= 1 / total if deviation.max() > 1e-4 else 0
        return cls(
            *(part.astype(np.float32) for part in (centre, MAX_Z_SCORE * padded_deviation, factor))
        )

    def transform(self, block: Array) -> Array:
        scaled = block - self.centre
        # Three times faster than ``clip`` with array bounds.
        np.maximum(np.minimum(scaled, self.limit, out=scaled), -self.limit, out=scaled)
        scaled *= self.factor
        return scaled


@storable("fusion-embedding")
@dataclass(frozen=True)
class FusionEmbedding:
    """Scaled and weighted blocks, concatenated and projected on their principal subspace."""

    scales: dict[str, BlockScaling]
    weights: dict[str, float]
    #: (n_features, n_dimensions), in half precision.
    basis: Array

    @classmethod
    def fit(
        cls,
        sample: Features,
        scales: Mapping[str, BlockScaling],
        weights: Mapping[str, float],
        rng: np.random.Generator,
    ) -> FusionEmbedding:
        return cls.fit_transform(sample, scales, weights, rng)[0]

    @classmethod
    def fit_transform(
        cls,
        sample: Features,
        scales: Mapping[str, BlockScaling],
        weights: Mapping[str, float],
        rng: np.random.Generator,
    ) -> tuple[FusionEmbedding, Array]:
        """Return the embedding, and its ``transform`` of ``sample``."""
        used = {name: weight for name, weight in weights.items() if weight > 0}
        joined = _concatenate_blocks(sample, scales, used)
        basis = compute_principal_basis(joined, rng).astype(np.float16)
        embedding = cls({name: scales[name] for name in used}, used, basis)
        float_basis, bands = embedding._basis, split_range(len(joined), 256)
        points = np.concatenate(map_in_threads(lambda rows: joined[rows] @ float_basis, bands))
        return embedding, points

    @cached_property
    def _basis(self) -> Array:
        return self.basis.astype(np.float32)

    def transform(self, features: Features, progress: Progress = ignore_progress) -> Array:
        """Return points (n_rows, n_dimensions) for ``features``.

        Their squared distance approximates the weighted sum of the blocks' squared distances.
        """

        def project_rows(rows: slice) -> Array:
            return (
                _concatenate_blocks(features.select_rows(rows), self.scales, self.weights)
                @ self._basis
            )

        return np.concatenate(
            map_in_threads(project_rows, split_range(len(features), 512), progress)
        )


def _concatenate_blocks(
    features: Features, scales: Mapping[str, BlockScaling], weights: Mapping[str, float]
) -> Array:
    ends = dict(zip(weights, accumulate(len(scales[n].centre) for n in weights), strict=True))
    joined = np.empty((len(features), max(ends.values())), np.float32)

    def scale_block(name: str) -> None:
        block = scales[name].transform(features.read_block(name))
        columns = slice(ends[name] - block.shape[1], ends[name])
        np.multiply(block, weights[name] ** 0.5, out=joined[:, columns])

    map_in_threads(scale_block, weights)
    return joined


def compute_principal_basis(rows: Array, rng: np.random.Generator) -> Array:
    """Approximate the leading principal subspace of centred ``rows`` (n_rows, n_features).

    The result is an orthonormal basis (n_features, n_dimensions), by a randomised range finder with
    one power iteration (Halko et al., 2011). Importing scikit-learn's would cost a run more time
    than it saves: see ``benchmarks/custom_kernels.py``.
    """
    from scipy.linalg import qr

    if len(rows) <= MAX_DIMENSIONS:
        return qr(rows.T, mode="economic", check_finite=False)[0]
    # The rows' Gram matrix and their coefficients are small, so the features are read only twice.
    gram = compute_gram(rows.T)
    coefficients = rng.standard_normal((len(rows), MAX_DIMENSIONS), np.float32)
    coefficients = qr(gram @ coefficients, mode="economic", check_finite=False)[0]
    variances, directions = np.linalg.eigh((coefficients.T @ gram @ coefficients).astype(float))
    is_spanned = variances > _MIN_VARIANCE_RATIO * variances[-1]
    coefficients @= (directions * is_spanned / np.sqrt(variances.clip(1e-30))).astype(np.float32)
    bands = split_range(rows.shape[1], 512)
    return np.concatenate(map_in_threads(lambda band: rows[:, band].T @ coefficients, bands))
