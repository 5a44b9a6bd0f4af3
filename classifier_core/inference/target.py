"""The schemas of what a run predicts, and of the scores that only some targets have."""

from pydantic import BaseModel

from classifier_core.evaluation.scores import Binary, Estimate, Score


class Target(BaseModel):
    """How a run derived its classes from a dataset. External validation derives them alike."""

    #: The metadata column that holds the classes, or None for the dataset's labels.
    column: str | None = None
    #: For each of two merged classes, the positive one first, the values that it consists of.
    merged_classes: dict[str, list[str]] = {}
    #: The classes of an ordinal target, from lowest to highest.
    grades: list[str] = []
    #: The findings of a multi-label target.
    findings: list[str] = []
    #: Whether each finding is a column of 0 and 1. If not, the labels or ``column`` list them.
    has_finding_columns: bool = False
    #: The finding that defines the two classes. None if they are "any finding" and "no finding".
    main_finding: str | None = None

    @property
    def keeps_labels(self) -> bool:
        """Whether the run's classes are the dataset's labels."""
        return not (self.column or self.merged_classes or self.findings)

    @property
    def finding_classes(self) -> tuple[str, str]:
        """The positive and the negative class of a multi-label target."""
        name = self.main_finding
        return (name, f"no {name}") if name else ("any finding", "no finding")

    @property
    def positive_class(self) -> str | None:
        return self.finding_classes[0] if self.findings else next(iter(self.merged_classes), None)


class OrdinalScores(BaseModel):
    """The agreement of predicted with true grades, which are taken as equally spaced."""

    quadratic_kappa: Estimate
    linear_kappa: Estimate
    #: The fraction of images that are at most one grade off.
    within_one_grade: Estimate


class FindingScore(BaseModel):
    name: str
    #: The images for which the finding is recorded as present or absent.
    images: int
    positive_images: int
    positive_groups: int
    #: Has no value if the finding is present in all of the images or in none.
    auc: Estimate


class FindingScores(BaseModel):
    per_finding: list[FindingScore]
    macro_auc: float | None


class SiteScore(BaseModel):
    """The result on the images with ``value``, of a fit on the other values."""

    value: str
    score: Score
    #: None without patient ids. ``score.groups`` is lower if copied images link patients.
    patient_count: int | None = None
    binary: Binary | None
    ordinal: OrdinalScores | None
    findings: FindingScores | None
    #: The site's classes that no other site has, so that its fit could not learn them.
    unseen_classes: list[str]
    #: The images of other sites that its fit left out, because they share a group with this one.
    withheld_images: int


class SiteScores(BaseModel):
    """Leave-one-out validation by ``column``. ``Report.validation`` is the pooled result."""

    column: str
    per_site: list[SiteScore]
