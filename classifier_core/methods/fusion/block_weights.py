"""Fusion's block weights: defaults, changed only by a significant cross-validated gain.

The best of many settings on a few patients is mostly noise. Colour, for example, often identifies
the specimen and not the class. A change must therefore gain twice its standard error, computed over
groups.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import (
    compute_exact_held_out_scores,
    compute_gaussian_kernel,
    compute_squared_distances,
)
from classifier_core.parallel import map_in_threads
from classifier_core.progress import Progress, scale_progress

#: The kernel is exp(-sum of weight x squared distance), and each block's distances average 1.
DEFAULT_WEIGHTS = {
    "texture": 0.07,
    "grain": 0.035,
    "structure": 0.07,
    "shape": 0.07,
    "layout": 0.07,
    "position": 0.0,
    "colour": 0.0,
    "size": 0.0,
    "pretrained": 0.04,
    # These have columns only for images with more than three channels.
    "channel_levels": 0.1,
    "channel_texture": 0.15,
}
DEFAULT_RIDGE = 0.03
#: The gain that a change needs, in standard errors.
MIN_STANDARD_ERRORS = 2.0
#: A gain in accuracy that is always accepted: four groups or fewer cannot reach significance.
SUFFICIENT_GAIN = 0.2
MAX_ROUNDS = 3


@dataclass(frozen=True)
class BlockWeights:
    weights: Mapping[str, float]
    ridge: float = DEFAULT_RIDGE


@dataclass(frozen=True)
class WeightChange:
    """New weights for some blocks, or factors for all the weights and for the ridge."""

    weights: Mapping[str, float] = field(default_factory=dict)
    weight_factor: float = 1.0
    ridge_factor: float = 1.0

    def apply_to(self, current: BlockWeights) -> BlockWeights:
        weights = {
            name: self.weights.get(name, weight) * self.weight_factor
            for name, weight in current.weights.items()
        }
        return BlockWeights(weights, current.ridge * self.ridge_factor)


CANDIDATE_CHANGES = (
    WeightChange({"colour": 0.03}),
    WeightChange({"colour": 0.3}),
    WeightChange({"size": 0.03}),
    WeightChange({"position": 0.1}),
    WeightChange({"layout": 0.0}),
    WeightChange({"grain": 0.3}),
    WeightChange({"pretrained": 0.0}),
    WeightChange({"pretrained": 0.2}),
    WeightChange(weight_factor=3),
    WeightChange(ridge_factor=8),
)


@dataclass(frozen=True)
class SearchSample:
    """A sample of the training rows, on which candidate ``BlockWeights`` are cross-validated."""

    blocks: Mapping[str, Array]
    targets: Array
    #: The weight of each row, both in the fit and in the score.
    weights: Array
    groups: Array
    folds: Array


def choose_block_weights(sample: SearchSample, progress: Progress) -> BlockWeights:
    """Search greedily from the defaults, applying the largest significant gain in each round."""
    blocks = map_in_threads(
        lambda block: compute_squared_distances(block, block), sample.blocks.values()
    )
    distances = dict(zip(sample.blocks, blocks, strict=True))

    def score_rows(candidate: BlockWeights) -> Array:
        total = sum(
            weight * distances[name] for name, weight in candidate.weights.items() if weight
        )
        kernel = compute_gaussian_kernel(np.asarray(total))
        scores = compute_exact_held_out_scores(
            kernel, sample.targets, sample.weights, sample.folds, candidate.ridge
        )
        return compute_soft_accuracy(scores, sample.targets) * sample.weights / sample.weights.sum()

    best = BlockWeights({name: DEFAULT_WEIGHTS[name] for name in sample.blocks})
    best_scores, changes = score_rows(best), list(CANDIDATE_CHANGES)
    for step in range(MAX_ROUNDS):
        changes = [change for change in changes if change.apply_to(best) != best]
        candidates = [change.apply_to(best) for change in changes]
        candidate_scores = map_in_threads(
            score_rows,
            candidates,
            scale_progress(progress, step / MAX_ROUNDS, (step + 1) / MAX_ROUNDS),
        )
        gains = [
            np.bincount(sample.groups, row_scores - best_scores) for row_scores in candidate_scores
        ]
        significant = [i for i, gain in enumerate(gains) if _is_significant(gain)]
        if not significant:
            break
        winner = max(significant, key=lambda i: gains[i].sum())
        best, best_scores = candidates[winner], candidate_scores[winner]
        changes = [changes[i] for i, gain in enumerate(gains) if gain.sum() > 0 and i != winner]
    return best


def _is_significant(gain_by_group: Array) -> bool:
    return bool(
        gain_by_group.sum()
        > min(MIN_STANDARD_ERRORS * np.linalg.norm(gain_by_group), SUFFICIENT_GAIN)
    )


def compute_soft_accuracy(scores: Array, targets: Array) -> Array:
    """Return a sigmoid of each row's margin: near 1 if correct, near 0 if not, 0.5 at a tie."""
    margins = (scores * targets).sum(axis=1) - np.where(targets, -np.inf, scores).max(axis=1)
    return (1 + np.tanh(margins / (0.25 * np.abs(margins).mean() + 1e-6))) / 2
