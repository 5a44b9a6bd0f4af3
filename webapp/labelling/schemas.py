"""The JSON that the labelling page and the API both exchange."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from classifier_core.datasets.choices import MAX_CLASS_NAME

MAX_CHANGE_COUNT = 10_000
ImageId = Annotated[str, Field(max_length=64)]
ClassName = Annotated[str, Field(max_length=MAX_CLASS_NAME, pattern=r"^[^\x00]*$")]


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewLabel(_Input):
    image_id: ImageId
    label: ClassName | None = Field(
        description="A class, an empty string for “cannot tell”, or null to withdraw the label."
    )
    origin: Literal["entered", "accepted", "random"] = Field(
        "entered",
        description="`accepted` for a suggestion; `random` for one of `test_images`, in order.",
    )


class NewLabels(_Input):
    labels: list[NewLabel] = Field(max_length=MAX_CHANGE_COUNT)
    overwrite: bool = Field(False, description="Also replace imported labels, and other people's.")


class UnsavedLabel(BaseModel):
    image_id: str
    reason: str


class ClassCount(BaseModel):
    name: str
    image_count: int


class LabelCounts(BaseModel):
    classes: list[ClassCount]
    labelled_count: int
    undecided_count: int = Field(description="The images marked as “cannot tell”.")
    remaining_count: int
    test_count: int = Field(description="The labelled images of the random test sample.")


class SavedLabels(BaseModel):
    conflicts: list[UnsavedLabel] = Field(description="The labels that were not saved.")
    counts: LabelCounts


class ClassEdit(_Input):
    action: Literal["add", "rename", "remove"]
    names: list[ClassName] = Field(
        min_length=1, max_length=100, description="To rename, the old name and the new one."
    )


class QueueQuery(_Input):
    count: int = Field(36, ge=1, le=500)
    held_ids: list[ImageId] = Field(
        [], max_length=MAX_CHANGE_COUNT, description="Images that are not to be requested again."
    )
    has_test_sample: bool = True


class Suggestion(BaseModel):
    label: str
    probability: float


class RequestedImage(BaseModel):
    image_id: str
    file: str
    digest: str
    suggestion: Suggestion | None = None


class SampleScore(BaseModel):
    balanced_accuracy: float
    interval: tuple[float, float] | None
    image_count: int


class FeatureProgress(BaseModel):
    job_id: int | None
    status: str
    progress: float
    time_left: str
    error: str


class LabelQueue(BaseModel):
    images: list[RequestedImage] = Field(description="The most informative first.")
    test_images: list[RequestedImage] = Field(
        description="The next of the random test sample. They never have a suggestion."
    )
    held_suggestions: dict[str, Suggestion] = Field(description="For `held_ids`.")
    score: SampleScore | None = Field(description="Of the suggestions, on the test sample.")
    features: FeatureProgress | None = Field(description="Null once suggestions are available.")
    counts: LabelCounts
