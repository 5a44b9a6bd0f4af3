"""The score of an external validation, with the caveats that every page must show beside it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from webapp.registry.models import ModelVersion
    from webapp.runs.models import Evaluation

#: A dataset that holds more than this fraction of the training images counts as the training
#: dataset, if that dataset cannot be compared directly.
MAX_TRAINING_FRACTION = 0.5
_DELETED_DATASET_TITLE = "A deleted dataset"


@dataclass(frozen=True)
class ExternalValidationSummary:
    """The cases of a deleted model version store these fields by name."""

    title: str
    balanced_accuracy: float
    #: The 95% confidence interval of ``balanced_accuracy``; None if there are too few groups.
    interval: list[float] | None
    image_count: int
    #: False for a score on the model's own training dataset.
    is_external: bool
    tested_classes: list[str]
    missing_classes: list[str]
    #: "complete", "partial" or "none".
    patient_check: str
    #: Whether the interval, or else the score, is below the validation score on the same classes.
    is_lower: bool

    @property
    def is_partial(self) -> bool:
        return bool(self.missing_classes)

    @property
    def class_count(self) -> int:
        return len(self.tested_classes) + len(self.missing_classes)


def summarize_external_validation(validation: Evaluation) -> ExternalValidationSummary | None:
    """Return the summary of a finished validation, or None if it has no score."""
    if not (score := validation.score):
        return None
    tested_classes = [row["name"] for row in score["per_class"] if row["images"]]
    recalls = _get_validation_recalls(validation.version)
    interval = score["intervals"]["balanced_accuracy"]
    upper_bound = interval[1] if interval else score["balanced_accuracy"]
    return ExternalValidationSummary(
        title=validation.dataset_name or _DELETED_DATASET_TITLE,
        balanced_accuracy=score["balanced_accuracy"],
        interval=interval,
        image_count=score["images"],
        is_external=not _is_on_training_dataset(validation),
        tested_classes=tested_classes,
        missing_classes=[row["name"] for row in score["per_class"] if not row["images"]],
        patient_check=validation.report.get("patient_check", "none"),
        is_lower=upper_bound < fmean(recalls[name] for name in tested_classes),
    )


def list_external_validations(version: ModelVersion) -> list[ExternalValidationSummary]:
    """Summarize the validations of ``version`` with a score on external data, newest first."""
    summaries = map(summarize_external_validation, version.evaluations.all())
    return [summary for summary in summaries if summary and summary.is_external]


def serialize_external_validations(version: ModelVersion) -> list[dict[str, Any]]:
    """Return ``list_external_validations`` as JSON values, for storage after ``version`` is gone.

    Dataset names are omitted: they can identify a patient, and must not outlive their dataset.
    """
    return [asdict(replace(summary, title="")) for summary in list_external_validations(version)]


def has_most_training_images(version: ModelVersion, seen_count: int) -> bool:
    """Return whether ``seen_count`` exceeds ``MAX_TRAINING_FRACTION`` of the training images."""
    return bool(seen_count > MAX_TRAINING_FRACTION * version.card_json["validation"]["images"])


def _get_validation_recalls(version: ModelVersion) -> dict[str, float]:
    """Return each class's recall in validation, under the deployed decision rule."""
    card = version.card_json
    binary = card.get("binary")
    if binary and len(card["classes"]) == 2 and (at_target := binary["at_target"]):
        measures = {True: at_target["sensitivity"], False: at_target["specificity"]}
        positive_class = binary["positive_class"]
        return {name: measures[name == positive_class]["value"] or 0 for name in card["classes"]}
    return {row["name"]: row["recall"] or 0 for row in card["validation"]["per_class"]}


def _is_on_training_dataset(validation: Evaluation) -> bool:
    version = validation.version
    if validation.dataset_id and validation.dataset_id == version.dataset_id:
        return True
    was_compared = validation.report.get("training_data_compared", False)
    return not was_compared and has_most_training_images(version, validation.seen_count)
