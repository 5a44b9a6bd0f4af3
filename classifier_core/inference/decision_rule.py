"""Turn one image's calibrated probabilities into a label, an abstention or a screening result."""

from dataclasses import dataclass

from classifier_core.arrays import Array
from classifier_core.evaluation.abstention import AbstentionRule
from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.evaluation.screening import Screening
from classifier_core.inference.prediction import Prediction, ScreeningResult


@dataclass(frozen=True)
class DecisionRule:
    """Everything that can change without retraining. ``Card.build_decision_rule`` creates it."""

    classes: list[str]
    abstention: AbstentionRule
    prediction_sets: PredictionSets | None = None
    #: If set, it decides every result in place of ``abstention``.
    screening: Screening | None = None

    def build_prediction(self, label: int, probabilities: Array) -> Prediction:
        """Return the prediction for the decision ``label`` and probabilities of (n_classes,)."""
        name, sets = self.classes[label], self.prediction_sets
        by_class = dict(zip(self.classes, probabilities.tolist(), strict=True))
        reason = result = None
        if screening := self.screening:
            positives = screening.positive_classes
            result = ScreeningResult(
                result="refer" if name in positives else "no_sign",
                positive_classes=positives,
                probability=screening.adjust_probability(sum(by_class[key] for key in positives)),
            )
        else:
            reason = self._find_abstention_reason(label, probabilities)
        return Prediction(
            outcome="unsure" if reason else "answered",
            label=None if reason else name,
            probabilities=by_class,
            prediction_set=sets.select_classes(probabilities, label) if sets else None,
            screening=result,
            reason=reason,
        )

    def _find_abstention_reason(self, label: int, probabilities: Array) -> str | None:
        name, threshold = self.classes[label], self.abstention.thresholds[label]
        if threshold is not None and probabilities[label] >= threshold:
            return None
        goal = f"to keep its mistakes under {100 * self.abstention.target_error:g}%"
        if not any(self.abstention.thresholds):
            return f"In validation, this model was never sure enough {goal} of its answers."
        if probabilities.argmax() != label:
            return "The model's decision and its probabilities point to different classes."
        if threshold is None:
            return f"In validation, this model was never sure enough of “{name}” {goal}."
        return f"The model needs to be {100 * threshold:g}% sure of “{name}” {goal}."
