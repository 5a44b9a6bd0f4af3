"""Apply a model's verdict rule to the tallies of a specimen's distinct cases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from webapp.predictions.case_states import Outcome
from webapp.predictions.models import NONE_OF_THESE
from webapp.predictions.object_reviews import iterate_reviewed_objects
from webapp.predictions.probability_vectors import VECTOR_DTYPE
from webapp.predictions.services.case_tallies import Tally

if TYPE_CHECKING:
    from classifier_core.arrays import Array
    from classifier_core.evaluation.verdicts import Verdict, VerdictRule
    from classifier_core.inference.card import Card
    from classifier_core.inference.specimens import ObjectResult

#: The minimum count for a model whose card was deleted with it.
_FALLBACK_MIN_COUNT = 2


def decide_specimen_verdict(tallies: Sequence[Tally], card: Card | None) -> Verdict:
    """Return the verdict for ``tallies``, which come from ``drop_duplicates``."""
    from classifier_core.evaluation.verdicts import build_majority_rule
    from classifier_core.inference.specimens import aggregate_results, find_verdict_rule

    results: list[ObjectResult] = []
    vector_blocks = []
    for tally in tallies:
        vectors: list[bytes] = []
        if tally.verdict_boxes is not None and tally.outcome != Outcome.UNFAMILIAR:
            results += list(_iterate_box_results(tally)) * tally.case_count
            continue
        if not tally.correction and (vectors := list(filter(None, tally.probability_vectors))):
            vector_blocks.append((tally.label, vectors))
        results += [_build_result(tally.correction, tally.label)] * (
            tally.case_count - len(vectors)
        )
    target_error = max(tally.max_target_error for tally in tallies) or None
    if not (rule := card and find_verdict_rule(card, target_error)):
        labels = {result.label or "" for result in results} | {tally.label for tally in tallies}
        # A rule needs a class, even if nothing has a label. No result votes for this one.
        rule = build_majority_rule(sorted(labels - {""}) or [NONE_OF_THESE], _FALLBACK_MIN_COUNT)
    blocks = [(label, _decode_vectors(vectors, rule)) for label, vectors in vector_blocks]
    return aggregate_results(rule, results, blocks)


def _build_result(
    correction: str | None, label: str | None, probabilities: Any = None
) -> ObjectResult:
    from classifier_core.inference.specimens import ObjectResult

    if not correction:
        return ObjectResult(label or None, probabilities)
    return ObjectResult(None if correction == NONE_OF_THESE else correction)


def _iterate_box_results(tally: Tally) -> Iterator[ObjectResult]:
    for box in iterate_reviewed_objects(tally.verdict_boxes or [], tally.object_reviews):
        yield _build_result(box["correction"], box["label"], box.get("probabilities"))


def _decode_vectors(vectors: list[bytes], rule: VerdictRule) -> Array:
    """Return ``vectors`` as an array of shape (len(vectors), len(rule.classes))."""
    import numpy as np

    if rule.calibration is None:
        # A majority rule reads only labels, and may lack the classes that no image has.
        return np.zeros((len(vectors), len(rule.classes)))
    values = np.frombuffer(b"".join(vectors), VECTOR_DTYPE)
    columns = list(map(sorted(rule.classes).index, rule.classes))
    return values.reshape(len(vectors), len(rule.classes))[:, columns]
