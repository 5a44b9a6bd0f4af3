"""The schemas of scores. All values are fractions."""

from pydantic import BaseModel, computed_field

from classifier_core.evaluation.intervals import Interval


class Estimate(BaseModel):
    """A score with its 95% confidence interval."""

    value: float | None
    #: None if too few groups lie behind the value.
    interval: Interval | None


class ClassScore(BaseModel):
    name: str
    images: int
    groups: int
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None
    #: The interval of the recall. None if the class has too few groups: show ``groups`` instead.
    interval: Interval | None

    @property
    def sensitivity(self) -> Estimate:
        return Estimate(value=self.recall, interval=self.interval)


class Score(BaseModel):
    images: int
    groups: int
    accuracy: float
    balanced_accuracy: float
    macro_precision: float
    macro_f1: float
    macro_auc: float | None
    #: For ``accuracy``, ``balanced_accuracy``, ``macro_precision`` and ``macro_f1``.
    intervals: dict[str, Interval | None]
    #: Rows are true classes.
    confusion: list[list[int]]
    per_class: list[ClassScore]

    def get_estimate(self, measure: str) -> Estimate:
        """Return ``measure``, a key of ``intervals``, with its interval."""
        return Estimate(value=getattr(self, measure), interval=self.intervals[measure])


class RocCurve(BaseModel):
    """The one-against-rest ROC curve of the class ``name``."""

    name: str
    auc: float
    false_positive_rates: list[float]
    true_positive_rates: list[float]


class ReliabilityBin(BaseModel):
    confidence: float
    accuracy: float
    images: int


class Reliability(BaseModel):
    brier: float
    expected_calibration_error: float
    bins: list[ReliabilityBin]


class Diagnostic(BaseModel):
    sensitivity: Estimate
    specificity: Estimate
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate


class Binary(BaseModel):
    """A two-class result, scored as a diagnostic test for ``positive_class``."""

    positive_class: str
    prevalence: float
    auc: Estimate
    #: With the method's own decision.
    decision: Diagnostic
    target_sensitivity: float | None
    #: With the stored model's rule. Its cut-off was chosen on the validation predictions.
    at_target: Diagnostic | None
    #: The stored model's cut-off on the positive class's probability.
    cut_off: float | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def sensitivity(self) -> Estimate:
        """With the stored model's rule."""
        return (self.at_target or self.decision).sensitivity

    @computed_field  # type: ignore[prop-decorator]
    @property
    def specificity(self) -> Estimate:
        return (self.at_target or self.decision).specificity


class Stratum(BaseModel):
    """The scores of the subgroup whose column has ``value``."""

    value: str
    images: int
    groups: int
    accuracy: Estimate
    #: Has no value if the subgroup holds only one class.
    balanced_accuracy: Estimate
