"""Fit a fresh clone of a scikit-learn estimator on training rows."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from classifier_core.arrays import Array
from classifier_core.methods.base import (
    FitDetails,
    FitResult,
    MethodOutput,
    Predictor,
    TrainingSet,
)
from classifier_core.methods.estimator.conversion import build_predictor
from classifier_core.methods.estimator.predictor import read_matrix
from classifier_core.plugins import PluginError, describe_exception


def build_default_estimator() -> Pipeline:
    return make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000)
    )


def validate_estimator(estimator: Any) -> None:
    """Raise ``PluginError`` unless ``estimator`` is a classifier that each fold can fit anew."""
    if isinstance(estimator, type) or not all(
        hasattr(estimator, name) for name in ("fit", "get_params")
    ):
        raise PluginError(
            f"estimator={estimator!r} is not a scikit-learn estimator. Pass an instance with "
            "fit, predict and get_params, such as LogisticRegression()."
        )
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        raise PluginError(f"estimator={estimator!r} is a regressor. Pass a classifier.")
    if any(isinstance(part, FrozenEstimator) for part in _list_parts(estimator)):
        raise PluginError(
            "The estimator contains a FrozenEstimator, which may have been fitted on held-out "
            "images. Unfreeze it; if it was fitted on other data, call it in the feature function."
        )


def fit_estimator(estimator: Any, blocks: tuple[str, ...], training: TrainingSet) -> FitResult:
    """Fit on all rows if ``training.refit``, and otherwise on each inner fold."""

    def fit_rows(rows: Array) -> tuple[Predictor, FitDetails]:
        matrix = read_matrix(training.features.select_rows(rows), blocks)
        labels = training.labels[rows]
        fitted = _fit_clone(estimator, matrix, labels, training.groups[rows], training.seed)
        facts = {"Features": f"{matrix.shape[1]:,}"}
        for part in _list_parts(fitted):
            if best_parameters := getattr(part, "best_params_", None):
                facts["Parameters chosen by the search"] = repr(best_parameters)
        predictor = build_predictor(fitted, blocks, np.unique(labels), training.n_classes)
        return predictor, FitDetails(facts=facts)

    if training.refit:
        predictor, details = fit_rows(np.arange(len(training.labels)))
        # An estimator does its own tuning, so inner predictions would only quadruple the cost.
        no_rows = MethodOutput(np.empty(0, np.int64), np.empty((0, 1, training.n_classes)))
        return FitResult(predictor, no_rows, details)
    folds = np.unique(training.folds)
    held_out_rows = [np.flatnonzero(training.folds == fold) for fold in folds]
    outputs = []
    for fold, rows in zip(folds, held_out_rows, strict=True):
        predictor, _ = fit_rows(np.flatnonzero(training.folds != fold))
        outputs.append(predictor.predict(training.features.select_rows(rows)))
        training.progress(len(outputs) / len(folds))
    return FitResult(None, MethodOutput.merge_outputs(outputs, held_out_rows), FitDetails())


def _fit_clone(estimator: Any, matrix: Array, labels: Array, groups: Array, seed: int) -> Any:
    try:
        fitted = clone(estimator)
        for part in _list_parts(fitted):
            parameters = part.get_params(deep=False)
            if parameters.get("random_state", 0) is None:
                part.set_params(random_state=seed)
            if parameters.get("decision_function_shape") == "ovo":
                # One score per class. The predicted labels are the same.
                part.set_params(decision_function_shape="ovr")
        _bind_groups(fitted, matrix, labels, groups)
        fitted.fit(matrix, labels)
    except MemoryError:
        raise
    except Exception as error:
        raise PluginError(
            f"The estimator failed to fit {len(matrix):,} images with {matrix.shape[1]:,} "
            f"features ({describe_exception(error)})."
        ) from error
    return fitted


def _list_parts(estimator: Any) -> list[Any]:
    """Return ``estimator`` and the estimators nested in its parameters."""
    values = [estimator, *estimator.get_params().values()]
    return [value for value in values if hasattr(value, "fit") and hasattr(value, "get_params")]


def _bind_groups(estimator: Any, matrix: Array, labels: Array, groups: Array) -> None:
    """Replace each outermost ``cv`` splitter that needs groups with its splits of these rows."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            _bind_groups(step, matrix, labels, groups)
        return
    splitter: Any = getattr(estimator, "cv", None)
    if hasattr(splitter, "get_metadata_routing") and splitter.get_metadata_routing().consumes(
        "split", ["groups"]
    ):
        estimator.set_params(cv=list(splitter.split(matrix, labels, groups)))
