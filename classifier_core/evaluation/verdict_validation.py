"""Fit the specimen verdict's rule to held-out predictions, and score it on other folds."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.conformal import find_uninformative_classes
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import Interval, compute_exact_interval
from classifier_core.evaluation.scores import Score
from classifier_core.evaluation.scoring import compute_score
from classifier_core.evaluation.verdicts import (
    MAX_MIN_COUNT,
    MAX_MIXED_FRACTION,
    MIN_MIXED_FRACTION,
    NO_LABEL,
    Aggregation,
    Verdict,
    VerdictCalibration,
    VerdictRule,
    compute_logit,
)

#: The candidate thresholds on the aggregated score. Validation has no mixed specimens, so it
#: cannot support a verdict for a specimen that is split almost evenly.
THRESHOLDS = (*(step / 100 for step in range(60, 100)), 0.995, 0.999)
#: From this number of specimens, a whole pseudo-error is added to the count of errors.
_FULL_PSEUDO_ERROR_COUNT = 40
#: The strength of the calibration's prior, the identity, in units of one specimen's log loss.
_PENALTY = 0.5


class VerdictCurve(BaseModel):
    """A rule with the weighted numbers of accepted and of wrong specimens at each threshold."""

    #: Its ``threshold`` is unset.
    rule: VerdictRule
    specimen_count: int
    thresholds: list[float]
    accepted: list[float]
    wrong: list[float]

    def find_rule(self, target_error: float) -> VerdictRule:
        """Return the rule with the lowest threshold that meets ``target_error``."""
        # A small error-free sample must not meet the target. A whole pseudo-error would need 19
        # specimens at 5%; scaled down, it needs half of the specimens accepted without error.
        pseudo_error = min(1, self.specimen_count / _FULL_PSEUDO_ERROR_COUNT)
        thresholds = (
            threshold
            for threshold, accepted, wrong, expected_wrong in zip(
                self.thresholds,
                self.accepted,
                self.wrong,
                self._compute_expected_errors(),
                strict=True,
            )
            if wrong + pseudo_error <= target_error * (accepted + pseudo_error)
            # The calibration must agree, so that a lucky sample cannot lower the threshold.
            and (not wrong or expected_wrong <= target_error * accepted)
        )
        return self.rule.model_copy(update={"threshold": next(thresholds, None)})

    def _compute_expected_errors(self) -> Array:
        """Return the number of errors that the calibration expects at each threshold."""
        if (calibration := self.rule.calibration) is None:
            return np.zeros(len(self.thresholds))
        midpoints = (np.array(self.thresholds) + np.array([*self.thresholds[1:], 1])) / 2
        error_probabilities = [1 - calibration.predict_probability(score) for score in midpoints]
        level_errors = -np.diff(self.accepted, append=0) * np.array(error_probabilities)
        return np.cumsum(level_errors[::-1])[::-1]


class VerdictValidation(VerdictCurve):
    """The curve of all specimens, with the results of each fold under the other folds' rule."""

    #: The target error at which the counts below were measured.
    target_error: float
    answered_count: int
    wrong_count: int
    #: Validation specimens have one class each, so each mixed result is an error of its own kind.
    mixed_count: int
    too_few_count: int
    #: The 95% interval of the error among the answered specimens. None if there are none.
    error_interval: Interval | None


@dataclass(frozen=True)
class _Specimen:
    truth: int
    group: int
    fold: int
    #: Of its distinct images, in random order.
    probabilities: Array
    labels: Array


def validate_verdicts(
    held_out: HeldOutPredictions,
    labels: Array,
    specimen_ids: Sequence[Hashable],
    digests: Sequence[Hashable],
    target_error: float,
    aggregation: Aggregation = "mean",
    positive_classes: Sequence[str] = (),
) -> tuple[VerdictValidation, Score] | None:
    """Fit and score the verdict rule. Return None if a specimen has several true classes.

    Parameters
    ----------
    held_out
        The out-of-fold predictions.
    labels : integer array of shape (n_rows,)
        The class that the deployed model gives each row, or ``NO_LABEL`` where it abstains.
    specimen_ids, digests
        For each row. Rows that share both count once.
    target_error, aggregation, positive_classes
        See ``VerdictCurve.find_rule`` and ``VerdictRule``.

    Returns
    -------
    validation : VerdictValidation
    score : Score
        With one row for each specimen. A specimen without a label counts as wrong.
    """
    if (specimens := _collect_specimens(held_out, labels, specimen_ids, digests)) is None:
        return None
    template = VerdictRule(
        classes=held_out.classes,
        aggregation=aggregation,
        positive_classes=list(positive_classes),
        min_count=1,
        threshold=None,
        calibration=None,
    )
    is_uninformative = bool(find_uninformative_classes(held_out).any())
    rules = {
        fold: _fit_curve(
            template,
            [specimen for specimen in specimens if specimen.fold != fold],
            is_uninformative,
        ).find_rule(target_error)
        for fold in {specimen.fold for specimen in specimens}
    }
    verdicts = [
        rules[specimen.fold].decide_verdict(specimen.probabilities, specimen.labels)
        for specimen in specimens
    ]
    score = _score_verdicts(held_out.classes, specimens, verdicts)
    outcomes = Counter(verdict.outcome for verdict in verdicts)
    verdict_count = outcomes["answered"]
    wrong_count = verdict_count - int(np.trace(score.confusion))
    validation = VerdictValidation(
        **dict(_fit_curve(template, specimens, is_uninformative)),
        target_error=target_error,
        answered_count=verdict_count,
        wrong_count=wrong_count,
        mixed_count=outcomes["mixed"],
        too_few_count=outcomes["too_few"],
        error_interval=compute_exact_interval(wrong_count, verdict_count)
        if verdict_count
        else None,
    )
    return validation, score


