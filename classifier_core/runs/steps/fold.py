"""The ``fold`` steps: fit without one validation fold, and predict that fold."""

from typing import Any

from classifier_core.progress import Progress, scale_progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import (
    fit_target,
    load_features,
    predict_batches,
)
from classifier_core.runs.predictors import filter_storable


def validate_fold(run: RunDirectory, fold: int, progress: Progress) -> dict[str, Any]:
    rows = run.partition.training
    fit = fit_target(run, run.select_fitting_rows(fold), scale_progress(progress, 0, 0.95))
    assert fit.predictor
    return {
        "prediction": predict_batches(fit.predictor, load_features(run, rows[run.folds == fold])),
        "details": fit.details.model_dump(mode="json"),
        # Counting in held-out fields needs this fold's classifier again.
        "predictor": filter_storable(fit.predictor) if len(run.partition.training_fields) else None,
    }
