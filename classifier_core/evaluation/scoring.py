"""Compute the scores of a report from held-out predictions."""

from collections.abc import Mapping, Sequence

import numpy as np
from natsort import natsorted

from classifier_core.arrays import Array
from classifier_core.evaluation import metrics
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import (
    GroupedCounts,
    JackknifeScore,
    compute_jackknife_auc,
)
from classifier_core.evaluation.scores import (
    Binary,
    ClassScore,
    Diagnostic,
    Estimate,
    Reliability,
    ReliabilityBin,
    RocCurve,
    Score,
    Stratum,
)

RELIABILITY_BINS = 10
#: A column with more distinct values is an identifier or a measurement, and defines no subgroups.
MAX_STRATA = 50


def _replace_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def to_estimate(score: JackknifeScore) -> Estimate:
    return Estimate(value=_replace_nan(score.value), interval=score.compute_interval())


def estimate_fraction(is_counted: Array, groups: Array) -> Estimate:
    """Return the fraction of rows in the mask ``is_counted``. It has no value without a row."""
    if not len(groups):
        return Estimate(value=None, interval=None)
    counts = GroupedCounts(np.ones(len(groups), int), is_counted.astype(int), groups, 2)
    return to_estimate(counts.compute_accuracy())


def compute_score(
    classes: list[str], truth: Array, predicted: Array, groups: Array, scores: Array | None = None
) -> Score:
    """Score class indices ``predicted`` against ``truth``, with intervals resampled by group.

    The arrays have the shape (n_rows,). ``scores``, of shape (n_rows, n_classes), adds the AUCs.
    """
    grouped = GroupedCounts(truth, predicted, groups, len(classes))
    overall = {
        "accuracy": grouped.compute_accuracy(),
        "balanced_accuracy": grouped.compute_balanced_accuracy(),
        "macro_precision": grouped.compute_macro_average(metrics.compute_precisions),
        "macro_f1": grouped.compute_macro_average(metrics.compute_f1_scores),
    }
    columns = None if scores is None else np.ascontiguousarray(scores.T)
    precisions, f1_scores = (
        metrics.compute_precisions(grouped.total),
        metrics.compute_f1_scores(grouped.total),
    )
    per_class = [
        ClassScore(
            name=name,
            images=int(recall.weights.sum()),
            groups=int(np.count_nonzero(recall.weights)),
            precision=_replace_nan(precisions[k]),
            recall=_replace_nan(recall.value),
            f1=_replace_nan(f1_scores[k]),
            auc=None if columns is None else metrics.compute_auc(truth == k, columns[k]),
            interval=recall.compute_interval(),
        )
        for k, (name, recall) in enumerate(zip(classes, grouped.compute_recalls(), strict=True))
    ]
    aucs = [row.auc for row in per_class if row.auc is not None]
    return Score(
        images=len(truth),
        groups=grouped.n_groups,
        macro_auc=float(np.mean(aucs)) if aucs else None,
        intervals={name: score.compute_interval() for name, score in overall.items()},
        confusion=metrics.compute_confusion_matrix(truth, predicted, len(classes)).tolist(),
        per_class=per_class,
        **{name: score.value for name, score in overall.items()},
    )


def score_held_out(held_out: HeldOutPredictions) -> Score:
    return compute_score(
        held_out.classes,
        held_out.truth,
        held_out.predicted,
        held_out.groups,
        held_out.probabilities,
    )


def compute_roc_curve(name: str, is_positive: Array, scores: Array) -> RocCurve | None:
    """Return the curve of ``scores``, or None if the mask ``is_positive`` is constant."""
    if (area := metrics.compute_auc(is_positive, scores)) is None:
        return None
    false_rates, true_rates = metrics.compute_roc_points(is_positive, scores)
    return RocCurve(
        name=name,
        auc=area,
        false_positive_rates=false_rates.round(4).tolist(),
        true_positive_rates=true_rates.round(4).tolist(),
    )


