"""The schema of the analyses that runs and external validations share."""

from pydantic import BaseModel

from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.evaluation.calibration_curve import CalibrationCurve
from classifier_core.evaluation.clinical_utility import NetBenefit, PredictiveValues
from classifier_core.evaluation.comparators import Comparator
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.subgroups import Subgroup
from classifier_core.evaluation.units import UnitScore
from classifier_core.evaluation.verdicts import Aggregation


class LearningPoint(BaseModel):
    """The validation score with ``fraction`` of each fold's training groups."""

    fraction: float
    #: Means over the folds.
    group_count: int
    image_count: int
    balanced_accuracy: Estimate


class Analyses(BaseModel):
    """Every field is empty in a report from before it existed."""

    #: What was asked for, with the positive classes that were used.
    analysis_settings: AnalysisRequest = AnalysisRequest()
    #: Where the groups came from, such as "column:lesion_id". It decides what they are called.
    group_from: str = ""
    #: All the scored images, for reference.
    overall: Subgroup | None = None
    #: By column.
    subgroups: dict[str, list[Subgroup]] = {}
    unit_scores: list[UnitScore] = []
    #: How the stored model combines a patient's images. None if it gives no verdicts.
    deployed_aggregation: Aggregation | None = None
    comparators: list[Comparator] = []
    metadata_baseline: Comparator | None = None
    #: Whether ``metadata_baseline`` used the folds that validated the model.
    has_validation_folds: bool = False
    decision_curve: list[NetBenefit] = []
    calibration_curve: CalibrationCurve | None = None
    predictive_values: list[PredictiveValues] = []
    learning_curve: list[LearningPoint] = []
    #: Why something could not be computed, by the name of its field.
    analysis_notes: dict[str, list[str]] = {}

    def get_analysis_fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in Analyses.model_fields}
