"""Compute Fusion's feature blocks."""

from collections.abc import Sequence

from classifier_core.arrays import Array, Image
from classifier_core.features.fusion import appearance, channel_statistics
from classifier_core.features.fusion.contrast import normalise_local_contrast
from classifier_core.features.fusion.covariances import describe_layout, describe_texture
from classifier_core.features.fusion.jet_statistics import (
    GRID_SIDE,
    describe_position,
    describe_structure,
)
from classifier_core.features.fusion.jets import compute_jets
from classifier_core.features.fusion.scattering import describe_shape
from classifier_core.images.views import compute_grey_views

SIDE = 64
SIGMAS = (1, 2, 4, 8)
#: A second view at a higher resolution preserves the fine texture of large images.
FINE_SIDE = 128
FINE_SIGMAS = (1, 2, 4)


def compute_blocks(images: Sequence[Image]) -> dict[str, Array]:
    fine = compute_grey_views(images, FINE_SIDE)
    row_sums = fine[:, ::2] + fine[:, 1::2]
    views = (row_sums[..., ::2] + row_sums[..., 1::2]) / 4
    jets = compute_jets(views, SIGMAS, GRID_SIDE)
    normalised_jets = compute_jets(normalise_local_contrast(views), SIGMAS, GRID_SIDE)
    fine_jets = compute_jets(normalise_local_contrast(fine), FINE_SIGMAS, GRID_SIDE)
    return {
        "texture": describe_texture(normalised_jets, centred=True),
        "grain": describe_texture(fine_jets, centred=False),
        "structure": describe_structure(jets),
        "shape": describe_shape(normalised_jets, [sigma * GRID_SIDE / SIDE for sigma in SIGMAS]),
        "layout": describe_layout(jets),
        "position": describe_position(jets[:, 1]),
        "colour": appearance.describe_colour(images),
        "size": appearance.describe_size(images),
        **channel_statistics.describe_channels(images),
    }
