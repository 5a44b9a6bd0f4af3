"""Set a trained model's screening rule from the calibration data in its file."""

from collections.abc import Sequence

import numpy as np

from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.scores import Binary, Score
from classifier_core.evaluation.screening import Screening, ScreeningCurve, ScreeningError
from classifier_core.evaluation.verdict_validation import VerdictValidation, validate_verdicts
from classifier_core.inference.calibration import CalibrationData, Calibrator
from classifier_core.inference.card import Card


def build_screening_curve(
    classes: list[str], calibrator: Calibrator, positive_classes: Sequence[str]
) -> ScreeningCurve:
    """Return the operating points for ``positive_classes``. Raises ``ScreeningError``."""
    if calibrator.data is None:
        raise ScreeningError(
            "This model file holds no calibration data, because an earlier release made it. "
            "Train it again to use it for screening."
        )
    names = [positive_classes] if isinstance(positive_classes, str) else positive_classes
    return ScreeningCurve.from_held_out(calibrator.data.to_held_out(classes), names)


def build_screening_card(
    card: Card,
    calibrator: Calibrator,
    positive_classes: Sequence[str],
    target_sensitivity: float,
    prevalence: float | None,
) -> Card:
    """Return ``card`` with the rule for ``target_sensitivity``. Raises ``ScreeningError``."""
    curve = build_screening_curve(card.classes, calibrator, positive_classes)
    screening = curve.find_point(target_sensitivity, prevalence)
    changes: dict[str, object] = {
        "screening": screening,
        "binary": score_screening(curve.held_out, screening),
    }
    previous_rule = card.screening and (card.screening.positive_classes, card.screening.cut_off)
    if previous_rule != (screening.positive_classes, screening.cut_off):
        # Verdicts and field counts were validated with the labels of another rule.
        verdicts, per_group = _revalidate_verdicts(card, calibrator.data, screening) or (None, None)
        changes |= {"verdicts": verdicts, "per_group": per_group, "fields": None}
    return card.model_copy(update=changes)


def _revalidate_verdicts(
    card: Card, data: CalibrationData | None, screening: Screening
) -> tuple[VerdictValidation, Score] | None:
    """Fit and score the verdict rule on the labels of ``screening``. None if there is none."""
    if card.verdicts is None or data is None or data.specimens is None or data.digests is None:
        return None
    # Imported here, so that prediction does not load it.
    from classifier_core.evaluation.performance import select_rows

    # As in the run, specimens with several true classes are left out.
    specimen_classes = np.unique([data.specimens, data.truth], axis=1)
    rows = np.flatnonzero(np.bincount(specimen_classes[0])[data.specimens] == 1)
    held_out = select_rows(data.to_held_out(card.classes), rows)
    return validate_verdicts(
        held_out,
        screening.decide_labels(card.classes, held_out.predicted, held_out.probabilities),
        data.specimens[rows].tolist(),
        data.digests[rows].tolist(),
        card.abstention.target_error,
        card.verdicts.rule.aggregation,
        screening.positive_classes,
    )


def score_screening(merged: HeldOutPredictions, screening: Screening) -> Binary | None:
    """Score ``screening`` on the result of ``merge_classes``. None if it has one true class."""
    # Imported here, so that prediction does not load it.
    from classifier_core.evaluation.scoring import score_binary

    labels = merged.predicted | (merged.probabilities[:, 1] >= screening.cut_off)
    return score_binary(
        merged, merged.classes[1], screening.target_sensitivity, labels, screening.cut_off
    )
