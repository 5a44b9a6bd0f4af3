"""Convert a fitted scikit-learn estimator to plain arrays, where that is exact."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import decomposition, linear_model, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from classifier_core.arrays import Array
from classifier_core.classifiers import estimators
from classifier_core.methods.base import Predictor
from classifier_core.methods.estimator.predictor import (
    AffineMap,
    EstimatorPredictor,
    LinearChainPredictor,
)

# Types are compared exactly, because a subclass may override the prediction.
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_LINEAR_CLASSIFIERS = (
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
    LinearDiscriminantAnalysis,
    LinearSVC,
)


def build_predictor(
    estimator: Any, blocks: tuple[str, ...], known_classes: Array, class_count: int
) -> Predictor:
    """Return the storable form of the fitted ``estimator`` if it has one, or else a wrapper."""
    common = (blocks, known_classes, class_count)
    *transformers, classifier = _flatten_steps(estimator)
    maps = []
    for transformer in transformers:
        if (affine_map := _convert_transformer(transformer)) is None:
            return EstimatorPredictor(*common, estimator, type(transformer).__name__)
        maps.append(affine_map)
    feature_count = getattr([*transformers, classifier][0], "n_features_in_", 0)
    if type(classifier).__module__ == estimators.__name__:
        return LinearChainPredictor(*common, feature_count, maps, classifier.model_)
    if type(classifier) not in _LINEAR_CLASSIFIERS:
        return EstimatorPredictor(*common, estimator, type(classifier).__name__)
    weights = np.atleast_2d(classifier.coef_).T
    scoring_map = AffineMap(np.arange(len(weights)), weights, np.atleast_1d(classifier.intercept_))
    return LinearChainPredictor(*common, feature_count, [*maps, scoring_map], None)


def _flatten_steps(estimator: Any) -> Iterator[Any]:
    if type(estimator) in (GridSearchCV, RandomizedSearchCV) and estimator.refit:
        yield from _flatten_steps(estimator.best_estimator_)
    elif type(estimator) is Pipeline:
        for _, step in estimator.steps:
            if step not in (None, "passthrough"):
                yield from _flatten_steps(step)
    else:
        yield estimator


def _convert_transformer(step: Any) -> AffineMap | None:
    if isinstance(step, SelectorMixin) and type(step).transform is SelectorMixin.transform:
        columns = step.get_support(indices=True)
        return AffineMap(columns, np.ones(len(columns)), np.zeros(len(columns)))
    if type(step) in _SCALERS and not getattr(step, "clip", False):
        columns = np.arange(step.n_features_in_)
        at_zero, at_one = np.asarray(step.transform(np.outer([0.0, 1.0], np.ones(len(columns)))))
        return AffineMap(columns, at_one - at_zero, at_zero)
    if type(step) is decomposition.PCA:
        weights = step.components_.T
        if step.whiten:
            weights = weights / np.sqrt(step.explained_variance_).clip(min=np.finfo(float).eps)
        return AffineMap(np.arange(len(weights)), weights, -step.mean_ @ weights)
    return None
