"""The measures that every analysis reports, with intervals that treat each group as a cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import (
    GroupedCounts,
    Interval,
    JackknifeScore,
    compute_jackknife_auc,
)
from classifier_core.evaluation.scores import Estimate


class Performance(BaseModel):
    """A measure is None where it is undefined, as sensitivity is without a positive row."""

    #: The classes that have a true row. Balanced accuracy is the mean of their recalls.
    class_count: int
    #: The rows of a positive class. None if no class is positive.
    positive_count: int | None = None
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    auc: float | None = None
    #: By measure. None if too few groups lie behind it.
    intervals: dict[str, Interval | None]

    @classmethod
    def from_scores(
        cls, scores: dict[str, JackknifeScore], truth: Array, positives: Sequence[int]
    ) -> Self:
        return cls(
            class_count=len(np.unique(truth)),
            positive_count=int(np.isin(truth, positives).sum()) if positives else None,
            intervals={name: score.compute_interval() for name, score in scores.items()},
            **{name: score.value for name, score in scores.items()},
        )

    def get_estimate(self, measure: str) -> Estimate:
        return Estimate(value=getattr(self, measure), interval=self.intervals.get(measure))


def select_rows(held_out: HeldOutPredictions, rows: Array) -> HeldOutPredictions:
    """Return the predictions at ``rows``, a mask or indices, without their image keys."""
    return replace(
        held_out,
        truth=held_out.truth[rows],
        groups=held_out.groups[rows],
        folds=None if held_out.folds is None else held_out.folds[rows],
        predicted=held_out.predicted[rows],
        probabilities=held_out.probabilities[rows],
        image_keys=(),
    )


def sum_positive_probabilities(held_out: HeldOutPredictions, positives: Sequence[int]) -> Array:
    return held_out.probabilities[:, list(positives)].sum(axis=1)


def score_decisions(
    held_out: HeldOutPredictions, positives: Sequence[int]
) -> dict[str, JackknifeScore]:
    """Return the defined measures of ``held_out.predicted``, by name.

    Scores of two predictions for the same rows are aligned by group, so they can be subtracted.
    """
    truth, predicted, groups = held_out.truth, held_out.predicted, held_out.groups
    counts = GroupedCounts(truth, predicted, groups, len(held_out.classes))
    scores = {"accuracy": counts.compute_accuracy()}
    if np.count_nonzero(counts.total.actual) > 1:
        scores["balanced_accuracy"] = counts.compute_balanced_accuracy()
    if positives:
        is_positive, is_called = np.isin(truth, positives), np.isin(predicted, positives)
        for name, rows in (("sensitivity", is_positive), ("specificity", ~is_positive)):
            if rows.any():
                sides = is_positive[rows].astype(int), is_called[rows].astype(int)
                scores[name] = GroupedCounts(*sides, groups[rows], 2).compute_accuracy()
    return scores


def score_ranking(
    held_out: HeldOutPredictions, positives: Sequence[int], values: Array | None = None
) -> dict[str, JackknifeScore]:
    """Return the AUC of ``values`` (default: the probabilities) as "auc", if it is defined."""
    is_positive = np.isin(held_out.truth, positives)
    if is_positive.all() or not is_positive.any():
        return {}
    values = sum_positive_probabilities(held_out, positives) if values is None else values
    return {"auc": compute_jackknife_auc(is_positive, values, held_out.groups)}


def estimate_auc(is_positive: Array, values: Array, groups: Array) -> Estimate:
    """Return the AUC of ``values``. It has no value without both a positive and a negative row."""
    if is_positive.all() or not is_positive.any():
        return Estimate(value=None, interval=None)
    score = compute_jackknife_auc(is_positive, values, groups)
    return Estimate(value=score.value, interval=score.compute_interval())


def score_predictions(
    held_out: HeldOutPredictions, positives: Sequence[int]
) -> dict[str, JackknifeScore]:
    return score_decisions(held_out, positives) | score_ranking(held_out, positives)


def measure_performance(
    held_out: HeldOutPredictions, positives: Sequence[int] = (), rows: Array | None = None
) -> Performance:
    """Score ``rows`` (default: all). ``positives`` are the indices of the positive classes."""
    held_out = held_out if rows is None else select_rows(held_out, rows)
    return Performance.from_scores(
        score_predictions(held_out, positives), held_out.truth, positives
    )
