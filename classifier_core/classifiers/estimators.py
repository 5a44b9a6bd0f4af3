"""The classifiers as scikit-learn estimators, for a ``Pipeline`` or a ``GridSearchCV``.

Their parameters are the fields of the ``Learner`` that they wrap. Runs use the learners directly,
so that loading a model does not import scikit-learn.
"""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Learner
from classifier_core.classifiers.discriminant import Discriminant
from classifier_core.classifiers.knn import Knn
from classifier_core.classifiers.mlp import Mlp
from classifier_core.classifiers.naive_bayes import NaiveBayes
from classifier_core.classifiers.svm.learner import Svm
from classifier_core.classifiers.tree import Tree
from classifier_core.serialization import storable

_FLOAT_DTYPES = (np.float64, np.float32)
_FITTED_ATTRIBUTES = ("n_features_in_", "classes_", "model_")

T = TypeVar("T", bound=type)


def _declare_estimator(name: str) -> Callable[[T], T]:
    """Make a fitted estimator storable, as its parameters and its fitted attributes."""
    return lambda cls: storable(name, [*signature(cls).parameters, *_FITTED_ATTRIBUTES])(cls)


class _Estimator(ClassifierMixin, BaseEstimator):
    _learner_class: ClassVar[type[Learner]]
    model_: Any

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from ``X`` (n_samples, n_features) and its labels ``y`` (n_samples,)."""
        settings = self.get_params()
        seed = check_random_state(settings.pop("random_state", 0)).randint(2**31 - 1)
        learner = self._learner_class(**settings)
        rows, y = validate_data(self, X, y, dtype=_FLOAT_DTYPES)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.model_ = learner.fit(rows, labels, len(self.classes_), seed)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the label of each row of ``X`` (n_samples, n_features)."""
        best = self._predict_scores(X).argmax(axis=1)
        return self.classes_[best]

    def _validate_features(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _predict_scores(self, X: ArrayLike) -> Array:
        rows = self._validate_features(X)
        return self.model_.predict_scores(rows)


class _ProbabilityEstimator(_Estimator):
    def predict_proba(self, X: ArrayLike) -> Array:
        """Uncalibrated probabilities, (n_samples, n_classes)."""
        return self._predict_scores(X)


class _LikelihoodEstimator(_Estimator):
    def predict_proba(self, X: ArrayLike) -> Array:
        """Posterior probabilities, (n_samples, n_classes)."""
        rows = self._validate_features(X)
        return softmax(self.model_.compute_log_joint(rows), axis=1)


@_declare_estimator("svm-estimator")
class SvmClassifier(_Estimator):
    """Support vector machines with output codes, as MATLAB's ``fitcecoc`` trains them.

    Parameters
    ----------
    kernel : {"gaussian", "linear", "quadratic", "cubic"}
    box : float
        The box constraint, scikit-learn's ``C``.
    scale : float or None
        The divisor of the features, so ``gamma = 1 / scale**2``. None estimates it for each
        machine from a random sample.
    standardise : bool
    coding : {"one-vs-all", "one-vs-one"}
    random_state : int, RandomState or None
    """

    _learner_class = Svm

    def __init__(
        self,
        kernel: str = "cubic",
        box: float = 1.0,
        scale: float | None = None,
        standardise: bool = True,
        coding: str = "one-vs-all",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.box = box
        self.scale = scale
        self.standardise = standardise
        self.coding = coding
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from ``X`` (n_samples, n_features) and its labels ``y`` (n_samples,)."""
        if not super().fit(X, y).model_.converged:
            message = "The SVM stopped at its step limit. Standardise, or lower the box constraint."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Scores in -3..3: (n_samples, n_classes), or for two classes the second's (n_samples,)."""
        scores = self._predict_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores


@_declare_estimator("knn-estimator")
class KnnClassifier(_ProbabilityEstimator):
    """Nearest neighbours, as MATLAB's ``fitcknn`` finds and weighs them.

    Parameters
    ----------
    neighbours : int
    distance : str
        "cityblock", "chebychev", "correlation", "cosine", "euclidean", "hamming", "jaccard",
        "mahalanobis", "minkowski" (cubic), "seuclidean" or "spearman".
    weight : {"equal", "inverse", "squared inverse"}
    standardise : bool
    """

    _learner_class = Knn

    def __init__(
        self,
        neighbours: int = 1,
        distance: str = "euclidean",
        weight: str = "equal",
        standardise: bool = False,
    ) -> None:
        self.neighbours = neighbours
        self.distance = distance
        self.weight = weight
        self.standardise = standardise


@_declare_estimator("discriminant-estimator")
class DiscriminantClassifier(_LikelihoodEstimator):
    """Discriminant analysis.

    Parameters
    ----------
    kind : {"linear", "quadratic", "diagonal linear", "diagonal quadratic"}
    gamma : float
        The shrinkage of each covariance towards its own diagonal, 0..1.
    """

    _learner_class = Discriminant

    def __init__(self, kind: str = "linear", gamma: float = 0.0) -> None:
        self.kind = kind
        self.gamma = gamma


@_declare_estimator("naive-bayes-estimator")
class NaiveBayesClassifier(_LikelihoodEstimator):
    """Naive Bayes, by default with a kernel density for each class and feature.

    Parameters
    ----------
    density : str
        "gaussian", "normal kernel", "box kernel", "epanechnikov kernel" or "triangle kernel".
    """

    _learner_class = NaiveBayes

    def __init__(self, density: str = "normal kernel") -> None:
        self.density = density


@_declare_estimator("tree-estimator")
class TreeClassifier(_ProbabilityEstimator):
    """A classification tree.

    Parameters
    ----------
    splits : int or None
        The maximum number of splits; None sets no limit.
    criterion : {"gini", "deviance", "twoing"}
    smallest_leaf : int
        The minimum number of samples in a leaf.
    """

    _learner_class = Tree

    def __init__(
        self, splits: int | None = None, criterion: str = "gini", smallest_leaf: int = 1
    ) -> None:
        self.splits = splits
        self.criterion = criterion
        self.smallest_leaf = smallest_leaf


@_declare_estimator("network-estimator")
class NetworkClassifier(_ProbabilityEstimator):
    """One hidden layer of tanh units, trained by scaled conjugate gradient with early stopping.

    Parameters
    ----------
    hidden_units : int
    random_state : int, RandomState or None
    """

    _learner_class = Mlp

    def __init__(self, hidden_units: int = 10, random_state: Any = 0) -> None:
        self.hidden_units = hidden_units
        self.random_state = random_state
