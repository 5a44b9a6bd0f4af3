"""The declared contents of a run's directory: its request, its plan and each step's output."""

from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Self,
    TypedDict,
    is_typeddict,
)

from pydantic import BaseModel, ConfigDict

from classifier_core.arrays import Array
from classifier_core.detection.scores import FieldOutcome
from classifier_core.format_migrations.runs import migrate_request
from classifier_core.inference.adaptation import AdaptationChanges
from classifier_core.inference.provenance import History
from classifier_core.inference.target import Target
from classifier_core.methods.base import FitDetails, MethodOutput, Predictor
from classifier_core.runs import stages
from classifier_core.runs.partition import RunPartition
from classifier_core.runs.settings import RunSettings
from classifier_core.serialization import check_keys

# Reading a run's results must not load the compiled kernels that these modules import.
if TYPE_CHECKING:
    from classifier_core.datasets.duplicates.fingerprints import Fingerprints
    from classifier_core.detection.framing import Framing
    from classifier_core.inference.ood import OodDetector

#: ``Annotated[dict, cls]`` is an instance of ``cls`` that is stored as a dict of its fields.
_Details = Annotated[dict[str, Any], FitDetails]


class AdaptationRequest(BaseModel):
    changes: AdaptationChanges
    #: The base model's target, if the adapted model has the same classes.
    target: Target | None
    #: The base model's, which the adapted model's file keeps.
    intended_use: str = ""


class BaseModelFile(NamedTuple):
    """The model that an adaptation starts from."""

    path: Path
    request: AdaptationRequest


class RunRequest(BaseModel):
    """``run.json``."""

    model_config = ConfigDict(extra="forbid")

    format_version: int
    settings: RunSettings
    history: History
    synthetic: bool
    #: Set if the method had to fall back when the run started.
    fallback_notice: str | None = None
    #: What the labels in ``dataset.json`` were derived by.
    target: Target | None = None
    adaptation: AdaptationRequest | None = None

    @classmethod
    def from_stored(cls, document: dict[str, Any]) -> Self:
        """Validate the JSON of a request of any format."""
        return cls.model_validate(migrate_request(document), context={"stored": True})


class RunPlan(TypedDict):
    """``plan.zip``."""

    split: RunPartition
    #: The validation fold of each training row.
    folds: Array


class FoldOutput(TypedDict):
    prediction: MethodOutput
    details: _Details
    #: Kept only if the run counts objects in held-out fields.
    predictor: Predictor | None


class PaperOutput(TypedDict):
    prediction: MethodOutput
    details: _Details


class FinalOutput(TypedDict):
    #: None if it cannot be stored, for the reason in ``no_model_reason``.
    predictor: Predictor | None
    no_model_reason: NotRequired[str | None]
    details: _Details
    test: MethodOutput | None


class ImageIndexOutput(TypedDict):
    ood_detector: "OodDetector"
    framing: "Framing"
    fingerprints: "Fingerprints"


class ReportOutput(TypedDict):
    """The predicted class indices and the probabilities of the held-out rows."""

    validation: tuple[Array, Array]
    test: NotRequired[tuple[Array, Array]]
    #: In a multi-label run, each finding's probabilities, by "validation" or "test".
    findings: NotRequired[dict[str, dict[str, Array]]]


#: The type in ``steps/NAME/output.zip``, by the kind of step.
STEP_OUTPUTS: dict[str, Any] = {
    stages.PREPARE: "Preprocessor",
    stages.EXTRACT: None,
    stages.FOLD: FoldOutput,
    stages.PAPER: PaperOutput,
    stages.FINAL: FinalOutput,
    stages.INDEX_IMAGES: ImageIndexOutput,
    stages.DETECTOR: "ObjectDetector | None",
    stages.FIELDS: list[Annotated[dict[str, Any], FieldOutcome]],
    stages.REPORT: ReportOutput,
}


def check_step_output(step: stages.Step, output: Any) -> Any:
    """Return ``output`` if it has the declared keys. Storable objects check their own fields."""
    if is_typeddict(declaration := STEP_OUTPUTS[step.kind]):
        check_keys(f"The output of step {step.name!r}", output, declaration)
    return output
