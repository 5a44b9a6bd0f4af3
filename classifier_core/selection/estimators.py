"""The selectors as scikit-learn estimators, for use in a ``Pipeline``."""

from abc import abstractmethod
from numbers import Integral
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from classifier_core.arrays import Array
from classifier_core.evaluation.folds import assign_folds
from classifier_core.selection.chi_square import compute_chi_square
from classifier_core.selection.inca import sweep_sizes
from classifier_core.selection.min_max import fit_min_max
from classifier_core.selection.nca import Solver, fit_nca_weights, rank_by_weight


class _Selector(SelectorMixin, BaseEstimator):
    """Keeps the columns in ``selected_``, unscaled and in their original order."""

    selected_: Array

    @abstractmethod
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self: ...

    def _validate_input(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        rows, targets = validate_data(self, X, y, ensure_min_samples=2)
        check_classification_targets(targets)
        return rows, np.unique(targets, return_inverse=True)[1]

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "selected_")
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class ChiSquareSelector(_Selector):
    """Keep the features with the lowest p-values in a chi-square test on ten quantile bins.

    Parameters
    ----------
    k : int, default=1000
        The number of features to keep, capped at the number available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        ``-ln p``, which is infinite where ``p`` underflows.
    selected_ : ndarray of shape (k,)
        The kept columns, best first.
    """

    def __init__(self, k: int = 1000) -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Rank the columns of ``X`` (n_samples, n_features) against the classes ``y``."""
        check_scalar(self.k, "k", Integral, min_val=1)
        result = compute_chi_square(*self._validate_input(X, y))
        self.scores_ = result.compute_scores()
        self.selected_ = result.select_best(self.k)
        return self


class NcaSelector(_Selector):
    """Keep the features that neighbourhood component analysis weighs most, once min-max scaled.

    Parameters
    ----------
    k : int, default=295
        The number of features to keep, capped at the number available.
    solver : {"budget", "full"}, default="budget"
        The full solver's time grows with the square of the number of rows; the budget's does not.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
    selected_ : ndarray of shape (k,)
        The kept columns, best first.
    """

    def __init__(self, k: int = 295, *, solver: Solver = "budget", random_state: Any = 0) -> None:
        self.k = k
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Weigh the columns of ``X`` (n_samples, n_features) for the classes ``y``."""
        check_scalar(self.k, "k", Integral, min_val=1)
        rows, labels = self._validate_input(X, y)
        scaled = fit_min_max(rows).transform(rows)
        self.weights_ = fit_nca_weights(
            scaled, labels, _validate_solver(self.solver), _draw_seed(self.random_state)
        )
        self.selected_ = rank_by_weight(self.weights_)[: self.k]
        return self


class IncaSelector(_Selector):
    """Rank features by NCA, and keep as many as give one nearest neighbour its lowest error.

    After a ``ChiSquareSelector`` in a pipeline, this is CINCA.

    Parameters
    ----------
    min_features, max_features : int, default=100 and 1000
        The range of sizes to evaluate, capped at the number of features.
    folds : int, default=10
    solver : {"budget", "full"}, default="budget"
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
    sizes_, errors_ : ndarray
        The cross-validated error for each number of features.
    selected_ : ndarray
        The kept columns, best first.
    """

    def __init__(
        self,
        min_features: int = 100,
        max_features: int = 1000,
        *,
        folds: int = 10,
        solver: Solver = "budget",
        random_state: Any = 0,
    ) -> None:
        self.min_features = min_features
        self.max_features = max_features
        self.folds = folds
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select columns of ``X`` for the classes ``y``. Each of ``groups`` stays in one fold."""
        check_scalar(self.min_features, "min_features", Integral, min_val=1)
        check_scalar(self.max_features, "max_features", Integral, min_val=self.min_features)
        check_scalar(self.folds, "folds", Integral, min_val=2)
        rows, labels = self._validate_input(X, y)
        group_of_row = np.arange(len(rows)) if groups is None else np.asarray(groups)
        check_consistent_length(rows, group_of_row)
        seed = _draw_seed(self.random_state)
        folds = assign_folds(labels, group_of_row, self.folds, seed)
        if not folds.any():
            raise ValueError(
                "INCA cross-validates, so groups must have at least 2 distinct values."
            )
        scaled = fit_min_max(rows).transform(rows)
        self.weights_ = fit_nca_weights(scaled, labels, _validate_solver(self.solver), seed)
        ranking = rank_by_weight(self.weights_)[: self.max_features]
        sweep = sweep_sizes(scaled[:, ranking], labels, folds, self.min_features)
        self.sizes_, self.errors_ = sweep.sizes, sweep.errors
        self.selected_ = ranking[: sweep.best_size]
        return self


def _validate_solver(solver: Solver) -> Solver:
    if solver not in get_args(Solver):
        raise ValueError(f"solver must be 'budget' or 'full', got {solver!r}.")
    return solver


def _draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
