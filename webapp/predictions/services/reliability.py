"""How often a model was right when it gave one label."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from classifier_core.evaluation.abstention import OperatingPoint
    from classifier_core.inference.card import Card


@dataclass(frozen=True)
class LabelRecord:
    """The held-out images that were given one label."""

    image_count: int
    right_count: int
    #: The 95% interval of the fraction that was right.
    interval: tuple[float, float]
    #: True if the card has no counts at the threshold, so that abstentions are included.
    includes_unsure: bool


def find_label_record(card: Card, point: OperatingPoint, label: str) -> LabelRecord | None:
    """Return the record of ``label`` at ``point``, or None if validation never gave that label."""
    from classifier_core.evaluation.intervals import compute_exact_interval

    if label not in card.classes:
        return None
    index = card.classes.index(label)
    if point.per_label:
        row = point.per_label[index]
        if row.error_interval is None:
            return None
        low, high = row.error_interval
        right_count = row.answered_count - row.wrong_count
        return LabelRecord(row.answered_count, right_count, (1 - high, 1 - low), False)
    column = [counts[index] for counts in card.validation.confusion]
    if not (image_count := sum(column)):
        return None
    # One patient's images fail together, so the interval has at most one trial for each group.
    trials = min(image_count, max(1, card.validation.per_class[index].groups))
    interval = compute_exact_interval(column[index] * trials / image_count, trials)
    return LabelRecord(image_count, column[index], interval, True)
