"""Score patients, eyes, lesions or clips: units whose images share one prediction."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.analysis_settings import AnalysisError
from classifier_core.evaluation.groups import label_connected_groups
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import Interval, compute_exact_interval
from classifier_core.evaluation.performance import Performance, measure_performance
from classifier_core.evaluation.screening import merge_classes
from classifier_core.evaluation.verdicts import Aggregation, VerdictRule, aggregate_probabilities


class VerdictCounts(BaseModel):
    """The outcome of a stored model's verdict rule, which may abstain."""

    unit_count: int
    answered_count: int
    wrong_count: int
    error_interval: Interval | None


class UnitScore(BaseModel):
    """Each unit is given the most probable class of its aggregated probabilities."""

    #: The column that identifies the units. None for the dataset's patients or specimens.
    column: str | None
    unit_count: int
    image_count: int
    #: Units with several true classes. With positive classes, one positive image makes such a
    #: unit positive. Without, they have no reference label, and are not in ``unit_count``.
    mixed_count: int
    #: Images without a value in ``column``, which are not scored.
    unassigned_image_count: int
    by_aggregation: dict[Aggregation, Performance]
    #: On the units with one true class. Only for predictions that did not set the rule.
    verdicts: VerdictCounts | None = None


def group_unit_rows(
    unit_ids: Sequence[Hashable | None], digests: Sequence[Hashable]
) -> list[list[int]]:
    """Return the rows of each unit. Rows with equal ``digests`` count once, as when deployed."""
    rows: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    for row, (unit_id, digest) in enumerate(zip(unit_ids, digests, strict=True)):
        if unit_id is not None:
            rows[unit_id].setdefault(digest, row)
    return [list(by_digest.values()) for by_digest in rows.values()]


def score_units(
    held_out: HeldOutPredictions,
    positives: Sequence[int],
    units: Sequence[Sequence[int]],
    column: str | None = None,
    unassigned_image_count: int = 0,
) -> UnitScore:
    """Score ``units``, from ``group_unit_rows``, by each aggregation. Raises ``AnalysisError``."""
    if positives:
        held_out = merge_classes(held_out, [held_out.classes[index] for index in positives])
        positives = [1]
    truth, groups = held_out.truth.tolist(), held_out.groups.tolist()
    labels = [{truth[row] for row in rows} for rows in units]
    mixed_count = sum(len(classes) > 1 for classes in labels)
    if not positives and 2 * mixed_count > len(units):
        raise AnalysisError(
            f"{mixed_count:,} of {len(units):,} have images of several classes, and so no single "
            "true class. Choose positive classes, or score by a column that names a smaller unit."
        )
    scored = [index for index, classes in enumerate(labels) if positives or len(classes) == 1]
    unit_truth = np.array([max(labels[index]) for index in scored])
    # Two eyes of one patient are one cluster.
    clusters = label_connected_groups({groups[row] for row in units[index]} for index in scored)

    def measure_aggregation(aggregation: Aggregation) -> Performance:
        probabilities = np.array(
            [
                aggregate_probabilities(held_out.probabilities[units[i]], aggregation, positives)
                for i in scored
            ]
        )
        predictions = HeldOutPredictions(
            held_out.classes, unit_truth, clusters, None, probabilities.argmax(1), probabilities
        )
        return measure_performance(predictions, positives)

    return UnitScore(
        column=column,
        unit_count=len(scored),
        image_count=sum(len(units[index]) for index in scored),
        mixed_count=mixed_count,
        unassigned_image_count=unassigned_image_count,
        by_aggregation={"mean": measure_aggregation("mean"), "max": measure_aggregation("max")},
    )


def count_verdicts(
    held_out: HeldOutPredictions,
    units: Sequence[Sequence[int]],
    rule: VerdictRule,
    labels: Array,
    is_excluded: Array,
) -> VerdictCounts:
    """Apply ``rule`` to the units with one true class.

    ``labels`` are as for ``VerdictRule.decide_verdict``. ``is_excluded`` marks the rows that are
    out of distribution.
    """
    unit_count = verdict_count = wrong_count = 0
    for rows in map(np.array, units):
        if len(classes := np.unique(held_out.truth[rows])) > 1:
            continue
        used = rows[~is_excluded[rows]]
        label = rule.decide_verdict(
            held_out.probabilities[used], labels[used], len(rows) - len(used)
        ).label
        unit_count += 1
        verdict_count += label is not None
        wrong_count += label not in (None, held_out.classes[classes[0]])
    return VerdictCounts(
        unit_count=unit_count,
        answered_count=verdict_count,
        wrong_count=wrong_count,
        error_interval=compute_exact_interval(wrong_count, verdict_count)
        if verdict_count
        else None,
    )
