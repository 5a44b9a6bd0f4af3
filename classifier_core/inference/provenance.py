"""The record of the data and the software that produced a model."""

from typing import Any, Literal

from pydantic import BaseModel


class History(BaseModel):
    """What the researcher did before this run, which a reader of its score should know."""

    #: The number of runs on the dataset, including this one. None outside the site.
    runs_tried: int | None = None
    #: How many runs were started together with this one, counting it.
    batch_size: int = 1
    #: The labels changed among the images that an earlier run on this dataset had scored.
    labels_changed: int = 0
    #: None where it was not counted: in format 1, and outside the site.
    images_excluded_after_result: int | None = None
    #: These two are counted from the dataset when the run is made.
    images_left_out: int = 0
    files_rejected: int = 0


class Exclusion(BaseModel):
    reason: str
    count: int


class FlowStep(BaseModel):
    """One box of the participant flow. "validation" and "test" both follow "cohort"."""

    stage: Literal["files", "images", "cohort", "validation", "test"]
    title: str
    #: Files at the first stage, and images at the others.
    count: int
    #: The distinct patient or specimen ids. None if there are none.
    patient_count: int | None = None
    #: What was removed between the previous step and this one, in the previous step's unit.
    exclusions: list[Exclusion] = []


class Cohort(BaseModel):
    """How the researcher edited the images and classes that the run used."""

    #: The fields of ``Margins``, or None if the images were used whole.
    margins: dict[str, Any] | None = None
    #: For each class that was renamed or merged, the classes as read that it consists of.
    class_sources: dict[str, list[str]] = {}
    excluded_classes: list[str] = []
    #: The images of ``excluded_classes``. ``History.images_left_out`` includes them.
    excluded_class_image_count: int = 0
    relabelled_count: int = 0
    #: Whether DICOM study identifiers kept images in one fold.
    has_dicom_studies: bool = False
    #: The names of the datasets, if the run combined several.
    datasets: list[str] = []
    #: Empty in reports of earlier releases.
    flow: list[FlowStep] = []


class LabelCounts(BaseModel):
    """How the labels of a run's training and test images were obtained."""

    imported: int
    #: Entered without a suggestion, for images of the random sample.
    random: int
    #: Entered for images that a model or a person selected.
    entered: int
    accepted: int
    #: The dataset's images that a person could not classify. They have no label.
    undecided: int
    #: How many of ``random`` are test images.
    random_in_test: int
    #: Whether the test set gives the headline, since only its labels are unbiased.
    is_test_headline: bool

    @property
    def is_biased(self) -> bool:
        """Whether the training images may be no fair sample to cross-validate on."""
        return bool(self.entered or self.accepted or self.random_in_test)


class Provenance(BaseModel):
    #: A hash of the pixels, labels, groups and split that the run used.
    fingerprint: str
    versions: dict[str, str]
    history: History
    #: The patients or specimens in the cross-validation. None if unknown or not recorded.
    patient_count: int | None = None
    #: None if every label was imported.
    labels: LabelCounts | None = None
