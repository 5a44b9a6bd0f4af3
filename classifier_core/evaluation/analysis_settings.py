"""The settings of the analyses that are computed from held-out predictions."""

from pydantic import BaseModel, ConfigDict, Field

from classifier_core.errors import PatchlensError

MAX_COLUMNS = 20


class AnalysisError(PatchlensError, ValueError):
    """An analysis names an unknown column or class, or the data cannot support it."""


class AnalysisSettings(BaseModel):
    """None of these affects training, so each can also be chosen after a run."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    by: tuple[str, ...] = Field(
        default=(),
        max_length=MAX_COLUMNS,
        title="Subgroups",
        description="Columns to score subgroups by. Numbers are cut at their quartiles, or where "
        "you say: age:40,60.",
    )
    score_by: tuple[str, ...] = Field(
        default=(),
        max_length=MAX_COLUMNS,
        title="Also score by",
        description="Columns that name an eye, lesion or clip, whose images get one score.",
    )
    readers: tuple[str, ...] = Field(
        default=(),
        max_length=MAX_COLUMNS,
        title="Readers and other scores",
        description="Columns with a reader's calls, or with a score that is higher for positives.",
    )
    baseline_columns: tuple[str, ...] = Field(
        default=(),
        max_length=MAX_COLUMNS,
        title="Without the image",
        description="Columns, such as age and sex, to predict from without the image.",
    )
    prevalence: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        title="Prevalence",
        description="Also give the predictive values at this fraction of positives, such as 0.02.",
    )


class AnalysisRequest(AnalysisSettings):
    """The settings of an analysis of finished predictions."""

    positive_class: tuple[str, ...] = Field(
        default=(),
        title="Positive classes",
        description="The classes to score against the rest. By default, those of the model.",
    )
