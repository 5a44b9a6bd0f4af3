"""The grey 112 px embedding of models that were trained with the former ``pretrained`` extra."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.backbones.checkpoint import BackboneError
from classifier_core.features.backbones.runtime import load_backbone
from classifier_core.features.backbones.weights import BACKBONE_SETTING
from classifier_core.features.batches import BatchExtractor
from classifier_core.features.table import Features
from classifier_core.images.views import compute_grey_views

SIDE = 112


class PretrainedExtractor(BatchExtractor):
    """Extracts the embedding, and a block that holds the SHA-256 of the backbone's weights."""

    name = "pretrained"
    version = 1
    block_names = ("pretrained", "pretrained_weights")
    batch_size = 8

    @property
    def key(self) -> str:
        return f"pretrained-{load_backbone().key}"

    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        backbone = load_backbone()
        views = compute_grey_views(images, SIDE)[:, None].repeat(3, axis=1)
        tokens = backbone.compute_tokens(views, [backbone.architecture.num_hidden_layers])[:, 0]
        digest = np.frombuffer(bytes.fromhex(backbone.sha256), np.uint8)
        return {
            "pretrained": np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)]),
            "pretrained_weights": np.tile(digest, (len(images), 1)),
        }


def read_weights_hash(features: Features) -> str:
    """Return the SHA-256, in hexadecimal, of the weights that produced ``features``."""
    return features.select_rows(slice(1)).read_block("pretrained_weights").tobytes().hex()


def require_weights(features: Features, expected: str) -> None:
    if read_weights_hash(features) != expected:
        raise BackboneError(
            f"This model was trained with other pretrained weights (SHA-256 {expected[:12]}…) "
            f"than are installed. Set {BACKBONE_SETTING} to the network that it was trained with."
        )
