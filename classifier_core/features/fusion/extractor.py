"""The extractor of Fusion's own feature blocks."""

from collections.abc import Sequence

from classifier_core.arrays import Array, Image
from classifier_core.features.batches import BatchExtractor
from classifier_core.features.fusion.block_names import BLOCK_NAMES


class FusionExtractor(BatchExtractor):
    name = "fusion"
    version = 1
    key = "fusion"
    block_names = BLOCK_NAMES

    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        # Imported here: it loads numba.
        from classifier_core.features.fusion.blocks import compute_blocks

        return compute_blocks(images)
