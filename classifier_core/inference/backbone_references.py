"""The training images' backbone features, for nearest-neighbour distances and similar images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import compute_squared_distances
from classifier_core.features.backbones.layers import get_block_name
from classifier_core.features.table import Features
from classifier_core.parallel import split_range
from classifier_core.serialization import storable

#: Of the blocks tried, these found the most neighbours of the same class.
BLOCKS = (get_block_name("centre", 2), get_block_name("centre", 3), get_block_name("token", 4))
NEIGHBOURS = 5
MAX_QUERIES = 600
#: The fraction of held-out groups' images whose distance is under ``distance_limit``.
COVERAGE = 0.99
#: Standardised features are stored as int8, with this many steps to a standard deviation.
_STEPS = 20


@storable("backbone-references")
@dataclass(frozen=True)
class BackboneReferences:
    centre: Array
    factor: Array
    points: Array
    distance_limit: float

    @classmethod
    def fit(cls, features: Features, groups: Array) -> BackboneReferences:
        """Fit to ``features``, whose rows are in random order and in at least two ``groups``."""
        values = _read_blocks(features)
        centre, std = values.mean(axis=0), values.std(axis=0)
        factor = _STEPS / (std + 0.1 * std.mean() + 1e-4)
        points = np.rint((values - centre) * factor).clip(-127, 127)
        squared = compute_squared_distances(points[:MAX_QUERIES], points)
        squared[groups[:MAX_QUERIES, None] == groups] = np.inf
        distances = _compute_mean_neighbour_distance(squared)
        limit = float(np.quantile(distances, COVERAGE)) + _STEPS
        return cls(centre, factor, points.astype(np.int8), limit)

    @cached_property
    def _points(self) -> Array:
        return self.points.astype(np.float32)

    def measure_distances(self, features: Features) -> Array:
        """Return each row's mean distance to its neighbours, as a multiple of the limit."""
        distances = [
            _compute_mean_neighbour_distance(
                self._compute_squared_distances(features.select_rows(rows))
            )
            for rows in split_range(len(features), 256)
        ]
        return np.concatenate(distances) / self.distance_limit

    def find_neighbours(self, features: Features, k: int) -> Array:
        """Return the indices of the nearest points, of shape (n_rows, at most k), in order."""
        return self._compute_squared_distances(features).argsort(axis=1)[:, :k]

    def _compute_squared_distances(self, features: Features) -> Array:
        queries = ((_read_blocks(features) - self.centre) * self.factor).clip(-127, 127)
        return compute_squared_distances(queries, self._points)


def has_backbone_blocks(features: Features) -> bool:
    return all(map(features.has_block, BLOCKS))


def _read_blocks(features: Features) -> Array:
    return np.hstack([features.read_block(name) for name in BLOCKS], dtype=np.float32)


def _compute_mean_neighbour_distance(squared_distances: Array) -> Array:
    """Return the mean of each row's ``NEIGHBOURS`` least distances, ignoring infinite ones."""
    nearest = np.sqrt(np.sort(squared_distances, axis=1)[:, :NEIGHBOURS])
    return nearest.mean(axis=1, where=np.isfinite(nearest))
