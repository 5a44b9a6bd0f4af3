"""Recognize and undo a quarter turn or a flip that the training images never show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.images.reduction import get_original_shape, mark_reduced
from classifier_core.inference.acquisition_features import Discriminant, apply_weights
from classifier_core.serialization import storable

#: An orientation is undone only if this fraction of held-out images tell it from their own.
MIN_SEPARATION = 0.85
#: The least fall in the discriminant's score for which an image is turned.
MIN_GAIN = 0.25
#: A multiple of the greatest held-out fall: an orientation may be the sign of a rare class.
GAIN_MARGIN = 1.5


class Orientation(NamedTuple):
    """One of the eight symmetries of a square. The flips are applied first."""

    transposes: bool
    flips_rows: bool
    flips_columns: bool

    def transform_planes(self, planes: Array) -> Array:
        """Transform the last two axes of ``planes``."""
        flipped = planes[..., :: 1 - 2 * self.flips_rows, :: 1 - 2 * self.flips_columns]
        return flipped.swapaxes(-1, -2) if self.transposes else flipped

    def transform_image(self, pixels: Image) -> Image:
        planes = self.transform_planes(np.moveaxis(np.asarray(pixels), (0, 1), (-2, -1)))
        rows, cols = get_original_shape(pixels)
        return mark_reduced(
            np.ascontiguousarray(np.moveaxis(planes, (-2, -1), (0, 1))),
            (cols, rows) if self.transposes else (rows, cols),
        )

    def transform_maps(self, maps: Array) -> Array:
        """Return what ``compute_layout_maps`` would give for the transformed image."""
        axes = (1, 0) if self.transposes else (0, 1)
        diagonals = (3, 2) if self.flips_rows != self.flips_columns else (2, 3)
        return self.transform_planes(maps)[..., [*axes, *diagonals, 4], :, :]

    def describe_change(self) -> str:
        return _DESCRIPTIONS[ORIENTATIONS.index(self)]


ORIENTATIONS = [Orientation(*flags) for flags in product((False, True), repeat=3)]
_DESCRIPTIONS = (
    *("unchanged", "mirrored left to right", "flipped top to bottom", "turned by 180°"),
    *("turned by 90° and mirrored", "turned 90° anticlockwise", "turned 90° clockwise"),
    "turned by 90° and mirrored",
)


def describe_orientations(maps: Array, images: Sequence[Image]) -> Array:
    """Return the features of ``images`` in each orientation, as (n_images, 8, n_features)."""
    aspects = 10 * np.log([[image.shape[0] / image.shape[1]] for image in images])
    variants = [
        np.hstack(
            [
                each.transform_maps(maps).reshape(len(maps), -1),
                -aspects if each.transposes else aspects,
            ]
        )
        for each in ORIENTATIONS
    ]
    return np.stack(variants, axis=1)


@storable("orientation-model")
@dataclass(frozen=True)
class OrientationModel:
    weights: Array
    #: For each orientation, the fall in score above which it is applied. It is infinite where the
    #: training images come in both orientations.
    min_gains: Array

    @classmethod
    def fit(cls, variants: Array, folds: Array) -> OrientationModel:
        """Fit to each training image's ``describe_orientations``."""
        discriminant = Discriminant.fit(variants, folds)
        gains = discriminant.held_out_scores[:, :1] - discriminant.held_out_scores
        min_gains = np.maximum(GAIN_MARGIN * gains.max(axis=0), MIN_GAIN)
        is_separable = (gains < 0).mean(axis=0) >= MIN_SEPARATION
        return cls(discriminant.weights, np.where(is_separable, min_gains, np.inf))

    def find_corrections(self, maps: Array, images: Sequence[Image]) -> list[Orientation | None]:
        """Return the orientation that makes each image look like the training images, if any."""
        scores = apply_weights(describe_orientations(maps, images), self.weights)
        gains = scores[:, :1] - scores
        best = np.where(np.isfinite(self.min_gains), gains, -np.inf).argmax(axis=1)
        is_turned: Array = np.asarray((gains > self.min_gains).any(axis=1))
        return [ORIENTATIONS[index] if is_turned[row] else None for row, index in enumerate(best)]
