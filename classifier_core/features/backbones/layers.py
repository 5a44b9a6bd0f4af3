"""Fusion's pretrained blocks: the tokens of four layers of the backbone, pooled in four ways."""

from collections.abc import Sequence
from functools import cache
from math import isqrt

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.backbones.runtime import Backbone, load_backbone
from classifier_core.features.backbones.views import FULL_SIDE, compute_views
from classifier_core.features.batches import BatchExtractor

POOLINGS = ("token", "mean", "centre", "deviation")
#: The standard deviation of the ``centre`` pooling's Gaussian weights, in half sides.
_CENTRE_WIDTH = 0.35


def get_block_name(pooling: str, quarter: int, extractor_name: str = "backbone") -> str:
    return f"{extractor_name}_{pooling}_{quarter}"


class LayerExtractor(BatchExtractor):
    """Extracts a block for each pooling and layer, with the columns of each view side by side."""

    name = "backbone"
    version = 1
    batch_size = 8
    #: The layers at these quarters of the backbone's depth are read.
    quarters: tuple[int, ...] = (1, 2, 3, 4)
    #: The fraction of each side that is cut off at each edge.
    margin = 0.0

    def __init__(self, sha256: str, side: int) -> None:
        self.sha256, self.side = sha256, side

    @property
    def key(self) -> str:
        return f"{self.name}-{self.side}-{self._backbone.key}"

    @property
    def block_names(self) -> list[str]:
        return [get_block_name(p, q, self.name) for p in POOLINGS for q in self.quarters]

    @property
    def _is_crop(self) -> bool:
        return self.side < FULL_SIDE and not self.margin

    @property
    def _backbone(self) -> Backbone:
        return load_backbone(self.sha256, quantized=True)

    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        return self.pool_tokens(self.compute_tokens(images))

    def compute_tokens(self, images: Sequence[Image]) -> Array:
        """Return tokens of shape (n_images, n_views, n_layers, 1 + n_patches, hidden_size)."""
        backbone = self._backbone
        layers = [-(-backbone.architecture.num_hidden_layers * q // 4) for q in self.quarters]
        views = [
            compute_views(self._cut_margin(i), self.side, is_crop=self._is_crop) for i in images
        ]
        tokens = backbone.compute_tokens(np.concatenate(views), layers)
        return tokens.reshape(len(images), -1, *tokens.shape[1:])

    def pool_tokens(self, tokens: Array) -> dict[str, Array]:
        """Return the blocks, in half precision, of a result of ``compute_tokens``."""
        patches = tokens[..., 1:, :]
        pooled = {
            "token": tokens[..., 0, :],
            "mean": patches.mean(axis=-2),
            "centre": _build_centre_weights(isqrt(patches.shape[-2])) @ patches,
            "deviation": patches.std(axis=-2),
        }
        blocks = [pooled[p][:, :, index] for p in POOLINGS for index in range(len(self.quarters))]
        return {
            name: block.reshape(len(tokens), -1).astype(np.float16)
            for name, block in zip(self.block_names, blocks, strict=True)
        }

    def _cut_margin(self, image: Image) -> Image:
        height, width = image.shape[:2]
        top, left = int(height * self.margin), int(width * self.margin)
        return image[top : height - top, left : width - left]


class ZoomExtractor(LayerExtractor):
    """A second, magnified view of the centre, where people put what they photograph."""

    name = "backbone_zoom"
    #: The last quarter would cost a third more time, and adds nothing here.
    quarters = (1, 2, 3)
    margin = 0.2

    def __init__(self, sha256: str) -> None:
        super().__init__(sha256, side=126)


def list_layer_extractors(sha256: str, side: int) -> list[LayerExtractor]:
    """Return the backbone's extractors. Small crops are already magnified, so they get one."""
    return [LayerExtractor(sha256, side), *([ZoomExtractor(sha256)] if side == FULL_SIDE else [])]


@cache
def _build_centre_weights(side: int) -> Array:
    """Return a weight for each of ``side * side`` patches. They add up to 1."""
    offsets = (2 * np.arange(side) + 1) / side - 1
    profile = np.exp(-(offsets**2) / (2 * _CENTRE_WIDTH**2))
    return (np.outer(profile, profile).ravel() / profile.sum() ** 2).astype(np.float32)
