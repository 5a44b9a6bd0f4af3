"""A perceptron with one hidden layer, trained by scaled conjugate gradient (MATLAB patternnet)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from pydantic import PositiveInt

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Classifier, Learner, Problem, Scaling
from classifier_core.classifiers.tuning.search_space import LogRange, SearchSpace
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

_MAX_ITERATIONS = 1000
_MAX_VALIDATION_FAILURES = 6
_VALIDATION_FRACTION = 0.15


@storable("mlp")
@dataclass(frozen=True)
class MlpModel(Classifier):
    scaling: Scaling
    #: (n_hidden, n_features + 1) and (n_known, n_hidden + 1); the last columns are the biases.
    hidden: Array
    output: Array
    #: A mask of the classes that had training rows, (n_classes,).
    known_classes: Array

    def _score_batch(self, X: Array) -> Array:
        scores = np.zeros((len(X), len(self.known_classes)))
        scores[:, self.known_classes] = _run_forward_pass(
            self.hidden, self.output, self.scaling.transform(X).T
        )[1].T
        return scores


class Mlp(Learner):
    """A multilayer perceptron with early stopping. Its scores are the softmax outputs."""

    hidden_units: PositiveInt = 10

    def build_search_space(self, problem: Problem) -> SearchSpace:
        return {"hidden_units": LogRange(2, 20, integer=True)}

    def fit(
        self,
        X: Array,
        labels: Array,
        n_classes: int,
        seed: int = 0,
        progress: Progress = ignore_progress,
    ) -> MlpModel:
        low, high = X.min(axis=0).astype(np.float64), X.max(axis=0).astype(np.float64)
        scaling = Scaling((low + high) / 2, np.where(high > low, (high - low) / 2, 1.0))
        present_classes, targets = np.unique(labels, return_inverse=True)
        rng = np.random.default_rng(seed)
        validation_mask = _sample_validation_mask(targets, rng)
        loss, validation = (
            CrossEntropy(
                scaling.transform(X[rows]), targets[rows], self.hidden_units, len(present_classes)
            )
            for rows in (
                ~validation_mask,
                validation_mask if validation_mask.any() else ~validation_mask,
            )
        )
        best_weights = loss.initialise_weights(rng)
        best_loss, failures = validation.compute_loss(best_weights), 0
        steps = iterate_scaled_conjugate_gradient(loss, best_weights)
        for iteration, weights in enumerate(islice(steps, _MAX_ITERATIONS)):
            error = validation.compute_loss(weights)
            if error < best_loss:
                best_weights, best_loss, failures = weights, error, 0
            elif error > best_loss and (failures := failures + 1) == _MAX_VALIDATION_FAILURES:
                break
            progress(iteration / _MAX_ITERATIONS)
        return MlpModel(
            scaling,
            *loss.split_weights(best_weights),
            np.isin(np.arange(n_classes), present_classes),
        )


class CrossEntropy:
    """The mean cross-entropy on ``X``, as a function of the flattened weight vector."""

    def __init__(self, X: Array, targets: Array, n_hidden: int, n_outputs: int) -> None:
        self._inputs = np.ascontiguousarray(X.T)
        self._target_indices = targets * len(X) + np.arange(len(X))
        self._shapes = (n_hidden, X.shape[1] + 1), (n_outputs, n_hidden + 1)

    def initialise_weights(self, rng: np.random.Generator) -> Array:
        """Draw weights uniformly from Glorot and Bengio's range."""
        layers = [rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape)) for shape in self._shapes]
        return np.concatenate(layers, axis=None)

    def split_weights(self, weights: Array) -> tuple[Array, Array]:
        """Reshape the weight vector into the hidden and the output layer's matrices."""
        first, second = self._shapes
        hidden_size = first[0] * first[1]
        return weights[:hidden_size].reshape(first), weights[hidden_size:].reshape(second)

    def compute_loss(self, weights: Array) -> float:
        return self._compute_mean_loss(
            _run_forward_pass(*self.split_weights(weights), self._inputs)[1]
        )

    def __call__(self, weights: Array) -> tuple[float, Array]:
        """Return the loss and its gradient."""
        hidden, output = self.split_weights(weights)
        activations, output_errors = _run_forward_pass(hidden, output, self._inputs)
        loss = self._compute_mean_loss(output_errors)
        output_errors.reshape(-1)[self._target_indices] -= 1
        hidden_errors = output[:, :-1].T @ output_errors
        hidden_errors *= 1 - activations * activations
        gradients = [
            np.column_stack([errors @ inputs.T, errors.sum(axis=1)])
            for errors, inputs in ((hidden_errors, self._inputs), (output_errors, activations))
        ]
        return loss, np.concatenate(gradients, axis=None) / len(self._target_indices)

    def _compute_mean_loss(self, probabilities: Array) -> float:
        return float(-np.log(np.maximum(probabilities.take(self._target_indices), 1e-300)).mean())


def iterate_scaled_conjugate_gradient(
    objective: Callable[[Array], tuple[float, Array]], weights: Array
) -> Iterator[Array]:
    """Minimise ``objective``, which returns (value, gradient); yield each iteration's weights.

    Moller, "A scaled conjugate gradient algorithm for fast supervised learning", Neural Networks 6,
    525-533 (1993).
    """
    loss, gradient = objective(weights)
    direction, damping, accepted, iteration = -gradient, 5e-7, True, 0
    while np.linalg.norm(gradient) >= 1e-6:
        iteration += 1
        squared_norm, descent = direction @ direction, -direction @ gradient
        if descent == 0:
            return
        if accepted:
            step_size = 5e-5 / np.sqrt(squared_norm)
            curvature = (
                direction @ (objective(weights + step_size * direction)[1] - gradient) / step_size
            )
        damped = curvature + damping * squared_norm
        if damped <= 0:
            damping = 2 * (damping - damped / squared_norm)
            damped = curvature + damping * squared_norm

        trial = weights + descent / damped * direction
        trial_loss, trial_gradient = objective(trial)
        # The actual reduction of the loss over that predicted by the quadratic model.
        reduction_ratio = 2 * damped * (loss - trial_loss) / descent**2
        if accepted := reduction_ratio >= 0:
            beta = trial_gradient @ (trial_gradient - gradient) / descent
            direction = (beta * direction if iteration % len(weights) else 0) - trial_gradient
            weights, loss, gradient = trial, trial_loss, trial_gradient
        if reduction_ratio >= 0.75:
            damping /= 4
        elif reduction_ratio < 0.25:
            damping += damped * (1 - reduction_ratio) / squared_norm
        if damping > 1e100:
            return
        yield weights


def _run_forward_pass(hidden: Array, output: Array, inputs: Array) -> tuple[Array, Array]:
    """Return hidden activations and class probabilities for ``inputs`` (n_features, n_rows)."""
    activations = np.tanh(hidden[:, :-1] @ inputs + hidden[:, -1:])
    outputs = output[:, :-1] @ activations + output[:, -1:]
    outputs -= outputs.max(axis=0)
    np.exp(outputs, out=outputs)
    outputs /= outputs.sum(axis=0)
    return activations, outputs


def _sample_validation_mask(targets: Array, rng: np.random.Generator) -> Array:
    """Mask 15% of each class, rounded down so that a rare class keeps its training rows."""
    validation_mask = np.zeros(len(targets), bool)
    for target in range(targets.max() + 1):
        rows = rng.permutation(np.flatnonzero(targets == target))
        validation_mask[rows[: int(_VALIDATION_FRACTION * len(rows))]] = True
    return validation_mask
