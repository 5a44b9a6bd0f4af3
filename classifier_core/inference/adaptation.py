"""The record of a domain adaptation, which the run's report and the model's card hold."""

from pydantic import BaseModel

from classifier_core.evaluation.scores import Estimate
from classifier_core.formatting import format_list


class AdaptationChanges(BaseModel):
    """How an adapted model differs from its base model, apart from the images that it accepts."""

    #: The base model's classes with no local label. The adapted model never predicts them.
    dropped_classes: list[str]
    added_classes: list[str]
    #: The labelled images that were left out as the base model's training images or patients.
    seen_count: int
    drops_detector: bool
    drops_screening: bool

    @property
    def warnings(self) -> list[str]:
        sentences = []
        if self.dropped_classes:
            sentences.append(
                f"No image was labelled {_join_names(self.dropped_classes, 'or')}, so the adapted "
                "model never gives that label, and may give such an image another one."
            )
        if self.added_classes:
            sentences.append(
                f"The old model has no class {_join_names(self.added_classes, 'or')}, so its "
                "score counts those images as wrong. If only the name differs, rename the class."
            )
        if self.seen_count:
            sentences.append(
                "Labelled images that the old model was trained on, or that share a patient with "
                f"those, were left out: {self.seen_count:,}."
            )
        if self.drops_detector:
            sentences.append("These images have no boxes, so the adapted model has no finder.")
        if self.drops_screening:
            sentences.append("The screening rule was not carried over. Set it again.")
        return sentences


class ClassComparison(BaseModel):
    name: str
    image_count: int
    base_recall: float
    adapted_recall: float


class Adaptation(AdaptationChanges):
    """Both models' scores on the labelled images; the adapted one's are cross-validated."""

    unlabelled_count: int
    #: Balanced accuracies, and the adapted one minus the base one, paired by group.
    base_score: Estimate
    adapted_score: Estimate
    difference: Estimate
    per_class: list[ClassComparison]
    #: The fraction of those images that the base model rejects as out of distribution.
    base_ood_fraction: float

    @property
    def conclusion(self) -> str:
        gain, interval = self.difference.value or 0, self.difference.interval
        if round(100 * gain, 1) == 0:
            return "Both models score the same on these images."
        opening = (
            f"The adapted model scores {abs(100 * gain):.1f} points "
            f"{'more' if gain > 0 else 'less'} than the old one"
        )
        if interval is None:
            return f"{opening}, but the patients are too few to tell that from noise."
        low, high = sorted(100 * end * (1 if gain > 0 else -1) for end in interval)
        verdict = "That is more than noise" if low > 0 else "That could be noise"
        return f"{opening} (95% interval {low:.1f} to {high:.1f}). {verdict}."


def _join_names(names: list[str], conjunction: str) -> str:
    return format_list([f"“{name}”" for name in names], conjunction)
