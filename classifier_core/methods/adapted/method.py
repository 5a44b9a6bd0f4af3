"""The method of a domain adaptation.

image -> the base model's features -> its scores -> centre, weigh -----------------+-> sum
      -> Fusion's features -> project -> kernel ridge regression on the remainder -+
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from classifier_core.errors import UntrainableError
from classifier_core.features.backbones.layers import list_layer_extractors
from classifier_core.features.extractor import Extractor
from classifier_core.methods import ADAPTED_METHOD, NO_BASE_MODEL, load_method_class
from classifier_core.methods.adapted.learner import SELF_TRAINING_ROUNDS, fit_adapted_predictor
from classifier_core.methods.base import FitDetails, FitResult, Method, TrainingSet
from classifier_core.methods.fusion.block_weights import DEFAULT_WEIGHTS
from classifier_core.methods.fusion.learners import LearnerTrainer, build_backbone_weights
from classifier_core.methods.fusion.method import Fusion
from classifier_core.methods.fusion.predictors import build_output
from classifier_core.progress import Progress, ignore_progress, scale_progress

#: One kernel holds both kinds of blocks, so each counts for less than in a kernel of its own.
_DESCRIPTOR_FACTOR, _BACKBONE_FACTOR = 0.9, 0.55


class AdaptedMethod(Fusion):
    """Fusion's options apply to the local features, whatever the base model's method."""

    name: ClassVar[str] = ADAPTED_METHOD
    title: ClassVar[str] = "Domain adaptation"
    summary: ClassVar[str] = "Corrects a stored model with a few labels from another lab."

    base_method: str = Field(default="fusion", title="Method of the base model")
    base_options: dict[str, Any] = Field(default_factory=dict, title="Options of the base model")

    @model_validator(mode="after")
    def _validate_base(self) -> Self:
        # This also registers the storable classes of the base model's predictor.
        self.build_base_method()
        return self

    @property
    def tolerates_tilt(self) -> bool:
        return self.build_base_method().tolerates_tilt

    def build_base_method(self) -> Method:
        return load_method_class(self.base_method).model_validate(self.base_options)

    def resolve_options(
        self, median_side: float, progress: Progress = ignore_progress
    ) -> tuple[Self, str | None]:
        resolved, notice = super().resolve_options(median_side, progress)
        # Both models read the same blocks, which must be those that the base model was fitted on.
        fixed_options = {"view_side": self.view_side} if self.backbone else {}
        return resolved.model_copy(update=fixed_options), notice

    def build_extractors(self) -> Sequence[Extractor]:
        base = self.build_base_method().build_extractors()
        names = {extractor.get_name() for extractor in base}
        return [*base, *(e for e in super().build_extractors() if e.get_name() not in names)]

    def _run_stages(self, training: TrainingSet) -> FitResult:
        if training.base is None:
            raise UntrainableError(NO_BASE_MODEL)
        features, trainer = training.features, LearnerTrainer(training)
        names = [n for n in DEFAULT_WEIGHTS if n != "pretrained" and features.count_columns(n)]
        weights = trainer.search_weights(names, scale_progress(training.progress, 0, 0.3)).weights
        if self.backbone:
            layers = build_backbone_weights(list_layer_extractors(self.backbone, self.view_side))
            weights = {name: _DESCRIPTOR_FACTOR * weight for name, weight in weights.items()} | {
                name: _BACKBONE_FACTOR * weight for name, weight in layers.weights.items()
            }
        predictor, scores = fit_adapted_predictor(trainer, training.base, weights)
        training.progress(1)
        facts = {
            "Weight of the old model's scores": f"{predictor.base_weight:.2f}",
            "Unlabelled images used": f"{len(training.unlabelled or ()):,}",
        }
        return FitResult(predictor, build_output(scores), FitDetails(facts=facts))

    def describe_settings(self) -> str:
        features = "texture and shape descriptors" + (
            " and the layers of a frozen DINOv2 network" if self.backbone else ""
        )
        return (
            f"A stored model ({self.build_base_method().title}) was adapted to these images. Its "
            "scores were centred on the labelled images, and multiplied by a weight estimated by "
            "least squares on the inner folds. Gaussian kernel ridge regression on "
            f"{features} fitted the remainder, with balanced class weights. "
            "Unlabelled images, if any, entered through "
            f"{SELF_TRAINING_ROUNDS} rounds of self-training, except those that shared a group "
            "with a held-out image."
        )
