"""The ``Method`` interface: settings, label-free feature extractors, and a fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from classifier_core.arrays import Array
from classifier_core.classifiers.base import ClassifierOutput, Tuning
from classifier_core.features.extractor import Extractor
from classifier_core.features.table import Features
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable


@dataclass(frozen=True)
class TrainingSet:
    """The input of ``Method.fit``. Every array has one entry per row of ``features``."""

    features: Features
    #: Class indices, 0..n_classes - 1. A class may be missing, here or from an inner fold.
    labels: Array
    n_classes: int
    #: Group indices; a group shares a fold. Under the paper protocol each row is its own group.
    groups: Array
    #: The inner fold, from 0, in which each row is held out.
    folds: Array
    seed: int
    #: The kept columns of the label table, as text, by lower-case name.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    progress: Progress = ignore_progress
    #: Whether ``FitResult.predictor`` is needed. If not, the fit on all rows may be skipped.
    refit: bool = True
    #: The objective of weighting, selection, tuning and voting: balanced accuracy if true, and
    #: plain accuracy, by which the paper protocol is scored, if false.
    balance_classes: bool = True
    #: Intermediate results that fits on the same rows and seed share; None if there are no others.
    cache: dict[Hashable, Any] | None = None
    #: In an adaptation: the model that it starts from, and unlabelled images of no held-out group.
    base: BasePredictor | None = None
    unlabelled: Features | None = None


@storable("method-output")
@dataclass(frozen=True)
class MethodOutput:
    """A method's uncalibrated predictions for n rows."""

    #: The predicted class indices, (n,).
    labels: Array
    #: (n, n_members, n_classes), from which probabilities are calibrated. Higher is likelier.
    #: They are finite, of order one, and mean the same in every fit of the same settings.
    scores: Array
    #: Each layer, classifier and vote by its display name. Every fit gives the same names.
    parts: dict[str, ClassifierOutput] = field(default_factory=dict)
    #: Further (n,) arrays for ``Method.build_tables``.
    extras: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def merge_outputs(cls, outputs: Sequence[MethodOutput], rows: Sequence[Array]) -> MethodOutput:
        """Concatenate ``outputs``, ordered by ``rows``, which holds each one's row indices."""
        order = np.argsort(np.concatenate(rows))

        def concatenate_rows(arrays: Iterable[Any]) -> Array:
            return np.concatenate(list(arrays))[order]

        parts = {
            name: ClassifierOutput(
                concatenate_rows(output.parts[name].labels for output in outputs),
                None
                if part.scores is None
                else concatenate_rows(output.parts[name].scores for output in outputs),
            )
            for name, part in outputs[0].parts.items()
        }
        extras = {
            name: concatenate_rows(output.extras[name] for output in outputs)
            for name in outputs[0].extras
        }
        labels = concatenate_rows(output.labels for output in outputs)
        return cls(labels, concatenate_rows(output.scores for output in outputs), parts, extras)


class Predictor(ABC):
    """A fitted method. Subclasses are storable and predict with plain numpy."""

    @abstractmethod
    def predict(self, features: Features) -> MethodOutput: ...

    @abstractmethod
    def export_features(self, features: Features) -> tuple[list[str], Array]:
        """Return the names and (n, n_selected) values of the features that it uses."""


@dataclass(frozen=True)
class BasePredictor:
    """The predictor of the model that an adaptation starts from."""

    predictor: Predictor
    #: For each class of the adaptation, its index in the base model, or -1.
    class_indices: Array


class ResultTable(BaseModel):
    """A small table for the result page. Floats are fractions, shown as percentages."""

    title: str
    columns: list[str]
    rows: list[list[str | int | float | None]]

    @property
    def ends_with_text(self) -> bool:
        """Whether the last column holds text, which is aligned left and may wrap."""
        return any(isinstance(row[-1], str) for row in self.rows)


class IncaCurve(BaseModel):
    """INCA's cross-validated error for each number of features, and the number chosen."""

    sizes: list[int]
    errors: list[float]
    chosen: int