def compute_roc_curves(classes: list[str], truth: Array, scores: Array) -> list[RocCurve]:
    """Return a curve for each class that has positive and negative rows in ``truth``."""
    columns = enumerate(zip(classes, np.ascontiguousarray(scores.T), strict=True))
    curves = (compute_roc_curve(name, truth == k, column) for k, (name, column) in columns)
    return list(filter(None, curves))


def compute_reliability(truth: Array, probabilities: Array) -> Reliability:
    """Measure the calibration of ``probabilities``, of shape (n_rows, n_classes)."""
    confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bin_of_row = np.minimum(confidence * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
    bins = [
        ReliabilityBin(
            confidence=confidence[rows].mean(),
            accuracy=is_correct[rows].mean(),
            images=int(rows.sum()),
        )
        for rows in (bin_of_row == index for index in np.unique(bin_of_row))
    ]
    gaps = sum(abs(row.confidence - row.accuracy) * row.images for row in bins)
    true_probabilities = probabilities[np.arange(len(truth)), truth]
    return Reliability(
        brier=(np.vecdot(probabilities, probabilities) - 2 * true_probabilities + 1).mean(),
        expected_calibration_error=gaps / len(truth),
        bins=bins,
    )


def score_binary(
    held_out: HeldOutPredictions,
    positive_class: str | None,
    target_sensitivity: float | None,
    labels_at_target: Array,
    cut_off: float | None,
) -> Binary | None:
    """Score a diagnostic test. Return None without ``positive_class`` or with one true class.

    ``labels_at_target`` are the class indices that ``cut_off`` gives.
    """
    if positive_class is None or len(np.unique(held_out.truth)) != 2:
        return None
    positive = held_out.classes.index(positive_class)

    def score_diagnostic(predicted: Array) -> Diagnostic:
        grouped = GroupedCounts(held_out.truth, predicted, held_out.groups, 2)
        recalls, precisions = grouped.compute_recalls(), grouped.compute_precisions()
        return Diagnostic(
            sensitivity=to_estimate(recalls[positive]),
            specificity=to_estimate(recalls[1 - positive]),
            positive_predictive_value=to_estimate(precisions[positive]),
            negative_predictive_value=to_estimate(precisions[1 - positive]),
        )

    is_positive = held_out.truth == positive
    return Binary(
        positive_class=positive_class,
        prevalence=is_positive.mean(),
        auc=to_estimate(
            compute_jackknife_auc(is_positive, held_out.probabilities[:, positive], held_out.groups)
        ),
        decision=score_diagnostic(held_out.predicted),
        target_sensitivity=target_sensitivity,
        at_target=None if target_sensitivity is None else score_diagnostic(labels_at_target),
        cut_off=cut_off,
    )


def score_subgroups(
    held_out: HeldOutPredictions, columns: Mapping[str, Sequence[str]]
) -> dict[str, list[Stratum]]:
    """Score the rows of each distinct value in each of ``columns``, which hold a value per row."""

    def score_stratum(value: str, rows: Array) -> Stratum:
        grouped = GroupedCounts(
            held_out.truth[rows],
            held_out.predicted[rows],
            held_out.groups[rows],
            len(held_out.classes),
        )
        return Stratum(
            value=value,
            images=int(rows.sum()),
            groups=grouped.n_groups,
            accuracy=to_estimate(grouped.compute_accuracy()),
            balanced_accuracy=to_estimate(grouped.compute_balanced_accuracy())
            if np.count_nonzero(grouped.total.actual) > 1
            else Estimate(value=None, interval=None),
        )

    result = {}
    for column, values in columns.items():
        if 2 <= len(distinct := set(values)) <= MAX_STRATA:
            # As fixed-width text, one long note would take its length in every row.
            cells = np.array(values, dtype=object)
            result[column] = [
                score_stratum(name, cells == name) for name in natsorted(sorted(distinct))
            ]
    return result
