"""Fusion's fitted models: one kernel learner, or a blend of two."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import KernelRidge
from classifier_core.features.backbones.dinov2 import require_weights
from classifier_core.features.table import Features
from classifier_core.methods.base import MethodOutput, Predictor
from classifier_core.methods.fusion.embedding import FusionEmbedding
from classifier_core.serialization import storable


@storable("fusion")
@dataclass(frozen=True)
class FusionPredictor(Predictor):
    embedding: FusionEmbedding
    regressor: KernelRidge
    #: The SHA-256 of the backbone's weights, if it reads the block of ``PretrainedExtractor``.
    backbone: str | None = None

    def predict(self, features: Features) -> MethodOutput:
        return build_output(self.predict_scores(features))

    def predict_scores(self, features: Features) -> Array:
        """Return scores of shape (n_rows, n_classes)."""
        if self.backbone:
            require_weights(features, self.backbone)
        return self.regressor.predict_scores(self.embedding.transform(features))

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        return _export_blocks(features, list(self.embedding.weights))

    def mix_classes(self, mixing: Array) -> Self:
        """Return a learner whose scores are this one's times ``mixing`` (n_classes, n_classes)."""
        coefficients = self.regressor.coefficients @ mixing
        return replace(self, regressor=replace(self.regressor, coefficients=coefficients))


@storable("fusion-blend")
@dataclass(frozen=True)
class BlendedPredictor(Predictor):
    descriptor_learner: FusionPredictor
    backbone_learner: FusionPredictor
    backbone_fraction: float
    #: Added to the blended scores, of shape (n_classes,).
    offsets: Array

    def predict(self, features: Features) -> MethodOutput:
        scores = (1 - self.backbone_fraction) * self.descriptor_learner.predict_scores(features)
        scores += self.backbone_fraction * self.backbone_learner.predict_scores(features)
        return build_output(scores + self.offsets)

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        learners = (self.descriptor_learner, self.backbone_learner)
        return _export_blocks(features, [n for each in learners for n in each.embedding.weights])


def build_output(scores: Array) -> MethodOutput:
    return MethodOutput(scores.argmax(axis=1), scores[:, None, :])


def _export_blocks(features: Features, blocks: list[str]) -> tuple[list[str], Array]:
    names = [f"{name}_{i}" for name in blocks for i in range(features.count_columns(name))]
    return names, np.hstack([features.read_block(name) for name in blocks])
