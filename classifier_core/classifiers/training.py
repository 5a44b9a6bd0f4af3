"""Train classifiers for a method: optional tuning, cross-validation, and a fit on all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import (
    Classifier,
    ClassifierOutput,
    Learner,
    Problem,
    ProgressAggregator,
    Tuning,
)
from classifier_core.classifiers.catalogue import PAPER_SETTINGS, ClassifierName, Paper
from classifier_core.classifiers.svm.smo import estimate_solver_memory
from classifier_core.classifiers.tuning.bayesian_search import minimise_error
from classifier_core.classifiers.tuning.search_space import Point
from classifier_core.evaluation.metrics import compute_balanced_accuracy
from classifier_core.evaluation.sampling import sample_stratified
from classifier_core.parallel import limit_blas_threads, map_in_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress

#: Tuning uses a stratified sample of at most this many rows.
MAX_TUNING_ROWS = 2000


@dataclass(frozen=True)
class TrainingResult:
    #: Out-of-fold predictions for every row.
    held_out: ClassifierOutput
    #: Fitted on all rows; None if ``refit`` was false.
    classifier: Classifier | None
    tuning: Tuning


def train_classifiers(
    names: Sequence[ClassifierName],
    problem: Problem,
    *,
    paper: Paper,
    overrides: Mapping[ClassifierName, Point] | None = None,
    evaluations: int = 0,
    per_second: bool = False,
    balance_classes: bool = True,
    refit: bool = True,
    progress: Progress = ignore_progress,
) -> list[TrainingResult]:
    """Cross-validate each classifier, with a paper's settings or tuned ones.

    Parameters
    ----------
    names : sequence of str
        Values of ``ClassifierName``.
    problem : Problem
    paper : str
        The key in ``PAPER_SETTINGS`` of the hyperparameters to use, or to start tuning from.
    overrides : dict, optional
        By name, hyperparameters that replace the paper's.
    evaluations : int
        The maximum number of points that tuning evaluates; 0 disables it.
    per_second : bool
        Prefer points that are fast to evaluate. The result then depends on timing.
    balance_classes : bool
        Whether tuning minimises the balanced error or the plain error.
    refit : bool
        Also fit on all rows.
    progress : callable

    Returns
    -------
    results : list of TrainingResult
        In the order of ``names``.
    """
    learners = [
        PAPER_SETTINGS[paper][name].model_copy(update=(overrides or {}).get(name)) for name in names
    ]
    tuning_fraction = 0.9 if evaluations else 0
    tuning_progress = ProgressAggregator(scale_progress(progress, 0, tuning_fraction), len(names))
    fit_progress = ProgressAggregator(scale_progress(progress, tuning_fraction, 1), len(names))

    def choose_settings(index: int) -> tuple[Learner, Tuning]:
        learner, report = learners[index], tuning_progress.create_callback(index)
        if not evaluations:
            return learner, Tuning(settings=learner.model_dump())
        return tune_learner(learner, problem, evaluations, balance_classes, per_second, report)

    results = []
    with limit_blas_threads():
        # A search is sequential and its problems are small, so the searches run concurrently.
        choices = map_in_threads(choose_settings, range(len(names)))
        for index, (learner, tuning) in enumerate(choices):
            report = fit_progress.create_callback(index)
            scores, classifier, converged = learner.cross_validate(problem, refit, report)
            report(1)
            if not converged:
                tuning.settings["converged"] = False
            results.append(TrainingResult(ClassifierOutput.from_scores(scores), classifier, tuning))
    return results


def tune_learner(
    learner: Learner,
    problem: Problem,
    evaluations: int,
    balance_classes: bool = True,
    per_second: bool = False,
    progress: Progress = ignore_progress,
) -> tuple[Learner, Tuning]:
    """Search for the hyperparameters with the lowest cross-validated error.

    The search starts from those of ``learner``. See ``train_classifiers`` for the parameters.
    """
    strata = problem.folds * problem.n_classes + problem.labels
    sample = replace(
        problem.select_rows(sample_stratified(strata, MAX_TUNING_ROWS, problem.seed)), cache={}
    )
    space = learner.build_search_space(sample)

    def compute_error(point: Point, progress: Progress) -> float:
        scores = learner.model_copy(update=point).cross_validate(sample, False, progress).scores
        return 1 - score_predictions(sample.labels, scores.argmax(axis=1), balance_classes)

    start = learner.model_dump(include=set(space))
    points, errors = minimise_error(
        compute_error, space, evaluations, problem.seed, start, per_second, progress
    )
    best = learner.model_copy(update=points[int(np.argmin(errors))])
    trace = np.minimum.accumulate(errors).tolist()
    return best, Tuning(settings=best.model_dump(), trace=trace, rows=len(sample.labels))


def score_predictions(labels: Array, predicted: Array, balance_classes: bool) -> float:
    """Return the objective of tuning and voting: the balanced accuracy, or the plain accuracy."""
    if balance_classes:
        return compute_balanced_accuracy(labels, predicted)
    return float(np.mean(predicted == labels))


def estimate_training_memory(n_rows: int, n_features: int, n_classes: int, one_vs_one: bool) -> int:
    """Estimate the peak memory of one ``train_classifiers`` call, in bytes.

    ``one_vs_one`` is whether it may fit an SVM for each pair of classes.
    """
    machine_count = n_classes * (n_classes - 1) // 2 if one_vs_one else n_classes
    return n_rows * (40 * n_features + 8 * machine_count) + estimate_solver_memory(n_rows)
