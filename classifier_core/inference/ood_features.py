"""The features of out-of-distribution detection."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.fusion.appearance import compute_opponent_planes
from classifier_core.features.fusion.jet_statistics import QUANTILES, concatenate_features
from classifier_core.features.fusion.jets import compute_invariant_maps, compute_jets
from classifier_core.features.fusion.regions import average_rings
from classifier_core.images.views import compute_grey_views
from classifier_core.simd.quantiles import select_quantiles


def describe_appearance(images: Sequence[Image]) -> Array:
    """Return each image's contrast, hue quantiles and statistics of Gaussian derivatives."""
    planes = compute_opponent_planes(images)
    level, contrast = np.abs(planes[:, 0].mean(axis=1)) + 8, planes[:, 0].std(axis=1)
    hues = select_quantiles(planes[:, 1:], QUANTILES[2:7:2]) / level[:, None, None]
    parts = [contrast, hues, np.log((contrast + 1) / level) / 4]
    views = compute_grey_views(images, 64)
    for sigma, points in ((0.7, 32), (2, 16), (5, 16)):
        maps = compute_invariant_maps(compute_jets(views, [sigma], points))
        summary = concatenate_features(
            [select_quantiles(maps, QUANTILES[1:-1]), average_rings(maps, 3, 1.1)]
        )
        parts.append(summary / np.sqrt(np.abs(summary) + 0.005))
    return concatenate_features(parts)
