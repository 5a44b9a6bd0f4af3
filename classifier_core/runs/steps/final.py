"""The ``final`` step: fit the stored model on all training rows, and predict the test set."""

from typing import Any

from classifier_core.progress import Progress, scale_progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import (
    fit_target,
    load_features,
    predict_batches,
)
from classifier_core.runs.predictors import find_no_model_reason


def fit_final_model(run: RunDirectory, progress: Progress) -> dict[str, Any]:
    partition = run.partition
    fit = fit_target(run, partition.training, scale_progress(progress, 0, 0.95))
    assert fit.predictor
    reason = find_no_model_reason(fit.predictor)
    return {
        "predictor": None if reason else fit.predictor,
        "no_model_reason": reason,
        "details": fit.details.model_dump(mode="json"),
        "test": predict_batches(fit.predictor, load_features(run, partition.test))
        if len(partition.test)
        else None,
    }
