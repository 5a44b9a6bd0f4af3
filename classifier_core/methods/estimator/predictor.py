"""A fitted estimator as a ``Predictor``. Its storable form needs no scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from classifier_core.arrays import Array

# Imported to register the storable classifiers, which ``LinearChainPredictor`` may hold.
from classifier_core.classifiers import catalogue  # noqa: F401
from classifier_core.classifiers.base import Classifier
from classifier_core.features.table import Features
from classifier_core.methods.base import MethodOutput, Predictor
from classifier_core.plugins import PluginError, describe_exception
from classifier_core.serialization import storable

#: Added before the logarithm, since trees and neighbours give probabilities of exactly 0.
_PROBABILITY_OFFSET = 0.01
_MAX_SCORE = 1e6


def read_matrix(features: Features, blocks: Sequence[str]) -> Array:
    """Return ``blocks`` side by side, of shape (n_rows, n_features)."""
    return np.hstack([features.read_block(name) for name in blocks], dtype=np.float64)


@dataclass(frozen=True)
class _MatrixPredictor(Predictor):
    blocks: tuple[str, ...]
    #: The indices of the classes that had training rows, in the order of the score columns.
    known_classes: Array
    class_count: int

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        names = [f"{name}_{i}" for name in self.blocks for i in range(features.count_columns(name))]
        return names, read_matrix(features, self.blocks)

    def _build_output(self, scores: Array, labels: Array | None = None) -> MethodOutput:
        """Expand ``scores`` to all classes, and compress them to order one."""
        scores = np.nan_to_num(scores, posinf=_MAX_SCORE, neginf=-_MAX_SCORE)
        scores = scores.reshape(len(scores), -1)
        if scores.shape[1] == 1 and len(self.known_classes) == 2:
            scores = np.hstack([-scores, scores]) / 2
        if labels is None:
            labels = self.known_classes[scores.argmax(axis=1)]
        scores = np.arcsinh(scores - scores.mean(axis=1, keepdims=True))
        expanded = np.repeat(scores.min(axis=1, keepdims=True) - 1, self.class_count, axis=1)
        expanded[:, self.known_classes] = scores
        return MethodOutput(labels, expanded[:, None, :])


@storable("affine-map")
@dataclass(frozen=True)
class AffineMap:
    #: The input columns that it reads.
    columns: Array
    #: (n_columns,) to scale each column, or (n_columns, n_outputs) to project them.
    weights: Array
    offsets: Array

    def transform(self, matrix: Array) -> Array:
        matrix = matrix[:, self.columns]
        product = matrix * self.weights if self.weights.ndim == 1 else matrix @ self.weights
        return product + self.offsets


@storable("linear-chain")
@dataclass(frozen=True)
class LinearChainPredictor(_MatrixPredictor):
    """Affine maps, followed by a built-in classifier unless the last map gives the scores."""

    feature_count: int
    maps: list[AffineMap]
    classifier: Classifier | None

    def predict(self, features: Features) -> MethodOutput:
        matrix = read_matrix(features, self.blocks)
        if matrix.shape[1] != self.feature_count:
            raise PluginError(
                f"The feature function returned {matrix.shape[1]:,} values, and the model was "
                f"trained on {self.feature_count:,}."
            )
        if not np.isfinite(matrix).all():
            raise PluginError("The feature function returned NaN or infinity for an image.")
        for affine_map in self.maps:
            matrix = affine_map.transform(matrix)
        return self._build_output(
            self.classifier.predict_scores(matrix) if self.classifier else matrix
        )


@dataclass(frozen=True)
class EstimatorPredictor(_MatrixPredictor):
    """Calls the fitted estimator itself, and so cannot be stored."""

    estimator: Any
    #: The class name of the step that has no storable form.
    unstorable_step: str

    def predict(self, features: Features) -> MethodOutput:
        matrix = read_matrix(features, self.blocks)
        try:
            labels = np.ravel(self.estimator.predict(matrix))
            scores = self._predict_scores(matrix, labels)
        except Exception as error:
            raise PluginError(
                f"The estimator failed to predict ({describe_exception(error)})."
            ) from error
        if not np.isin(labels, self.known_classes).all():
            raise PluginError(
                "The estimator predicted values that are not classes. Use a classifier."
            )
        return self._build_output(scores, labels.astype(np.int64))

    def _predict_scores(self, matrix: Array, labels: Array) -> Array:
        if hasattr(self.estimator, "decision_function"):
            return np.asarray(self.estimator.decision_function(matrix), np.float64)
        if hasattr(self.estimator, "predict_proba"):
            return np.log(self.estimator.predict_proba(matrix) + _PROBABILITY_OFFSET)
        return (labels[:, None] == self.known_classes).astype(np.float64)
