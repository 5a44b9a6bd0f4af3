"""The ``paper`` step: cross-validate on random folds of images, as the methods' papers do."""

from typing import Any

import numpy as np

from classifier_core.progress import Progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import (
    fit_method,
)


def run_paper_protocol(run: RunDirectory, progress: Progress) -> dict[str, Any]:
    rows = run.partition.training
    singleton_groups = np.arange(len(rows))
    fit = fit_method(
        run,
        rows,
        singleton_groups,
        run.settings.paper_folds,
        progress,
        refit=False,
        balance_classes=False,
    )
    return {"prediction": fit.inner, "details": fit.details.model_dump(mode="json")}
