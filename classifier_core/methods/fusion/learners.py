"""Fit Fusion's two kernel learners, on the descriptors' blocks and on the backbone's."""

from collections.abc import Collection, Sequence

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import fit_exact_kernel_ridge, fit_kernel_ridge
from classifier_core.evaluation.sampling import sample_weighted
from classifier_core.features.backbones.layers import LayerExtractor, get_block_name
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.block_weights import (
    BlockWeights,
    SearchSample,
    choose_block_weights,
)
from classifier_core.methods.fusion.embedding import BlockScaling, FusionEmbedding
from classifier_core.methods.fusion.predictors import FusionPredictor
from classifier_core.parallel import map_in_threads
from classifier_core.progress import Progress, scale_progress

MAX_LANDMARKS = 2048
MAX_SEARCH_ROWS = 1500
SEARCH_FOLDS = 3

_POOLING_WEIGHTS = {"token": 0.45, "mean": 0.45, "centre": 1.2, "deviation": 0.9}
_QUARTER_WEIGHTS = {1: 0.02, 2: 0.04, 3: 0.05, 4: 0.04}
_BACKBONE_RIDGE = 0.1


def build_backbone_weights(extractors: Sequence[LayerExtractor]) -> BlockWeights:
    """Return fixed weights: no other setting was clearly better on any development dataset."""
    weights = {
        get_block_name(pooling, quarter, extractor.name): weight * _QUARTER_WEIGHTS[quarter]
        for extractor in extractors
        for pooling, weight in _POOLING_WEIGHTS.items()
        for quarter in extractor.quarters
    }
    return BlockWeights(weights, _BACKBONE_RIDGE)


class LearnerTrainer:
    """Holds the targets, row weights and landmarks that the learners of one fit share."""

    def __init__(self, training: TrainingSet) -> None:
        self.training = training
        self.rng = np.random.default_rng(training.seed)
        self.targets = np.eye(training.n_classes, dtype=np.float32)[training.labels]
        self.row_weights = _compute_row_weights(training, slice(None))
        self.landmark_rows = sample_weighted(self.row_weights, MAX_LANDMARKS, self.rng)
        self._landmarks = training.features.select_rows(self.landmark_rows)
        self._scales: dict[str, BlockScaling] = {}

    def search_weights(self, names: Collection[str], progress: Progress) -> BlockWeights:
        """Choose the weights of the blocks ``names`` on the inner folds."""
        training, rows = self.training, self.landmark_rows[:MAX_SEARCH_ROWS]
        features, scales = training.features.select_rows(rows), self._fit_scales(names)
        sample = SearchSample(
            blocks={n: scales[n].transform(features.read_block(n)) for n in scales},
            targets=self.targets[rows],
            weights=_compute_row_weights(training, rows),
            groups=np.unique(training.groups[rows], return_inverse=True)[1],
            folds=np.unique(training.folds[rows], return_inverse=True)[1] % SEARCH_FOLDS,
        )
        return choose_block_weights(sample, progress)

    def fit_learner(
        self, weights: BlockWeights, progress: Progress
    ) -> tuple[FusionPredictor, Array]:
        """Return the learner, and its inner folds' held-out scores (n_rows, n_classes)."""
        scales = self._fit_scales(weights.weights)
        embedding, landmarks = FusionEmbedding.fit_transform(
            self._landmarks, scales, weights.weights, self.rng
        )
        progress(0.2)
        points = np.empty((len(self.targets), landmarks.shape[1]), np.float32)
        points[self.landmark_rows] = landmarks
        problem = points, self.targets, self.row_weights, self.training.folds
        if len(landmarks) == len(points):
            regressor, held_out = fit_exact_kernel_ridge(*problem, weights.ridge)
            progress(1)
        else:
            rows = np.delete(np.arange(len(points)), self.landmark_rows)
            points[rows] = embedding.transform(self.training.features.select_rows(rows))
            regressor, held_out = fit_kernel_ridge(
                *problem,
                landmarks=landmarks,
                ridge=weights.ridge,
                progress=scale_progress(progress, 0.2, 1),
            )
        return FusionPredictor(embedding, regressor), held_out

    def _fit_scales(self, names: Collection[str]) -> dict[str, BlockScaling]:
        def fit_scale(name: str) -> None:
            self._scales[name] = BlockScaling.fit(name, self._landmarks.read_block(name))

        map_in_threads(fit_scale, [name for name in names if name not in self._scales])
        return {name: self._scales[name] for name in names}


def _compute_row_weights(training: TrainingSet, rows: Array | slice) -> Array:
    """Return weights that balance the classes, and each group by the square root of its size."""
    labels, groups = training.labels[rows], training.groups[rows]
    if not training.balance_classes:
        return np.ones(len(labels))
    _, pair, sizes = np.unique([labels, groups], axis=1, return_inverse=True, return_counts=True)
    weights = sizes[pair] ** -0.5
    weights /= np.bincount(labels, weights)[labels]
    return weights / weights.mean()
