"""Features of each channel of an image that has more than three, such as fluorescent stains."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.fusion.block_names import CHANNEL_BLOCK_NAMES
from classifier_core.features.fusion.jet_statistics import QUANTILES, concatenate_features
from classifier_core.features.fusion.jets import compute_invariant_maps, compute_jets
from classifier_core.features.fusion.regions import average_rings
from classifier_core.images.channels import RGB_CHANNELS, count_channels
from classifier_core.images.resize import resize_bicubic
from classifier_core.images.views import standardise_views
from classifier_core.simd.quantiles import select_quantiles

SIDE = 64
SIGMAS = (1, 2, 4, 8)
_GRID_SIDE = 32


def describe_channels(images: Sequence[Image]) -> dict[str, Array]:
    """Return ``CHANNEL_BLOCK_NAMES``, which have no columns for grey and RGB images."""
    if count_channels(images[0]) <= RGB_CHANNELS:
        return {name: np.empty((len(images), 0), np.float32) for name in CHANNEL_BLOCK_NAMES}
    planes = np.stack([resize_bicubic(image, SIDE, SIDE) for image in images])
    views = standardise_views(planes)
    blocks = _describe_levels(planes, views), _describe_texture(views)
    return dict(zip(CHANNEL_BLOCK_NAMES, blocks, strict=True))


def _describe_levels(planes: Array, views: Array) -> Array:
    """Return each channel's intensity and contrast, and its colocalisation with the others."""
    values, standardised = (each.reshape(*each.shape[:2], -1) for each in (planes, views))
    levels = np.dstack([select_quantiles(values, QUANTILES), values.std(axis=-1)])
    correlations = standardised @ standardised.swapaxes(1, 2) / SIDE**2
    rows, cols = np.triu_indices(planes.shape[1], 1)
    return concatenate_features([np.log1p(np.maximum(levels, 0)), correlations[:, rows, cols]])


def _describe_texture(views: Array) -> Array:
    """Return quantiles and radial profiles of each channel's derivatives, at each scale."""
    parts = []
    for sigma in SIGMAS:
        jet = compute_jets(views.reshape(-1, SIDE, SIDE), [sigma], _GRID_SIDE)[:, 0]
        maps = compute_invariant_maps(jet)
        parts += [select_quantiles(maps, QUANTILES), average_rings(maps, 3, 1.1)]
        # The mean absolute derivatives along each axis and diagonal give the orientation.
        _, dy, dx, _, stretch, shear = np.abs(jet).mean(axis=-1).T
        parts.append(np.column_stack([dx, dy, stretch, shear]))
    summary = concatenate_features(parts).reshape(len(views), -1)
    return summary / np.sqrt(np.abs(summary) + 0.005)
