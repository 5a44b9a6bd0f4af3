"""The schema of ``report.json``. All scores are fractions."""

from typing import Any

from pydantic import BaseModel

from classifier_core.classifiers.base import Tuning
from classifier_core.detection.scores import FieldScores
from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.evaluation.scores import Binary, Reliability, RocCurve, Score, Stratum
from classifier_core.evaluation.screening import Screening
from classifier_core.evaluation.verdict_validation import VerdictValidation
from classifier_core.inference.adaptation import Adaptation
from classifier_core.inference.card import Card
from classifier_core.inference.provenance import Cohort, Provenance
from classifier_core.inference.target import FindingScores, OrdinalScores, SiteScores, Target
from classifier_core.methods.base import FitDetails, IncaCurve, ResultTable


class PartResult(BaseModel):
    """One layer, classifier or vote of a method."""

    name: str
    validation: Score
    paper_protocol: Score
    #: From the stored model's fit.
    tuning: Tuning | None
    roc: list[RocCurve]
    #: The name of the figure of its ROC curves, if it has one.
    figure: str | None


class ExcludedImage(BaseModel):
    file: str
    reason: str


class Report(Analyses):
    #: The format in which the run wrote its report.
    format_version: int
    method: str
    title: str
    classes: list[str]
    #: The run's settings, with every option of the method spelt out.
    settings: dict[str, Any]
    #: Whether every training image had a patient or specimen id. If not, the score is per image.
    grouped: bool
    #: How many of them had one. None in format 1.
    images_with_patient_id: int | None = None
    #: Trained on generated images, so that its scores say nothing about real ones.
    synthetic: bool = False
    #: Whether the method used a backbone, and if it was unavailable, why and how to install it.
    pretrained: bool = False
    fallback_notice: str | None = None
    cohort: Cohort = Cohort()
    #: None if the classes are the dataset's labels.
    target: Target | None = None
    #: The effective fold counts, which may be lower than the settings.
    folds: int
    paper_folds: int

    validation: Score
    paper_protocol: Score
    test: Score | None = None
    #: One verdict for each patient or specimen, where each carries one label.
    #: One without a verdict counts as wrong, and is in no cell of the confusion matrix.
    per_group: Score | None = None
    groups_without_verdict: int | None = None
    #: The rule behind ``per_group``. None for a model that was validated with a majority of labels.
    verdicts: VerdictValidation | None = None
    #: Why ``per_group`` is None.
    no_verdict_reason: str | None = None
    #: Patients or specimens with several true classes, which ``per_group`` leaves out.
    mixed_group_count: int = 0
    test_analyses: Analyses | None = None
    ordinal: OrdinalScores | None = None
    test_ordinal: OrdinalScores | None = None
    findings: FindingScores | None = None
    test_findings: FindingScores | None = None
    sites: SiteScores | None = None
    #: Set if the run adapted a stored model.
    adaptation: Adaptation | None = None
    parts: list[PartResult]
    roc: list[RocCurve]
    reliability: Reliability
    abstention: Abstention
    #: None for a model that was stored without calibration data.
    prediction_sets: PredictionSets | None = None
    #: If set, this rule decides every result, and the model never abstains.
    screening: Screening | None = None
    #: Why ``screening`` is None although the run had a target sensitivity.
    no_screening_reason: str | None = None
    binary: Binary | None = None
    test_binary: Binary | None = None
    #: By the name of a column of the label table.
    breakdowns: dict[str, list[Stratum]]
    #: The scores of the detector and classifier together, on held-out whole fields.
    fields: FieldScores | None = None
    #: Set if the target error was changed after training. ``fields`` was measured at this one.
    training_target_error: float | None = None

    #: What the stored model's fit chose, and which part won under the paper protocol.
    details: FitDetails
    paper_choice: str | None
    #: The parts whose solver stopped at its step limit under the paper protocol.
    paper_unconverged: list[str] = []
    inca: IncaCurve | None = None
    fold_inca: list[IncaCurve] = []
    tables: list[ResultTable]
    paper_tables: list[ResultTable]

    #: Why the run stored no model, or None if it stored one.
    no_model_reason: str | None = None
    left_out: list[ExcludedImage]
    provenance: Provenance
    #: Computing time in seconds, by stage title.
    seconds: dict[str, float]
    #: Captions, by the name of the file in ``figures/``.
    figures: dict[str, str] = {}

    def to_card(self) -> Card:
        """Return the part of the report that a model file holds: no file or patient names."""
        values = {
            name: value
            for name, value in self
            if name in Card.model_fields and name != "format_version"
        }
        if self.fields:
            values["fields"] = self.fields.model_copy(update={"specimens": []})
        return Card(options=self.settings["options"], **values)
