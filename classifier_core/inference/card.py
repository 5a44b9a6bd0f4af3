"""The model card: metadata that is read without loading the model. It names no file or patient."""

from typing import Any, Self

from pydantic import BaseModel

from classifier_core.detection.scores import FieldScores
from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.evaluation.scores import Binary, Score
from classifier_core.evaluation.screening import Screening
from classifier_core.evaluation.verdict_validation import VerdictValidation
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.format_migrations.reports import migrate_card
from classifier_core.inference.adaptation import Adaptation
from classifier_core.inference.decision_rule import DecisionRule
from classifier_core.inference.provenance import Provenance
from classifier_core.inference.target import FindingScores, OrdinalScores, Target
from classifier_core.serialization import check_fields


class Card(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str
    title: str
    options: dict[str, Any]
    classes: list[str]
    #: Whether every training image had a patient or specimen id. If not, scores are per image.
    grouped: bool
    #: How many of them had one. None in format 1.
    images_with_patient_id: int | None = None
    #: It also gives the numbers of training images and groups.
    validation: Score
    paper_protocol: Score
    test: Score | None
    #: Present only if each training specimen carried one label, so that a verdict makes sense.
    per_group: Score | None
    #: The rule behind ``per_group``. None for a model that was validated with a majority of labels.
    verdicts: VerdictValidation | None = None
    binary: Binary | None
    #: Present only if the model was trained from boxes, and so has a detector.
    fields: FieldScores | None
    abstention: Abstention
    #: None for a model that was stored without calibration data.
    prediction_sets: PredictionSets | None = None
    #: If set, this rule decides every result, and the model never abstains.
    screening: Screening | None = None
    #: None if the classes are the dataset's labels, in no order.
    target: Target | None = None
    ordinal: OrdinalScores | None = None
    findings: FindingScores | None = None
    #: Set if the model was adapted from another.
    adaptation: Adaptation | None = None
    provenance: Provenance
    #: Trained on generated images, so that its predictions mean nothing for real ones.
    synthetic: bool = False
    intended_use: str = ""

    @classmethod
    def from_stored(cls, document: dict[str, Any]) -> Self:
        """Validate the JSON of a card of any format. It must have exactly the declared fields."""
        document = migrate_card(document)
        check_fields("The model card", document, cls.model_fields)
        return cls.model_validate(document)

    def build_decision_rule(self) -> DecisionRule:
        abstention = self.abstention.find_rule()
        return DecisionRule(self.classes, abstention, self.prediction_sets, self.screening)
