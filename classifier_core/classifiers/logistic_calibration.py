"""Map held-out scores to probabilities, by a multinomial logistic regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.parallel import split_range
from classifier_core.serialization import storable

#: The L2 penalty on each weight and offset, in units of one row's log loss.
_PENALTY = 0.1
#: The number of score values per chunk.
_CHUNK_SIZE = 2**17
#: Fitting the interactions takes time quadratic in the number of classes.
_MAX_INTERACTION_CLASSES = 32
#: A group with at most this many rows of a class keeps their full weight.
_MIN_GROUP_WEIGHT_LIMIT = 20


def _apply_softmax(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _compute_row_weights(truth: Array, groups: Array) -> Array:
    """Return weights with a mean of 1, under which no single large group dominates a class.

    A group's rows of one class together weigh at most as much as a group of the mean size.
    """
    group_of_row = np.unique(groups, return_inverse=True)[1]
    keys = group_of_row * (int(truth.max()) + 1) + truth
    _, key_of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    limit = max(len(truth) / (group_of_row.max() + 1), _MIN_GROUP_WEIGHT_LIMIT)
    weights = np.minimum(limit / sizes[key_of_row], 1)
    return weights / weights.mean()


@storable("calibration")
@dataclass(frozen=True)
class LogisticCalibration:
    """A logistic map with one weight per member and one offset per class.

    Classes share the weights, which regularizes classes with few patients.
    """

    weights: Array
    offsets: Array
    #: Of shape (n_classes, n_classes): what each class's logit adds to each other's. It lets
    #: confusable classes share their probability while a distinct class keeps its own.
    interactions: Array | None = None

    @classmethod
    def fit(
        cls,
        scores: Array,
        truth: Array,
        groups: Array | None = None,
        *,
        row_weights: Array | None = None,
        interaction_penalty: float = 30.0,
    ) -> LogisticCalibration:
        """Fit on out-of-fold ``scores`` of shape (n_rows, n_members, n_classes).

        ``groups`` has the shape (n_rows,). By default, each row is its own group. ``row_weights``
        have a mean of 1, and by default limit large groups. ``interaction_penalty`` is the L2
        penalty on each interaction, in units of one group's log loss.
        """
        from scipy.optimize import minimize

        n_rows, n_members, n_classes = scores.shape
        groups = np.arange(n_rows) if groups is None else groups
        if row_weights is None:
            row_weights = _compute_row_weights(truth, groups)
        row_weights = row_weights[:, None]
        # Chunked, since a run's scores in double precision may not fit in memory.
        chunks = split_range(n_rows, max(1, _CHUNK_SIZE // (n_members * n_classes)))
        variance = sum(scores[rows].var(axis=2, dtype=np.float64).sum(axis=0) for rows in chunks)
        std = np.sqrt(variance / n_rows).clip(min=1e-6)
        # Platt's smoothed targets limit the confidence that a small sample can produce.
        targets = (n_rows * np.eye(n_classes) + 1) / (n_rows + n_classes)

        def compute_loss(parameters: Array) -> tuple[float, Array]:
            value, gradient = _PENALTY * parameters @ parameters / 2, _PENALTY * parameters
            calibration = cls(parameters[:n_members] / std, parameters[n_members:])
            for rows in chunks:
                chunk = scores[rows].astype(np.float64)
                chunk_targets = row_weights[rows] * targets[truth[rows]]
                probabilities = calibration.predict_probabilities(chunk)
                residuals = row_weights[rows] * probabilities - chunk_targets
                value -= (chunk_targets * np.log(probabilities + 1e-300)).sum()
                gradient[:n_members] += (chunk @ residuals[..., None]).sum(axis=(0, 2)) / std
                gradient[n_members:] += residuals.sum(axis=0)
            return float(value), gradient

        # On noise, held-out scores correlate negatively with the truth, so weights are bounded at
        # 0.
        bounds = [(0, None)] * n_members + [(None, None)] * n_classes
        start = np.zeros(n_members + n_classes)
        best = minimize(compute_loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
        weights, offsets = best[:n_members] / std, best[n_members:]
        # With two classes, an interaction is equivalent to a weight.
        if not 2 < n_classes <= _MAX_INTERACTION_CLASSES:
            return cls(weights, offsets)
        logits = np.concatenate([weights @ scores[rows] for rows in chunks])
        penalty = interaction_penalty * n_rows / len(np.unique(groups))
        weighted_targets = row_weights * targets[truth]
        return cls(weights, *_fit_interactions(logits, offsets, weighted_targets, penalty))

    def predict_probabilities(self, scores: Array) -> Array:
        """Map ``scores`` to probabilities of shape (n_rows, n_classes)."""
        logits = self.weights @ scores
        if self.interactions is not None:
            logits = logits + logits @ self.interactions
        return _apply_softmax(logits + self.offsets)


def _fit_interactions(
    logits: Array, offsets: Array, targets: Array, penalty: float
) -> tuple[Array, Array]:
    """Return new offsets and the interactions: matrix scaling, shrunk towards the identity.

    ``logits``, which exclude ``offsets``, and ``targets`` have the shape (n_rows, n_classes).
    Each row of ``targets`` sums to that row's weight.
    """
    from scipy.optimize import minimize

    n_classes, row_weights = len(offsets), targets.sum(axis=1, keepdims=True)
    # The softmax ignores a constant in each row, so the interactions must ignore it too.
    centring = np.eye(n_classes) - 1 / n_classes
    means = logits.mean(axis=0)
    inputs = np.column_stack([(logits - means) @ centring, np.ones(len(logits))])
    penalties = np.append(np.full(n_classes, penalty), _PENALTY)[:, None]

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        matrix = parameters.reshape(-1, n_classes)
        probabilities = _apply_softmax(logits + offsets + inputs @ matrix)
        value = (penalties * matrix**2).sum() / 2 - (targets * np.log(probabilities + 1e-300)).sum()
        residuals = row_weights * probabilities - targets
        return float(value), (penalties * matrix + inputs.T @ residuals).ravel()

    start = np.zeros((n_classes + 1) * n_classes)
    best = minimize(compute_loss, start, jac=True, method="L-BFGS-B").x.reshape(-1, n_classes)
    interactions = centring @ best[:-1]
    return offsets + best[-1] - means @ interactions, interactions