class FitDetails(BaseModel):
    """What one fit chose, for the report."""

    #: The name of the part whose decision is the method's.
    chosen: str | None = None
    inca: IncaCurve | None = None
    #: By the name of the part.
    tuning: dict[str, Tuning] = {}
    #: The spatial density of the selected features: a grid over the image, scaled to 0..1.
    feature_map: list[list[float]] | None = None
    #: Text for the report about sample sizes and choices, by heading.
    facts: dict[str, str] = {}
    #: The parts whose solver stopped at its step limit.
    unconverged: list[str] = []


def format_settings(settings: Mapping[str, object]) -> str:
    """Format the hyperparameters that have a value, as in "kernel: cubic; box: 1"."""
    return "; ".join(
        f"{name.replace('_', ' ')}: {f'{value:.6g}' if isinstance(value, float) else value}"
        for name, value in settings.items()
        if value is not None
    )


def list_unconverged(tunings: Mapping[str, Tuning]) -> list[str]:
    return [name for name, tuning in tunings.items() if tuning.settings.get("converged") is False]


@dataclass(frozen=True)
class PaperLayout:
    """Which tables and figures a method's paper gives for its parts."""

    #: Part names by a singular noun, such as "layer". Each kind has its own table of scores.
    parts_by_kind: dict[str, list[str]]
    #: The parts that each get a confusion matrix.
    detailed_parts: Sequence[str] = ()
    #: Whether those parts get ROC curves too.
    has_roc_curves: bool = False
    #: Whether the paper's F1 is the harmonic mean of the mean precision and the mean recall.
    has_f1_of_means: bool = False


@dataclass(frozen=True)
class FitResult:
    #: None only if ``TrainingSet.refit`` was false.
    predictor: Predictor | None
    #: Out-of-fold predictions on the inner folds. Selection and tuning saw these rows, so their
    #: score is optimistic; on ungrouped folds it is the paper protocol's. It may have no rows
    #: if ``TrainingSet.refit`` was true.
    inner: MethodOutput
    details: FitDetails


def is_internal_field(field_info: FieldInfo) -> bool:
    """Return whether ``Method.resolve_options`` sets this option, so that users are not asked."""
    return SkipJsonSchema() in field_info.metadata


class Method(BaseModel, ABC):
    """A method's fields are its settings.

    The form, the API schema, the command's flags and the model file derive from them, so each is
    a bool, a bounded number, text, a Literal, or a tuple of numbers or Literals, and has a
    default, a title and a description. Validators refuse combinations that cannot work.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    title: ClassVar[str]
    #: One sentence, for choosing between methods.
    summary: ClassVar[str]
    citations: ClassVar[tuple[str, ...]]
    #: Whether its extractors take images with all their channels, and large ones downscaled.
    accepts_native_images: ClassVar[bool] = False
    #: Whether several fits may run at once in one process.
    has_thread_safe_fit: ClassVar[bool] = False

    @property
    def tolerates_tilt(self) -> bool:
        """Whether a slight tilt or zoom keeps its labels. If not, it gets a ``GeometryCheck``."""
        return False

    @abstractmethod
    def build_extractors(self) -> Sequence[Extractor]:
        """Return the feature extractors. Their block names must be distinct."""

    @abstractmethod
    def fit(self, training: TrainingSet) -> FitResult:
        """Fit to ``training``, making every data-dependent choice on its inner folds."""

    @abstractmethod
    def describe_settings(self) -> str:
        """Describe these settings in the past tense, for a paper's methods paragraph."""

    @abstractmethod
    def estimate_memory(self, n_images: int, n_classes: int) -> int:
        """Estimate the peak bytes of one fit, so that an oversized run is refused early."""

    def check_dependencies(self) -> None:
        """Raise ``UntrainableError`` if something that these settings need is not installed."""

    def resolve_options(
        self, median_side: float, progress: Progress = ignore_progress
    ) -> tuple[Self, str | None]:
        """Decide the options that depend on the installation or on the size of the images.

        A run stores them when it starts. ``median_side`` is of the images' longer sides, in pixels.
        Return the decided method, and a notice for the result if it had to fall back.
        """
        return self, None

    def build_tables(self, labels: Array, prediction: MethodOutput) -> list[ResultTable]:
        """Return method-specific result tables, from true labels and held-out predictions."""
        return []

    def get_paper_layout(self, prediction: MethodOutput) -> PaperLayout:
        """Arrange the parts of ``prediction`` for the paper protocol's results."""
        return PaperLayout({"part": list(prediction.parts)})
