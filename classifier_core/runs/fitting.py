"""Load features, fit and predict on given rows of a run. Several steps share these."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.inference.findings import MultiLabelPredictor
from classifier_core.inference.model_file import load_predictor
from classifier_core.inference.ood import OodDetector
from classifier_core.methods.base import (
    BasePredictor,
    FitResult,
    MethodOutput,
    Predictor,
    TrainingSet,
)
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.runs.cache import FeatureCache
from classifier_core.runs.columns import collect_columns
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.stages import PREPARE
from classifier_core.runs.targets import UNKNOWN

INNER_FOLDS = 3
_PREDICTION_ROWS = 512


def load_features(run: RunDirectory, rows: Array, progress: Progress = ignore_progress) -> Features:
    """Return the features of the dataset's ``rows``, extracting those that are not cached."""
    cache = FeatureCache(run.cache_directory, run.store, run.load_output(PREPARE))
    return cache.load_or_extract(run.list_extractors(), run.get_items(rows), progress)


def fit_ood_detector(run: RunDirectory, rows: Array) -> OodDetector:
    return OodDetector.fit(load_features(run, rows), run.partition.groups[rows], run.settings.seed)


def fit_target(run: RunDirectory, rows: Array, progress: Progress) -> FitResult:
    """Return ``fit_grouped``, whose predictor also scores the findings of a multi-label run."""
    if not (run.target and (names := run.target.findings)):
        return fit_grouped(run, rows, progress)
    steps = pairwise(np.linspace(0, 1, len(names) + 2))
    fit = fit_grouped(run, rows, scale_progress(progress, *next(steps)))
    predictors = {}
    for name, states, step in zip(names, run.finding_states.T, steps, strict=True):
        known_rows = rows[states[rows] != UNKNOWN]
        predictor = fit_grouped(run, known_rows, scale_progress(progress, *step), states).predictor
        assert predictor
        predictors[name] = predictor
    assert fit.predictor
    return replace(fit, predictor=MultiLabelPredictor(fit.predictor, predictors))


def fit_grouped(
    run: RunDirectory, rows: Array, progress: Progress, labels: Array | None = None
) -> FitResult:
    """Fit the method on ``rows``, with inner folds that keep each group together."""
    groups = np.unique(run.partition.groups[rows], return_inverse=True)[1]
    # One group cannot be split, so its images are. The outer fold remains free of leakage.
    if groups.max() == 0:
        groups = np.arange(len(rows))
    return fit_method(
        run, rows, groups, INNER_FOLDS, progress, refit=True, balance_classes=True, labels=labels
    )


def fit_method(
    run: RunDirectory,
    rows: Array,
    groups: Array,
    n_folds: int,
    progress: Progress,
    *,
    refit: bool,
    balance_classes: bool,
    labels: Array | None = None,
) -> FitResult:
    """Fit the method on ``rows`` with ``n_folds`` inner folds. The flags are ``TrainingSet``'s.

    ``labels`` holds a class index for every item of the dataset, in place of the run's own.
    """
    items, seed = run.get_items(rows), run.settings.seed
    labels = (run.partition.labels if labels is None else labels)[rows]
    training = TrainingSet(
        features=load_features(run, rows),
        labels=labels,
        n_classes=len(run.partition.classes),
        groups=groups,
        folds=assign_folds(labels, groups, n_folds, seed),
        seed=seed,
        columns={name.lower(): values for name, values in collect_columns(items).items()},
        progress=progress,
        refit=refit,
        balance_classes=balance_classes,
        cache=run.fit_cache,
    )
    method = run.settings.build_method()
    if run.adaptation:
        predictor, names = load_predictor(run.base_model_path)
        indices = [names.index(name) if name in names else -1 for name in run.partition.classes]
        unlabelled_rows = run.select_unlabelled_rows(rows)
        training = replace(
            training,
            base=BasePredictor(predictor, np.array(indices)),
            unlabelled=load_features(run, unlabelled_rows) if len(unlabelled_rows) else None,
        )
    return method.fit(training)


def predict_batches(predictor: Predictor, features: Features) -> MethodOutput:
    batches = [
        np.arange(rows.start, rows.stop) for rows in split_range(len(features), _PREDICTION_ROWS)
    ]
    outputs = map_in_threads(lambda rows: predictor.predict(features.select_rows(rows)), batches)
    return MethodOutput.merge_outputs(outputs, batches)
