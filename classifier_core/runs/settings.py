"""The settings that, with the data, determine a run's result."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.analysis_settings import AnalysisSettings
from classifier_core.methods import load_method_class
from classifier_core.methods.base import Method
from classifier_core.plugins import PluginError
from classifier_core.runs.cohort import Condition

MAX_FOLDS = 100
MAX_CONDITIONS = 20


class InvalidSettingError(PatchlensError, ValueError):
    """``setting`` names the invalid setting, or is None if a combination is invalid."""

    def __init__(self, setting: str | None, reason: str) -> None:
        super().__init__(f"{setting}: {reason}" if setting else reason)
        self.setting, self.reason = setting, reason

    @classmethod
    def from_validation_error(cls, error: ValidationError) -> Self:
        """Describe the first problem of ``error``."""
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            reason = "This method has no such setting"
        return cls(str(problem["loc"][0]) if problem["loc"] else None, f"{reason}.")


class RunSettings(AnalysisSettings):
    model_config = ConfigDict(frozen=True, extra="forbid")

    method: str = Field(default="fusion", title="Method", description="The method to train.")
    options: dict[str, Any] = Field(
        default_factory=dict, title="Options", description="The method's own settings."
    )
    where: tuple[str, ...] = Field(
        default=(),
        max_length=MAX_CONDITIONS,
        title="Cohort",
        description="Use only the images that meet this condition on a column, such as "
        "sex=female, age>=18 or view=PA|AP.",
    )
    target_column: str | None = Field(
        default=None,
        title="Column to predict",
        description="Take the classes from this column, in place of the dataset's labels.",
    )
    positive_class: str | tuple[str, ...] | None = Field(
        default=None,
        title="Positive class",
        description="One class or several against the rest, with sensitivity, specificity and AUC.",
    )
    positive_name: str | None = Field(
        default=None,
        min_length=1,
        max_length=80,
        title="Name of the positive class",
        description="What to call the positive classes together, such as malignant.",
    )
    ordinal: bool = Field(
        default=False,
        title="Ordered grades",
        description="The classes are numbered grades. Adds weighted kappa.",
    )
    grades: tuple[str, ...] = Field(
        default=(),
        title="Order of the grades",
        description="Grades that are not numbers, from lowest to highest. Adds weighted kappa.",
    )
    multi_label: bool = Field(
        default=False,
        title="Labels list several findings",
        description="As in effusion|mass. Each finding gets a probability and an AUC.",
    )
    findings: tuple[str, ...] = Field(
        default=(),
        title="Columns of findings",
        description="Columns of 0 and 1, one for each finding. Each gets a probability and an AUC.",
    )
    folds: int = Field(
        default=5,
        ge=2,
        le=MAX_FOLDS,
        title="Validation folds",
        description="Each fold holds out whole patients or specimens.",
    )
    leave_one_group_out: bool = Field(
        default=False,
        title="Leave one group out",
        description=f"One validation fold for each patient or specimen, up to {MAX_FOLDS}.",
    )
    leave_one_out_by: str | None = Field(
        default=None,
        title="Hold out in turn",
        description="One validation fold for each value of this column, such as each site.",
    )
    paper_folds: int = Field(
        default=10,
        ge=2,
        le=MAX_FOLDS,
        title="Paper-protocol folds",
        description="Random folds of images, as the papers use.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**31,
        title="Seed",
        description="The same data and seed give the same result.",
    )
    target_error: float = Field(
        default=0.05,
        gt=0,
        le=0.5,
        title="Target error",
        description="The share of each label's answers that may be wrong; the model calls the "
        "rest unsure.",
    )
    target_sensitivity: float | None = Field(
        default=None,
        ge=0.5,
        lt=1,
        title="Target sensitivity",
        description="The share of the positive class to catch. The model then "
        "says “refer” or “no sign of”, never unsure.",
    )
    find_objects: bool = Field(
        default=True,
        title="Learn to find objects",
        description="If the dataset has boxes, also learn to find and count them in whole fields.",
    )
    test_column: str | None = Field(
        default=None,
        title="Test column",
        description="A column of the label table, such as the site, that marks a test set.",
    )
    test_values: tuple[str, ...] = Field(
        default=(),
        title="Test values",
        description="Images with these values in that column are never trained on.",
    )

    aggregation: Literal["mean", "max"] = Field(
        default="mean",
        title="Combine a patient's images by",
        description="The mean of their probabilities, or the most suspicious image. The stored "
        "model uses the same rule.",
    )
    learning_curve: bool = Field(
        default=False,
        title="Learning curve",
        description="Also train on an eighth, a quarter and half of the patients. It takes up to "
        "twice as long.",
    )

    _method: Method | None = PrivateAttr(None)

    @field_validator("method")
    @classmethod
    def _validate_method(cls, name: str, info: ValidationInfo) -> str:
        if not _is_stored(info):
            try:
                load_method_class(name)
            except PluginError as error:
                raise ValueError(str(error)) from error
        return name

    @field_validator("where", "grades", "findings", "test_values", mode="before")
    @classmethod
    def _wrap_single_value(cls, values: object) -> object:
        return (values,) if isinstance(values, str) else values

    @field_validator("where")
    @classmethod
    def _normalize_conditions(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(Condition.parse(text)) for text in texts)

    @field_validator("positive_class")
    @classmethod
    def _unwrap_single_class(cls, names: str | tuple[str, ...] | None) -> object:
        return (names or None) if isinstance(names, str | None) or len(names) != 1 else names[0]

    @property
    def positive_classes(self) -> tuple[str, ...]:
        """The dataset's classes that are positive. The run's own is ``Run.positive_class``."""
        names = self.positive_class
        return (names,) if isinstance(names, str) else names or ()

    @model_validator(mode="after")
    def _validate_combination(self, info: ValidationInfo) -> Self:
        if not _is_stored(info):
            self.build_method()
        if self.target_sensitivity is not None and self.positive_class is None:
            raise ValueError("A target sensitivity needs a positive class.")
        if self.positive_name and self.positive_class is None:
            raise ValueError("A name for the positive class needs a positive class.")
        kinds = (
            self.positive_class,
            self.ordinal or self.grades,
            self.multi_label or self.findings,
        )
        if sum(map(bool, kinds)) > 1:
            raise ValueError("Choose one target: a positive class, ordered grades or findings.")
        if self.findings and self.target_column:
            raise ValueError("Give either columns of findings or a column to predict.")
        if self.leave_one_out_by and self.leave_one_group_out:
            raise ValueError("Hold out either each group or each value of a column.")
        if (self.test_column is None) != (not self.test_values):
            raise ValueError("To hold out a test set, give both a column and its values.")
        return self

    def build_method(self) -> Method:
        return self._method or load_method_class(self.method).model_validate(self.options)

    def override(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy with ``values``. Raises ``InvalidSettingError``.

        A method's options may be keys of ``values`` or of ``values["options"]``. They are added to
        the current options, unless the method changes.
        """
        fields = type(self).model_fields
        merged = self.model_dump() | {name: values[name] for name in values if name in fields}
        merged["options"] = {
            **(self.options if merged["method"] == self.method else {}),
            **values.get("options", {}),
            **{name: value for name, value in values.items() if name not in fields},
        }
        try:
            return self.model_validate(merged)
        except ValidationError as error:
            raise InvalidSettingError.from_validation_error(error) from error

    def with_method(self, method: Method) -> Self:
        """Return a copy whose ``build_method`` returns ``method`` itself, in this process."""
        options = method.model_dump(mode="json")
        settings = self.model_copy(update={"method": method.name, "options": options})
        settings._method = method
        return settings

    def with_explicit_options(self) -> Self:
        """Return a copy with every option set, so that changed defaults cannot alter a repeat."""
        return self.model_copy(update={"options": self.build_method().model_dump(mode="json")})


def _is_stored(info: ValidationInfo) -> bool:
    """Return whether these are an existing run's settings, which must open without its plug-in."""
    return bool(info.context and info.context.get("stored"))
