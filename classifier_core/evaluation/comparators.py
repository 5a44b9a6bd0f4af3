"""Compare the model with a reader's calls or another score, on the images that both rated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation import metrics
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import JackknifeScore
from classifier_core.evaluation.performance import (
    Performance,
    score_decisions,
    score_predictions,
    score_ranking,
    sum_positive_probabilities,
)
from classifier_core.evaluation.scores import Estimate, RocCurve
from classifier_core.evaluation.scoring import compute_roc_curve


class Comparator(BaseModel):
    name: str
    kind: Literal["reader", "score", "metadata"]
    #: The images that it rated. ``model`` is measured on the same ones.
    image_count: int
    performance: Performance
    model: Performance
    #: The model's value minus the comparator's, by measure, paired by group.
    differences: dict[str, Estimate]
    #: For a reader: "reader_truth", "model_truth" and "reader_model".
    kappas: dict[str, Estimate] = {}
    #: Of a score, and of the model on these images. None without positive classes.
    roc: RocCurve | None = None
    model_roc: RocCurve | None = None


def compute_kappa(first: Array, second: Array, groups: Array) -> Estimate:
    """Return Cohen's kappa of two arrays of class indices, with a cluster jackknife interval."""
    group = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group)

    def count_rows(rows: Array) -> Array:
        """Count the mask ``rows`` in all, and then without each group."""
        return rows.sum() - np.append(0, np.bincount(group, rows))

    totals = len(group) - np.append(0, sizes)
    chance = sum(count_rows(first == k) * count_rows(second == k) for k in np.unique(first))
    kappas = metrics.divide_or_nan(
        totals * count_rows(first == second) - chance, totals**2 - chance
    )
    if np.isnan(kappas[0]):
        return Estimate(value=None, interval=None)
    # Kappa lies in -1..1, and is mapped to 0..1 and back.
    mapped = (kappas + 1) / 2
    bounds = JackknifeScore(float(mapped[0]), mapped[1:], sizes, len(group)).compute_interval()
    return Estimate(value=kappas[0], interval=bounds and (2 * bounds[0] - 1, 2 * bounds[1] - 1))


def build_comparator(
    name: str,
    held_out: HeldOutPredictions,
    positives: Sequence[int],
    calls: Array | None = None,
    values: Array | None = None,
) -> Comparator:
    """Compare ``held_out`` with class indices ``calls``, with ``values`` or with both.

    ``values`` are higher for positives. Each has the shape (n_rows,).
    """
    own = score_predictions(held_out, positives)
    other: dict[str, JackknifeScore] = {}
    kappas = {}
    if calls is not None:
        other |= score_decisions(replace(held_out, predicted=calls), positives)
        pairs = {
            "reader_truth": (calls, held_out.truth),
            "model_truth": (held_out.predicted, held_out.truth),
            "reader_model": (calls, held_out.predicted),
        }
        if values is None:
            kappas = {key: compute_kappa(*pair, held_out.groups) for key, pair in pairs.items()}
    if values is not None:
        other |= score_ranking(held_out, positives, values)
    is_positive = np.isin(held_out.truth, positives)
    probabilities = sum_positive_probabilities(held_out, positives)
    return Comparator(
        name=name,
        kind="reader" if values is None else "score" if calls is None else "metadata",
        image_count=len(held_out.truth),
        performance=Performance.from_scores(other, held_out.truth, positives),
        model=Performance.from_scores(own, held_out.truth, positives),
        differences={
            measure: Estimate(
                value=own[measure].value - score.value,
                interval=own[measure].compute_difference_interval(score),
            )
            for measure, score in other.items()
        },
        kappas=kappas,
        roc=None if values is None else compute_roc_curve(name, is_positive, values),
        model_roc=compute_roc_curve("Model", is_positive, probabilities),
    )
