"""The schema of ``study.json``: what a manuscript needs to know beside ``report.json``."""

import datetime

from pydantic import BaseModel, Field

from classifier_core.evaluation.calibration_curve import CalibrationCurve
from classifier_core.evaluation.scores import RocCurve
from classifier_core.inference.provenance import FlowStep
from classifier_core.methods.base import ResultTable

STUDY_FILE = "study.json"
CROSS_VALIDATION, TEST_SET = "Cross-validation", "Test set"


class RunOrigin(BaseModel):
    """What identifies a run to a reader."""

    dataset_name: str = ""
    run_name: str = ""
    #: The run's id on the site.
    run_id: int | None = None
    date: datetime.date = Field(default_factory=datetime.date.today)

    def describe_run(self) -> str:
        """Return a line such as "Dataset skin · Run adults #3 · 8 January 2027"."""
        run = f"{self.run_name} {f'#{self.run_id}' if self.run_id else ''}".strip()
        parts = [
            self.dataset_name and f"Dataset {self.dataset_name}",
            run and f"Run {run}",
            f"{self.date.day} {self.date:%B %Y}",
        ]
        return " · ".join(filter(None, parts))


class ScoredSubset(BaseModel):
    """The curves of the cross-validated predictions, or of the test set."""

    title: str
    roc: list[RocCurve]
    #: None without a positive class.
    calibration: CalibrationCurve | None


class Study(BaseModel):
    origin: RunOrigin
    flow: list[FlowStep]
    #: Table 1.
    characteristics: ResultTable
    subsets: list[ScoredSubset]
    #: Noun phrases for where the labels and the groups were read from.
    label_source: str
    group_source: str
    #: The (width, height) of the scored images with the fewest and the most pixels.
    size_range: tuple[tuple[int, int], tuple[int, int]]
    #: The titles of the dataset audit's warnings.
    audit_warnings: list[str]
