"""Blend the scores of the backbone's learner with those of the descriptors' learner.

Neither wins everywhere: the backbone is better on photographs, and worse where a class comes from
few specimens, which its features identify. The best fraction on a few groups is mostly noise, so
the best fractions of many resamples of the groups are averaged (the Bayesian bootstrap; Rubin,
1981). Without evidence, that is about a half. The inner folds seldom show how badly the backbone
can do on a new specimen, so the larger the groups, the fewer of the high fractions count.
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.methods.fusion.block_weights import compute_soft_accuracy

_FRACTIONS = np.linspace(0, 1, 11)
_RESAMPLE_COUNT, _MIN_AVERAGED_COUNT = 200, 20
#: Up to this mean number of images in a group, nothing is shrunk.
_SMALL_GROUP_SIZE = 3
#: Stronger than for probabilities, since noise here changes labels.
_INTERACTION_PENALTY = 200.0


def choose_backbone_fraction(
    descriptor_scores: Array,
    backbone_scores: Array,
    targets: Array,
    row_weights: Array,
    groups: Array,
    rng: np.random.Generator,
) -> float:
    """Return the backbone's fraction of the blend, from held-out scores (n_rows, n_classes)."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    blends = (descriptor_scores + f * (backbone_scores - descriptor_scores) for f in _FRACTIONS)
    accuracies = np.stack(
        [
            np.bincount(group_indices, compute_soft_accuracy(b, targets) * row_weights)
            for b in blends
        ]
    )
    best_indices = [
        (accuracies @ rng.exponential(size=accuracies.shape[1])).argmax()
        for _ in range(_RESAMPLE_COUNT)
    ]
    count = max(_MIN_AVERAGED_COUNT, round(_RESAMPLE_COUNT * _compute_shrinkage(groups)))
    return float(np.sort(_FRACTIONS[best_indices])[:count].mean())


def fit_class_correction(
    scores: Array, targets: Array, row_weights: Array, groups: Array
) -> tuple[Array, Array]:
    """Return ``mixing`` and ``offsets``, such that ``scores @ mixing + offsets`` classifies better.

    Kernel regression scores a class with few groups too low on new groups, whatever its weight, and
    least squares fits the boundary between similar classes poorly. A logistic regression on the
    held-out ``scores`` (n_rows, n_classes), shrunk towards the identity, corrects both.
    """
    offsets = np.average(targets - scores, axis=0, weights=row_weights)
    calibration = LogisticCalibration.fit(
        (scores + offsets)[:, None],
        targets.argmax(axis=1),
        groups,
        row_weights=row_weights,
        interaction_penalty=_INTERACTION_PENALTY,
    )
    mixing = np.eye(len(offsets))
    if calibration.interactions is not None:
        mixing += calibration.interactions
    # The logits are scaled back to scores. On noise their weight is 0.
    logistic_offsets = calibration.offsets / max(calibration.weights[0], 1)
    return mixing, offsets @ mixing + _compute_shrinkage(groups) * logistic_offsets


def _compute_shrinkage(groups: Array) -> float:
    """Return a factor that falls from 1 as groups grow, since a few of them then decide a fit."""
    return min(1, _SMALL_GROUP_SIZE * len(np.unique(groups)) / len(groups))
