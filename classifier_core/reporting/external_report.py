"""The report of an external validation."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.scores import (
    Binary,
    Estimate,
    Reliability,
    RocCurve,
    Score,
    Stratum,
)
from classifier_core.inference.target import FindingScores, OrdinalScores
from classifier_core.reporting.scored_images import ScoredImages


class ExternalScore(Score):
    """A score whose dataset may lack some of the model's classes."""

    macro_precision: float | None  # type: ignore[assignment]
    macro_f1: float | None  # type: ignore[assignment]

    @property
    def missing_classes(self) -> list[str]:
        return [row.name for row in self.per_class if not row.images]

    @model_validator(mode="after")
    def clear_undefined_metrics(self) -> Self:
        """Clear the metrics that depend on false positives, which absent classes cannot produce."""
        if self.missing_classes:
            self.macro_precision = self.macro_f1 = self.macro_auc = None
            self.intervals = self.intervals | {"macro_precision": None, "macro_f1": None}
            cleared = dict.fromkeys(["precision", "f1", "auc"])
            self.per_class = [row.model_copy(update=cleared) for row in self.per_class]
        return self


class AbstentionResult(BaseModel):
    """How often the stored model withheld a label, and how often the labels it gave were wrong."""

    target_error: float
    rate: Estimate
    answered_count: int
    error: Estimate


class ExternalReport(Analyses):
    """A stored model on another dataset."""

    method: str
    classes: list[str]
    grouped: bool
    test: ExternalScore
    binary: Binary | None
    breakdowns: dict[str, list[Stratum]]
    #: Fractions of the scored images. The score includes them, as if they had been labelled.
    unsure: float
    unfamiliar: float
    #: Image counts of the classes that the model does not know. They are not scored.
    unknown_classes: dict[str, int]
    #: Files that the model was trained on, or copies of them. They are not scored.
    seen_in_training: list[str]
    #: Other files of the training data's patients or studies. They are not scored.
    shared_patient_files: list[str] = []
    #: Whether all, some or none of the patient ids were compared with the training data's.
    patient_check: Literal["complete", "partial", "none"] = "none"
    #: The model's classes without a scored image. If there are any, the validation is partial.
    missing_classes: list[str] = []
    #: Images whose values cannot be mapped to the model's scale. They get no label and no score.
    scale_mismatch_count: int = 0
    roc: list[RocCurve] = []
    #: These are None in a report from before they existed.
    reliability: Reliability | None = None
    abstention: AbstentionResult | None = None
    ordinal: OrdinalScores | None = None
    findings: FindingScores | None = None
    #: Each scored image. It is stored apart from the report.
    scored_images: ScoredImages | None = Field(None, exclude=True, repr=False)
