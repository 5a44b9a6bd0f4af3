"""Score candidate boxes by kernel ridge regression on the backbone's features of their crops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from classifier_core.annotations.geometry import compute_centres, compute_side_lengths
from classifier_core.arrays import Array, Image
from classifier_core.classifiers.kernel_ridge import KernelRidge, fit_kernel_ridge
from classifier_core.features.backbones.runtime import load_backbone
from classifier_core.features.backbones.views import compute_views
from classifier_core.images.picture import sample_indices
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.serialization import storable

#: A crop's side, relative to its box's. The margin shows if the box is part of a larger object.
CONTEXT_FACTOR = 1.4
#: A crop is resized to this many of the backbone's patches each way.
PATCHES_PER_SIDE = 4
CENTRAL_PATCHES = (5, 6, 9, 10)
BATCH_SIZE = 16
MAX_LANDMARKS = 1000
RIDGE = 2.0


@storable("candidate-verifier")
@dataclass(frozen=True)
class CandidateVerifier:
    """Scores a crop near 2 for an object, near -2 for background, and near 0 if unlike both."""

    #: The SHA-256 of the backbone's weights.
    backbone: str
    mean: Array
    divisor: Array
    regressor: KernelRidge

    def score_boxes(self, image: Image, boxes: Array) -> Array:
        """Return a score for each of ``boxes``, which are in pixels of ``image``."""
        if not len(boxes):
            return np.empty(0)
        features = extract_crop_features(self.backbone, image, boxes)
        return self.regressor.predict_scores((features - self.mean) / self.divisor)[:, 0]


def fit_verifier(
    backbone: str, features: Array, is_match: Array, weights: Array, folds: Array
) -> tuple[CandidateVerifier, Array]:
    """Fit to rows of ``extract_crop_features``, and score each row without its fold."""
    mean = features.mean(axis=0)
    # The mean squared distance between two rows is then 0.5.
    divisor = 2 * features.shape[1] ** 0.5 * (features.std(axis=0) + 1e-4)
    points = (features - mean) / divisor
    regressor, held_out_scores = fit_kernel_ridge(
        points,
        np.where(is_match, 2.0, -2.0)[:, None],
        weights,
        folds,
        landmarks=points[sample_indices(len(points), MAX_LANDMARKS)],
        ridge=RIDGE,
    )
    return CandidateVerifier(backbone, mean, divisor, regressor), held_out_scores[:, 0]


def extract_crop_features(sha256: str, image: Image, boxes: Array) -> Array:
    """Return one row per box: the class token, and the means of all and of the central patches.

    ``boxes`` are in pixels of ``image``. Only the first quarter of the layers of the backbone
    ``sha256`` is run, because deeper layers separate objects from debris no better.
    """
    backbone = load_backbone(sha256, quantized=True)
    architecture = backbone.architecture
    side, layer = (
        PATCHES_PER_SIDE * architecture.patch_size,
        -(-architecture.num_hidden_layers // 4),
    )
    features = np.empty((len(boxes), 3 * architecture.hidden_size), np.float32)

    def extract_batch(rows: slice) -> None:
        views = [
            compute_views(crop, side, is_crop=False)[0] for crop in cut_crops(image, boxes[rows])
        ]
        tokens = backbone.compute_tokens(np.stack(views), [layer])[:, 0]
        patches = tokens[:, 1:]
        features[rows] = np.hstack(
            [tokens[:, 0], patches.mean(axis=1), patches[:, CENTRAL_PATCHES].mean(axis=1)]
        )

    map_in_threads(extract_batch, split_range(len(boxes), BATCH_SIZE))
    return features


def cut_crops(image: Image, boxes: Array) -> list[Image]:
    """Return a square around each box, repeating the edge pixels where it leaves ``image``."""
    sides = np.ceil(CONTEXT_FACTOR * compute_side_lengths(boxes)).astype(int)
    corners = np.rint(compute_centres(boxes) - sides[:, None] / 2).astype(int)
    return [
        image[np.arange(top, top + side).clip(0, len(image) - 1)].take(
            np.arange(left, left + side), axis=1, mode="clip"
        )
        for (left, top), side in zip(corners, sides, strict=True)
    ]
