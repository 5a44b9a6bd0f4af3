"""Validate the method again on nested samples of each fold's training patients."""

import math
from itertools import product

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.patient_ids import count_patients, has_patient_ids
from classifier_core.evaluation.analyses import LearningPoint
from classifier_core.evaluation.performance import measure_performance
from classifier_core.progress import Progress, scale_progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import INNER_FOLDS, fit_grouped, load_features, predict_batches

FRACTIONS = (0.125, 0.25, 0.5)


def sample_groups(labels: Array, groups: Array, fraction: float, seed: int) -> Array:
    """Return a mask of the rows of ``fraction`` of the groups, stratified by their rarest class.

    A sample contains every smaller one of the same ``seed``. Each class keeps enough groups for
    the inner folds.
    """
    group = np.unique(groups, return_inverse=True)[1]
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
    strata = np.full(group.max() + 1, rarity.max())
    np.minimum.at(strata, group, rarity)
    order = np.random.default_rng(seed).permutation(len(strata))
    is_sampled = np.zeros(len(strata), bool)
    for stratum in np.unique(strata):
        members = order[strata[order] == stratum]
        is_sampled[members[: max(INNER_FOLDS, math.ceil(fraction * len(members)))]] = True
    return is_sampled[group]


def compute_learning_curve(
    run: RunDirectory, predicted: Array, progress: Progress
) -> list[LearningPoint]:
    """Return a point for each distinct sample size. ``predicted`` is that of the full folds."""
    rows, folds = run.partition.training, np.unique(run.folds)
    labels, groups = run.partition.labels, run.partition.groups
    predictions = {fraction: predicted.copy() for fraction in (*FRACTIONS, 1.0)}
    sizes: dict[float, list[tuple[int, int]]] = {fraction: [] for fraction in predictions}
    has_ids = has_patient_ids(run.get_training_items())
    step = 1 / (len(folds) * len(predictions))
    for index, (fold, fraction) in enumerate(product(folds, predictions)):
        is_fold, fitted = run.folds == fold, run.select_fitting_rows(fold)
        is_sampled = sample_groups(labels[fitted], groups[fitted], fraction, run.settings.seed)
        sample = fitted[is_sampled]
        unit_count = (
            count_patients(run.get_items(sample)) if has_ids else len(np.unique(groups[sample]))
        )
        sizes[fraction].append((unit_count, len(sample)))
        if not is_sampled.all():
            fit = fit_grouped(
                run, sample, scale_progress(progress, index * step, (index + 1) * step)
            )
            assert fit.predictor
            output = predict_batches(fit.predictor, load_features(run, rows[is_fold]))
            predictions[fraction][is_fold] = output.labels
    points = {}
    for fraction, fraction_labels in predictions.items():
        group_count, image_count = map(round, np.mean(sizes[fraction], axis=0))
        performance = measure_performance(
            run.as_held_out(fraction_labels, np.empty((len(rows), 0)))
        )
        points[group_count] = LearningPoint(
            fraction=fraction,
            group_count=group_count,
            image_count=image_count,
            balanced_accuracy=performance.get_estimate("balanced_accuracy"),
        )
    return list(points.values())
