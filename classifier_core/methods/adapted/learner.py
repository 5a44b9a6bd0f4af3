"""Correct a base model's scores by kernel regression on a site's labels.

scores = weight x (base scores - their mean at the site) + kernel regression on the remainder

Another instrument mostly shifts each class's score, which the mean removes. The weight
minimises the inner folds' squared error, so it falls to 0 where the base model adds nothing to the
local features. That is one smooth estimate: on a few labels, choosing among models would be noise.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import KernelRidge, fit_kernel_ridge
from classifier_core.features.table import Features
from classifier_core.methods.base import BasePredictor, MethodOutput, Predictor
from classifier_core.methods.fusion.embedding import BlockScaling, FusionEmbedding
from classifier_core.methods.fusion.learners import MAX_LANDMARKS, LearnerTrainer
from classifier_core.methods.fusion.predictors import FusionPredictor, build_output
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.serialization import storable

RIDGE = 0.1
SELF_TRAINING_ROUNDS = 2
#: The weight of an unlabelled row, relative to a labelled one.
_UNLABELLED_WEIGHT = 0.3
#: Pseudo-labels are the softmax of the scores, scaled to this standard deviation.
_PSEUDO_LOGIT_STD = 3
_MAX_UNLABELLED_LANDMARKS = 400


@storable("adapted")
@dataclass(frozen=True)
class AdaptedPredictor(Predictor):
    base: Predictor
    #: As in ``BasePredictor``.
    class_indices: Array
    #: The base model's class-balanced mean scores at the site, of shape (n_classes,).
    base_centre: Array
    base_weight: float
    correction: FusionPredictor

    def predict(self, features: Features) -> MethodOutput:
        base_scores = _score_base(BasePredictor(self.base, self.class_indices), features)
        prior = self.base_weight * _centre_scores(base_scores, self.base_centre)
        return build_output(prior + self.correction.predict_scores(features))

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        return self.correction.export_features(features)


def fit_adapted_predictor(
    trainer: LearnerTrainer, base: BasePredictor, block_weights: Mapping[str, float]
) -> tuple[AdaptedPredictor, Array]:
    """Return the predictor, and its inner folds' held-out scores (n_rows, n_classes)."""
    training, weights = trainer.training, trainer.row_weights
    embedding = _fit_embedding(trainer, block_weights)
    points, targets = (
        embedding.transform(training.features),
        trainer.targets - 1 / training.n_classes,
    )
    landmarks = points[trainer.landmark_rows]
    base_scores = _score_base(base, training.features)
    centre = np.average(base_scores, axis=0, weights=weights)
    prior = _centre_scores(base_scores, centre)

    # The regression is linear in its targets, so one fit serves every weight of the prior.
    both, held_out = fit_kernel_ridge(
        points,
        np.hstack([targets, prior]),
        weights,
        training.folds,
        landmarks=landmarks,
        ridge=RIDGE,
    )
    target_errors, prior_errors = np.hsplit(np.hstack([targets, prior]) - held_out, 2)
    covariance = weights @ (prior_errors * target_errors).sum(axis=1)
    variance = weights @ (prior_errors**2).sum(axis=1)
    base_weight = max(0.0, float(covariance / variance)) if variance > 1e-9 else 0.0
    mixing = np.vstack([np.eye(training.n_classes), -base_weight * np.eye(training.n_classes)])
    regressor = KernelRidge(both.landmarks, both.coefficients @ mixing)

    if training.unlabelled is not None:
        unlabelled = _Rows(
            embedding.transform(training.unlabelled),
            base_weight * _centre_scores(_score_base(base, training.unlabelled), centre),
        )
        labelled = _Rows(points, base_weight * prior)
        for _ in range(SELF_TRAINING_ROUNDS):
            regressor = _refit_with_pseudo_labels(trainer, regressor, labelled, unlabelled)
    correction = FusionPredictor(embedding, regressor)
    predictor = AdaptedPredictor(
        base.predictor, base.class_indices, centre, base_weight, correction
    )
    return predictor, base_weight * prior + held_out @ mixing


@dataclass(frozen=True)
class _Rows:
    points: Array
    #: The base model's weighted and centred scores.
    prior: Array


def _refit_with_pseudo_labels(
    trainer: LearnerTrainer, regressor: KernelRidge, labelled: _Rows, unlabelled: _Rows
) -> KernelRidge:
    scores = unlabelled.prior + regressor.predict_scores(unlabelled.points)
    pseudo_labels = softmax(_PSEUDO_LOGIT_STD * scores / (scores.std() + 1e-9), axis=1)
    # A common class weighs no more than one of the mean size, or it would absorb the rare ones.
    sizes = pseudo_labels.sum(axis=0)
    weights = _UNLABELLED_WEIGHT * pseudo_labels @ (sizes.mean() / np.maximum(sizes, sizes.mean()))
    targets = np.vstack([trainer.targets - labelled.prior, pseudo_labels - unlabelled.prior])
    landmarks = np.vstack(
        [labelled.points[trainer.landmark_rows], unlabelled.points[:_MAX_UNLABELLED_LANDMARKS]]
    )
    return fit_kernel_ridge(
        np.vstack([labelled.points, unlabelled.points]),
        targets - 1 / len(sizes),
        np.append(trainer.row_weights, weights),
        folds=np.repeat([0, 1], [len(labelled.points), len(scores)]),
        landmarks=landmarks[:MAX_LANDMARKS],
        ridge=RIDGE,
    )[0]


def _fit_embedding(trainer: LearnerTrainer, weights: Mapping[str, float]) -> FusionEmbedding:
    """Scale and project the blocks as the site's images vary, with or without a label."""
    training = trainer.training
    parts = [training.features.select_rows(trainer.landmark_rows)]
    if training.unlabelled is not None:
        parts.append(training.unlabelled.select_rows(slice(_MAX_UNLABELLED_LANDMARKS)))
    names = [name for name, weight in weights.items() if weight]
    sample = Features.from_chunks(*({n: part.read_block(n) for n in names} for part in parts))
    scales = {name: BlockScaling.fit(name, sample.read_block(name)) for name in names}
    return FusionEmbedding.fit(sample, scales, weights, trainer.rng)


def _score_base(base: BasePredictor, features: Features) -> Array:
    """Return the mean of its members' scores, (n_rows, n_classes); 0 for a class that it lacks."""
    batches = map_in_threads(
        lambda rows: base.predictor.predict(features.select_rows(rows)).scores.mean(axis=1),
        split_range(len(features), 512),
    )
    scores = np.concatenate(batches, dtype=np.float64)
    return np.where(base.class_indices >= 0, scores[:, base.class_indices], 0)


def _centre_scores(scores: Array, centre: Array) -> Array:
    centred = scores - centre
    return centred - centred.mean(axis=1, keepdims=True)