def _collect_specimens(
    held_out: HeldOutPredictions,
    labels: Array,
    specimen_ids: Sequence[Hashable],
    digests: Sequence[Hashable],
) -> list[_Specimen] | None:
    assert held_out.folds is not None
    truth = held_out.truth.tolist()
    class_by_specimen = dict(zip(specimen_ids, truth, strict=True))
    rows_by_specimen: dict[Hashable, dict[Hashable, int]] = {key: {} for key in class_by_specimen}
    for row in np.random.default_rng(0).permutation(len(truth)).tolist():
        if truth[row] != class_by_specimen[specimen_ids[row]]:
            return None
        rows_by_specimen[specimen_ids[row]].setdefault(digests[row], row)
    return [
        _Specimen(
            truth[rows[0]],
            held_out.groups[rows[0]],
            held_out.folds[rows[0]],
            held_out.probabilities[rows],
            labels[rows],
        )
        for rows in (list(by_digest.values()) for by_digest in rows_by_specimen.values())
    ]


def _fit_curve(
    template: VerdictRule, specimens: Sequence[_Specimen], is_uninformative: bool
) -> VerdictCurve:
    sizes = sorted(len(specimen.labels) for specimen in specimens)
    # Nine in ten training specimens must be large enough for a verdict.
    min_count = min(MAX_MIN_COUNT, sizes[len(sizes) // 10])
    eligible = [specimen for specimen in specimens if len(specimen.labels) >= min_count]
    # Each is used whole and at the minimum count, so that the threshold covers small specimens.
    aggregated = np.array(
        [
            template.aggregate_probabilities(specimen.probabilities[:size])
            for specimen in eligible
            for size in (None, min_count)
        ]
    )
    scores = aggregated.max(axis=1)
    is_wrong = aggregated.argmax(axis=1) != np.repeat([specimen.truth for specimen in eligible], 2)
    is_accepted = scores >= np.array(THRESHOLDS)[:, None]
    # One threshold serves all classes, so it cannot withhold only an uninformative one.
    is_accepted &= not is_uninformative
    fitted = {
        "min_count": min_count,
        "mixed_fraction": _fit_mixed_fraction(eligible),
        "calibration": _fit_calibration(scores, ~is_wrong, len(eligible)),
    }
    return VerdictCurve(
        rule=template.model_copy(update=fitted),
        specimen_count=len(eligible),
        thresholds=list(THRESHOLDS),
        accepted=(is_accepted.sum(axis=1) / 2).tolist(),
        wrong=((is_accepted & is_wrong).sum(axis=1) / 2).tolist(),
    )


def _fit_mixed_fraction(specimens: Sequence[_Specimen]) -> float:
    """Return a fraction that the second most frequent label stays below in 95% of specimens."""

    def compute_second_fraction(labels: Array) -> float:
        counts = np.sort(np.bincount(labels[labels != NO_LABEL], minlength=2))
        return float(counts[-2] / counts.sum()) if counts[-2] > 1 else 0.0

    usual = np.quantile([compute_second_fraction(specimen.labels) for specimen in specimens], 0.95)
    return float(np.clip(np.floor(100 * usual + 1) / 100, MIN_MIXED_FRACTION, MAX_MIXED_FRACTION))


def _fit_calibration(scores: Array, is_right: Array, specimen_count: int) -> VerdictCalibration:
    from scipy.optimize import minimize
    from scipy.special import expit

    design = np.array([(compute_logit(score), 1) for score in scores.tolist()])
    # Platt's smoothed targets limit the confidence that a small sample can produce.
    targets = (specimen_count * is_right + 1) / (specimen_count + 2)
    weight, identity = specimen_count / len(scores), np.array([1.0, 0.0])

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        logits, shift = design @ parameters, parameters - identity
        loss = weight * (np.logaddexp(0, logits) - targets * logits).sum()
        gradient = weight * (expit(logits) - targets) @ design
        return loss + _PENALTY * shift @ shift / 2, gradient + _PENALTY * shift

    bounds = [(0, None), (None, None)]
    slope, offset = minimize(compute_loss, identity, jac=True, bounds=bounds, method="L-BFGS-B").x
    return VerdictCalibration(slope=slope, offset=offset)


def _score_verdicts(
    classes: list[str], specimens: Sequence[_Specimen], verdicts: Sequence[Verdict]
) -> Score:
    # "No verdict" is scored as an extra class, which has no true rows and so no part in a mean.
    class_count = len(classes)
    predicted = [
        class_count if verdict.label is None else classes.index(verdict.label)
        for verdict in verdicts
    ]
    score = compute_score(
        [*classes, ""],
        np.array([specimen.truth for specimen in specimens]),
        np.array(predicted),
        np.array([specimen.group for specimen in specimens]),
    )
    score.confusion = [row[:class_count] for row in score.confusion[:class_count]]
    score.per_class = score.per_class[:class_count]
    return score
