"""Fitted support vector machines, and how their decisions become class scores."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Classifier, Scaling
from classifier_core.classifiers.kernels import Kernel
from classifier_core.parallel import split_range
from classifier_core.serialization import storable

_TILE_SIZE = 256


@storable("svm-machine")
@dataclass(frozen=True)
class Machine:
    """One binary SVM."""

    kernel: Kernel
    #: Its support vectors, as indices into ``SvmModel.vectors``.
    support: Array
    weights: Array
    bias: float

    @classmethod
    def from_dense_weights(cls, kernel: Kernel, weights: Array, bias: float) -> Machine:
        """Build a machine from the dual coefficients of all training rows."""
        support = np.flatnonzero(weights)
        return cls(kernel, support, weights[support], bias)


@storable("svm")
@dataclass(frozen=True)
class SvmModel(Classifier):
    scaling: Scaling
    #: The scaled support vectors of all the machines, (n_vectors, n_features).
    vectors: Array
    machines: list[Machine]
    #: (n_machines, n_classes): the sign of each class, or 0 if the machine ignores it.
    coding_matrix: Array
    one_vs_one: bool
    #: A mask of the classes that had training rows, (n_classes,).
    known_classes: Array
    converged: bool

    def compute_decisions(self, X: Array) -> Array:
        """Return the decision values (n_rows, n_machines) for ``X`` (n_rows, n_features)."""
        X = self.scaling.transform(X)
        norms, query_norms = self._norms, np.einsum("ij,ij->i", X, X)
        products = np.empty((len(norms), len(X)))
        # In float64, a row's scores do not depend on its batch. Converting tile by tile avoids a
        # float64 copy of all vectors, which would triple the memory and be slower to read.
        for rows in split_range(len(norms), _TILE_SIZE):
            np.matmul(self.vectors[rows].astype(np.float64), X.T, out=products[rows])
        decisions = np.empty((len(X), len(self.machines)))
        for index, machine in enumerate(self.machines):
            values = machine.kernel.evaluate_products(
                products[machine.support], norms[machine.support], query_norms
            )
            decisions[:, index] = machine.weights @ values + machine.bias
        return decisions

    @cached_property
    def _norms(self) -> Array:
        return np.einsum("ij,ij->i", self.vectors, self.vectors, dtype=np.float64)

    def _score_batch(self, X: Array) -> Array:
        return decode_decisions(
            self.compute_decisions(X), self.coding_matrix, self.known_classes, self.one_vs_one
        )


@storable("svm-ensemble")
@dataclass(frozen=True)
class SvmEnsemble(Classifier):
    """The mean score of SVMs that were fitted on different samples of the rows.

    Nothing fits one: it exists for the model files that hold one.
    """

    members: list[Classifier]
    converged: bool

    def _score_batch(self, X: Array) -> Array:
        return np.mean([member._score_batch(X) for member in self.members], axis=0)


def decode_decisions(
    decisions: Array, coding_matrix: Array, known_classes: Array, one_vs_one: bool
) -> Array:
    """Convert ``decisions`` (n_rows, n_machines) to scores (n_rows, n_classes) in -3..3.

    Classes outside the mask ``known_classes`` get the minimum score.
    """
    signs = coding_matrix * known_classes
    trained = (signs > 0).any(axis=1) & (signs < 0).any(axis=1)
    positive, negative = signs[trained] > 0, signs[trained] < 0
    decisions = decisions[:, trained].astype(np.float64)
    if one_vs_one:
        loss = np.maximum(1 - decisions, 0) @ positive + np.maximum(1 + decisions, 0) @ negative
        scores = 1 - 2 * loss / np.maximum((positive | negative).sum(axis=0), 1)
    elif len(coding_matrix) == 1:
        scores = decisions @ signs[trained]
    else:
        # One-vs-all: the class with the least hinge loss has the largest decision value.
        scores = decisions @ positive
    # Polynomial kernels are unbounded, so compress the scores monotonically into -3..3.
    scores = np.clip(3 * scores / np.hypot(3, scores), -2.999999, 3)
    return np.where(known_classes, scores, -3.0)


def pool_support_vectors(X: Array, machines: list[Machine]) -> tuple[Array, list[Machine]]:
    """Return the rows of ``X`` that any machine uses, and the machines reindexed to them."""
    used = np.zeros(len(X), bool)
    for machine in machines:
        used[machine.support] = True
    new_indices = np.cumsum(used, dtype=np.int32) - 1
    return X[used], [replace(machine, support=new_indices[machine.support]) for machine in machines]
