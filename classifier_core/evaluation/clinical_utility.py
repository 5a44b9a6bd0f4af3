"""Net benefit, calibration and predictive values of a test for the positive classes."""

import math

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.evaluation.intervals import MIN_GROUPS, Interval
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.screening import ScreeningEffect

_THRESHOLDS = np.arange(1, 100) / 100
#: Probabilities are clipped by this, so that their logits are finite.
_PROBABILITY_MARGIN = 1e-6
_MAX_NEWTON_STEPS = 50


class NetBenefit(BaseModel):
    """True positives per image, less false positives weighted by the odds of ``threshold``."""

    threshold: float
    model: Estimate
    treat_all: float


class CalibrationFit(BaseModel):
    """A logistic regression of the outcome on the logit of the positive probability."""

    #: With the slope fixed at 1 (calibration in the large). Above 0, the risks are too low.
    intercept: Estimate
    #: Below 1, the probabilities are too extreme.
    slope: Estimate


class PredictiveValues(BaseModel):
    prevalence: float
    #: Whether the decisions are those of the cut-off for a target sensitivity.
    at_target: bool
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate
    effect: ScreeningEffect


def _estimate_from_influence(value: float, influence: Array, group: Array) -> Estimate:
    """Add the cluster-robust t interval, given each row's ``influence`` and ``group`` index."""
    from scipy.special import stdtrit

    totals = np.bincount(group, influence)
    # With no variation, as where no image reaches a threshold, the interval would have no width.
    if (count := len(totals)) < MIN_GROUPS or not totals.any():
        return Estimate(value=value, interval=None)
    margin = stdtrit(count - 1, 0.975) * math.sqrt(totals @ totals * count / (count - 1))
    return Estimate(value=value, interval=(value - margin, value + margin))


def compute_decision_curve(is_positive: Array, risks: Array, groups: Array) -> list[NetBenefit]:
    """Return the net benefit of acting where ``risks`` reach each threshold from 1% to 99%."""
    group, points = np.unique(groups, return_inverse=True)[1], []
    for threshold in _THRESHOLDS:
        gains = np.where(is_positive, 1, -threshold / (1 - threshold))
        benefits = gains * (risks >= threshold)
        mean = benefits.mean()
        model = _estimate_from_influence(mean, (benefits - mean) / len(benefits), group)
        points.append(NetBenefit(threshold=threshold, model=model, treat_all=gains.mean()))
    return points


def _fit_last_coefficient(design: Array, offset: Array, outcome: Array, group: Array) -> Estimate:
    """Fit a logistic regression by Newton's method. It has no value if the fit diverges.

    scikit-learn has neither offsets nor standard errors.
    """
    from scipy.special import expit

    weights = np.zeros(design.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        fitted = expit(offset + design @ weights)
        information = design.T @ (design * (fitted * (1 - fitted))[:, None])
        if np.linalg.eigvalsh(information)[0] < 1e-8:
            break
        influence = (design * (outcome - fitted)[:, None]) @ np.linalg.inv(information)
        if (size := np.abs(step := influence.sum(axis=0)).max()) < 1e-6:
            return _estimate_from_influence(weights[-1] + step[-1], influence[:, -1], group)
        # Limited, because a full step diverges where the offsets are extreme.
        weights += step / max(1, size)
    return Estimate(value=None, interval=None)


def fit_calibration(is_positive: Array, risks: Array, groups: Array) -> CalibrationFit:
    """Return the calibration intercept and slope. Separated classes have no finite slope."""
    risks = risks.astype(float).clip(_PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN)
    logits, ones = np.log(risks / (1 - risks)), np.ones((len(risks), 1))
    group = np.unique(groups, return_inverse=True)[1]
    design = np.column_stack([ones, logits])
    return CalibrationFit(
        intercept=_fit_last_coefficient(ones, logits, is_positive, group),
        slope=_fit_last_coefficient(design, np.zeros(len(logits)), is_positive, group),
    )


def _bound_predictive_value(hit: Estimate, other_hit: Estimate, prior: float) -> Interval | None:
    """Bound ``prior * hit / (prior * hit + (1 - prior) * (1 - other_hit))``.

    The two intervals are combined on the log likelihood ratio by the method of variance estimates
    recovery. Where a rate is 0, the bounds themselves are used, which is conservative.
    """
    if not (hit.interval and other_hit.interval):
        return None
    true_rates = np.array([hit.interval[0], hit.value, hit.interval[1]])
    false_rates = 1 - np.array([other_hit.interval[0], other_hit.value, other_hit.interval[1]])
    if (true_rates > 0).all() and (false_rates > 0).all():
        true_logs, false_logs = np.log(true_rates), np.log(false_rates)
        margins = np.hypot(true_logs - true_logs[1], false_logs - false_logs[1]) * [-1, 0, 1]
        true_rates, false_rates = np.exp(true_logs[1] - false_logs[1] + margins), np.ones(3)
    low, high = (
        prior * true_rates[end] / (prior * true_rates[end] + (1 - prior) * false_rates[end])
        for end in (0, 2)
    )
    return float(low), float(high)


def compute_predictive_values(
    sensitivity: Estimate, specificity: Estimate, prevalence: float, at_target: bool = False
) -> PredictiveValues:
    """Apply Bayes' rule at ``prevalence``. Both estimates must have a value."""
    assert sensitivity.value is not None
    assert specificity.value is not None
    effect = ScreeningEffect.from_rates(sensitivity.value, specificity.value, prevalence)
    positive, negative = effect.positive_predictive_value, effect.negative_predictive_value
    positive_bounds = _bound_predictive_value(sensitivity, specificity, prevalence)
    negative_bounds = _bound_predictive_value(specificity, sensitivity, 1 - prevalence)
    return PredictiveValues(
        prevalence=prevalence,
        at_target=at_target,
        positive_predictive_value=Estimate(value=positive, interval=positive_bounds),
        negative_predictive_value=Estimate(value=negative, interval=negative_bounds),
        effect=effect,
    )
