"""Recognize blur, zoom, tilt, exposure, noise and compression that the training images lack.

For each defect, a linear discriminant learns to tell training images from copies that have it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image as Pillow

from classifier_core.arrays import Array, Image
from classifier_core.inference.acquisition_features import (
    Discriminant,
    apply_weights,
    compute_layout_maps,
    compute_view,
    describe_levels,
    measure_blockiness,
)
from classifier_core.serialization import storable

#: A limit is at least this many standard deviations above the held-out images' mean score.
MIN_Z_SCORE = 3.3
#: Halfway between the scores of the training images and of their defective copies.
MIN_LIMIT = 0.5

REASONS = {
    "blur": "It is more blurred than the images that this model was trained on. Check the focus, "
    "and send it at its full resolution.",
    "zoom": "It is magnified or cropped more than the images that this model was trained on. "
    "Send the whole image, at their magnification and in focus.",
    "tilt": "It is tilted or framed unlike the images that this model was trained on. "
    "Send it upright, as the device exported it.",
    "dark": "It is darker than the images that this model was trained on. Check the exposure.",
    "bright": "It is brighter than the images that this model was trained on. Check the exposure.",
    "noise": "It has more noise or fine stripes than the images that this model was trained on. "
    "If it is a photograph of a screen, export the image from the device instead.",
    "compression": "It is compressed more heavily than the images that this model was trained on. "
    "Send the original file.",
}
#: These move or erase structures, which changes labels before the backbone is out of its range.
STRUCTURAL_DEFECTS = ("blur", "zoom", "tilt")


def describe_quality(views: Array, maps: Array, blockinesses: Sequence[float]) -> Array:
    """Return a row of features for each of ``views``, whose layout maps are ``maps``."""
    curvatures = maps[:, :, :4].mean(axis=2)
    # Fewer features than images: the cells' mean, their extremes, the centre and the corners.
    summaries = [
        maps[:, :, :4].mean(axis=(3, 4)),
        np.sort(curvatures.reshape(*maps.shape[:2], -1))[..., [0, 3, 8, 15]],
        curvatures[..., 1:-1, 1:-1].mean(axis=(2, 3)),
        curvatures[:, [0, 2]],
        maps[:, 0, 4],
        describe_levels(views),
        10 * np.array(blockinesses),
    ]
    return np.hstack([summary.reshape(len(views), -1) for summary in summaries])


def zoom_view(view: Array, rng: np.random.Generator) -> Array:
    side = len(view)
    margin = side * (1 - 1 / rng.uniform(1.25, 1.8)) / 2
    box = (margin, margin, side - margin, side - margin)
    return np.asarray(Pillow.fromarray(view).resize((side, side), Pillow.Resampling.BICUBIC, box))


def tilt_view(view: Array, direction: int, rng: np.random.Generator) -> Array:
    """Rotate ``view`` by a random angle, anticlockwise if ``direction`` is 1 and not -1."""
    angle = direction * rng.uniform(10, 45)
    return np.asarray(Pillow.fromarray(view).rotate(angle, Pillow.Resampling.BILINEAR))


def describe_defects(pixels: Image, view: Array, rng: np.random.Generator) -> Array:
    """Return the features of a copy with each defect of ``REASONS``, at a random strength."""
    from scipy.ndimage import gaussian_filter

    side, blockiness = len(view), measure_blockiness(pixels)
    zoomed, tilted = zoom_view(view, rng), tilt_view(view, rng.choice([-1, 1]), rng)
    compressed = _compress_grey(pixels, int(rng.integers(8, 25)))
    copies = {
        "blur": gaussian_filter(view, max(0.8, side * rng.uniform(0.004, 0.012)), truncate=2.5),
        "zoom": zoomed,
        "tilt": tilted,
        "dark": view * np.float32(rng.uniform(0.4, 0.7)),
        "bright": np.minimum(view * np.float32(rng.uniform(1.3, 1.8)), 255),
        "noise": view
        + rng.standard_normal(view.shape, np.float32) * rng.uniform(0.08, 0.25) * view.std(),
        "compression": compute_view(compressed, side),
    }
    blockinesses = dict.fromkeys(REASONS, blockiness) | {
        "compression": measure_blockiness(compressed)
    }
    views = np.stack([copies[name] for name in REASONS])
    return describe_quality(views, compute_layout_maps(views), list(blockinesses.values()))


@storable("quality-model")
@dataclass(frozen=True)
class QualityModel:
    defects: list[str]
    #: Of shape (n_features + 1, n_defects).
    weights: Array
    limits: Array
    #: Row i is the unit vector of the mean scores of the copies with defect i.
    profiles: Array

    @classmethod
    def fit(cls, originals: Array, copies: Array, folds: Array) -> QualityModel:
        """Fit to each training image's ``describe_quality`` and ``describe_defects``."""
        discriminants = [
            Discriminant.fit(np.stack([originals, copies[:, index]], axis=1), folds)
            for index in range(len(REASONS))
        ]
        scores = np.array([each.held_out_scores[:, 0] for each in discriminants])
        limits = np.maximum(
            scores.mean(axis=1) + MIN_Z_SCORE * scores.std(axis=1),
            np.quantile(scores, 0.997, axis=1),
        )
        weights = np.column_stack([each.weights for each in discriminants])
        profiles = apply_weights(copies.mean(axis=0), weights)
        profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
        return cls(list(REASONS), weights, np.maximum(limits, MIN_LIMIT), profiles)

    def find_defects(self, features: Array) -> list[str | None]:
        """Return each row's likeliest defect, or None if every score is within its limit."""
        scores = apply_weights(features, self.weights)
        # One defect raises several scores, as blur does that of zoom, so all of them name it.
        likeliest = (scores @ self.profiles.T).argmax(axis=1)
        is_valid: Array = np.asarray((scores <= self.limits).all(axis=1))
        return [
            None if is_valid[row] else self.defects[index] for row, index in enumerate(likeliest)
        ]


def _compress_grey(pixels: Image, quality: int) -> Array:
    grey = (
        pixels
        if pixels.ndim == 2
        else pixels @ np.full(pixels.shape[2], 1 / pixels.shape[2], np.float32)
    )
    buffer = BytesIO()
    Pillow.fromarray(np.asarray(grey, np.uint8)).save(buffer, "JPEG", quality=quality)
    return np.asarray(Pillow.open(buffer))
