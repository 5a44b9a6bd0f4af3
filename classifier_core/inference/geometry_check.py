"""Lower the confidence in an image that may be slightly tilted or magnified.

Features on a fixed grid of patches mislabel such images confidently. A limit low enough to notice
them is also exceeded by several percent of ordinary images, too many to reject.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.inference.acquisition_features import (
    Discriminant,
    apply_weights,
    compute_layout_maps,
)
from classifier_core.inference.quality import MIN_LIMIT, describe_quality, tilt_view, zoom_view
from classifier_core.parallel import map_in_threads
from classifier_core.serialization import storable

#: A limit is this many standard deviations above the held-out images' mean score.
Z_SCORE = 2.2
#: Multiplies the method's scores for an image beyond a limit.
SCORE_FACTOR = 0.25
NOTE = "It may be tilted or magnified, so its probabilities are more cautious."


@storable("geometry-check")
@dataclass(frozen=True)
class GeometryCheck:
    #: Of shape (n_features + 1, 3): a tilt to each side, which one linear model cannot both
    #: detect, and a zoom.
    weights: Array
    limits: Array

    @classmethod
    def fit(
        cls, views: Array, originals: Array, blockinesses: Sequence[float], folds: Array, seed: int
    ) -> GeometryCheck:
        """Fit to the training images' ``views``, whose ``describe_quality`` is ``originals``."""

        def describe_variants(row: int) -> Array:
            view, rng = views[row], np.random.default_rng([seed, row])
            tilted = [tilt_view(view, direction, rng) for direction in (-1, 1)]
            variants = np.stack([*tilted, zoom_view(view, rng)])
            maps = compute_layout_maps(variants)
            altered = describe_quality(variants, maps, [blockinesses[row]] * len(variants))
            return np.vstack([originals[row], altered])

        features = np.array(map_in_threads(describe_variants, range(len(views))))
        discriminants = [Discriminant.fit(features[:, [0, index]], folds) for index in (1, 2, 3)]
        scores = np.array([each.held_out_scores[:, 0] for each in discriminants])
        limits = np.maximum(scores.mean(axis=1) + Z_SCORE * scores.std(axis=1), MIN_LIMIT)
        return cls(np.column_stack([each.weights for each in discriminants]), limits)

    def find_doubtful_rows(self, features: Array) -> Array:
        """Return a mask of the rows of ``describe_quality`` that exceed a limit."""
        return np.asarray((apply_weights(features, self.weights) > self.limits).any(axis=1))
