"""Turn the predictions for a specimen's images and fields into its verdict."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.errors import PatchlensError
from classifier_core.evaluation.verdicts import NO_LABEL, Verdict, VerdictRule, build_majority_rule
from classifier_core.inference.card import Card
from classifier_core.inference.prediction import Prediction


class ObjectResult(NamedTuple):
    """One image, or one object in a field. With neither value, it is excluded from the verdict."""

    label: str | None = None
    #: None for a label that a clinician gave, which counts as certain.
    probabilities: Mapping[str, float] | None = None


class SpecimenPrediction(BaseModel):
    verdict: Verdict
    #: Files whose pixels repeat an earlier file's. They count once.
    duplicate_count: int
    #: One for each file, in order.
    predictions: list[Prediction]


def find_verdict_rule(card: Card, target_error: float | None = None) -> VerdictRule | None:
    """Return the rule for ``target_error`` (None: the card's), or None if no verdict is due."""
    if card.per_group is None:
        return None
    if card.verdicts is None:
        return build_majority_rule(card.classes, card.validation.images / card.per_group.images)
    return card.verdicts.find_rule(target_error or card.abstention.target_error)


def require_verdict_rule(card: Card) -> VerdictRule:
    """Return the card's rule, or raise ``PatchlensError`` if the model gives no verdicts."""
    if (rule := find_verdict_rule(card)) is None:
        raise PatchlensError(
            "This model gives no specimen verdicts. They need training images that all name their "
            "patient or specimen, and one class for each."
        )
    return rule


def build_specimen_prediction(
    rule: VerdictRule, files: Sequence[tuple[str | None, Prediction]]
) -> SpecimenPrediction:
    """Aggregate ``files``: pairs of a pixel digest (None if unreadable) and a prediction."""
    distinct = {digest or index: prediction for index, (digest, prediction) in enumerate(files)}
    results = chain.from_iterable(map(list_object_results, distinct.values()))
    return SpecimenPrediction(
        verdict=aggregate_results(rule, results),
        duplicate_count=len(files) - len(distinct),
        predictions=[prediction for _, prediction in files],
    )


def list_object_results(prediction: Prediction) -> list[ObjectResult]:
    """Return the result for each object of a field, or the one result for any other image."""
    if prediction.objects is None or prediction.outcome == "unfamiliar":
        return [ObjectResult(prediction.label, prediction.probabilities)]
    return [ObjectResult(found.label, found.probabilities) for found in prediction.objects]


def aggregate_results(
    rule: VerdictRule, results: Iterable[ObjectResult], blocks: Iterable[tuple[str, Array]] = ()
) -> Verdict:
    """Apply ``rule`` to the ``results`` of a specimen's distinct images.

    ``blocks`` holds further results in bulk: pairs of a label ("" for an abstention) and the
    probabilities of the images with that label, of shape (n_images, len(rule.classes)).
    """
    indices = {name: index for index, name in enumerate(rule.classes)}
    values: list[float] = []
    labels, excluded_count = [], 0
    for label, probabilities in results:
        if not (probabilities or label in indices):
            excluded_count += 1
            continue
        by_class = probabilities or {label or "": 1.0}
        values += map(by_class.get, rule.classes, repeat(0.0))
        labels.append(indices.get(label or "", NO_LABEL))
    arrays = [np.array(values, float).reshape(len(labels), len(rule.classes))]
    for block_label, block in blocks:
        arrays.append(block)
        labels += [indices.get(block_label, NO_LABEL)] * len(block)
    return rule.decide_verdict(np.vstack(arrays), np.array(labels, np.int64), excluded_count)
