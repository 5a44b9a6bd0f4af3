"""Fusion, our own method: two kernel learners, blended.

image -> descriptor blocks -> weigh (inner folds) -> project -> kernel ridge regression -+-> blend
      -> backbone's layers -> pool                -> project -> kernel ridge regression -+
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from classifier_core.errors import UntrainableError
from classifier_core.features.backbones import dinov2
from classifier_core.features.backbones.checkpoint import BackboneError, describe_backbone
from classifier_core.features.backbones.layers import list_layer_extractors
from classifier_core.features.backbones.views import FULL_SIDE, MIN_CROP_SIDE, choose_view_side
from classifier_core.features.backbones.weights import are_downloads_enabled, obtain_weights
from classifier_core.features.extractor import Extractor
from classifier_core.features.fusion.extractor import FusionExtractor
from classifier_core.methods.base import FitDetails, FitResult, Method, Predictor, TrainingSet
from classifier_core.methods.fusion.blending import choose_backbone_fraction, fit_class_correction
from classifier_core.methods.fusion.block_weights import (
    DEFAULT_WEIGHTS,
    MIN_STANDARD_ERRORS,
    SUFFICIENT_GAIN,
    BlockWeights,
)
from classifier_core.methods.fusion.embedding import MAX_DIMENSIONS
from classifier_core.methods.fusion.learners import (
    MAX_LANDMARKS,
    MAX_SEARCH_ROWS,
    LearnerTrainer,
    build_backbone_weights,
)
from classifier_core.methods.fusion.predictors import BlendedPredictor, build_output
from classifier_core.parallel import limit_blas_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress


class Fusion(Method):
    name: ClassVar[str] = "fusion"
    title: ClassVar[str] = "Fusion"
    summary: ClassVar[str] = (
        "Recommended: combines a pretrained network with texture, shape and colour, and is built "
        "to hold on new patients."
    )
    citations: ClassVar[tuple[str, ...]] = (
        "Tuzel O, Porikli F, Meer P. Region covariance: a fast descriptor for detection and "
        "classification. ECCV 2006.",
        "Sifre L, Mallat S. Rotation, scaling and deformation invariant scattering for texture "
        "discrimination. CVPR 2013.",
        "Williams CKI, Seeger M. Using the Nyström method to speed up kernel machines. "
        "NIPS 13, 2001.",
    )

    accepts_native_images: ClassVar[bool] = True
    has_thread_safe_fit: ClassVar[bool] = True

    pretrained: bool | None = Field(
        default=None,
        title="Pretrained network",
        description="Also use the features of a frozen DINOv2 network, whose weights are "
        "downloaded once. By default it is used if it is available.",
    )
    #: Set by ``resolve_options``. A stored model with ``pretrained`` but without this was trained
    #: on the grey view of ``PretrainedExtractor``.
    backbone: SkipJsonSchema[Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None] = Field(
        default=None,
        title="Pretrained weights",
        description="The SHA-256 of the pretrained network's weights.",
    )
    view_side: SkipJsonSchema[
        Annotated[int, Field(ge=MIN_CROP_SIDE, le=FULL_SIDE, multiple_of=14)]
    ] = Field(
        default=FULL_SIDE,
        title="Pretrained network's input",
        description="The side, in pixels, at which the pretrained network reads each image.",
    )

    @property
    def tolerates_tilt(self) -> bool:
        return True

    def resolve_options(
        self, median_side: float, progress: Progress = ignore_progress
    ) -> tuple[Self, str | None]:
        sha256, notice = None, None
        if self.pretrained is not False:
            try:
                sha256 = obtain_weights(self.backbone, progress).sha256
            except BackboneError as error:
                if self.pretrained:
                    raise
                notice = f"Trained without a pretrained network, which may cost accuracy. {error}"
        side = choose_view_side(median_side) if sha256 else FULL_SIDE
        decisions = {"pretrained": bool(sha256), "backbone": sha256, "view_side": side}
        return self.model_copy(update=decisions), notice

    def check_dependencies(self) -> None:
        # Otherwise the run itself downloads the weights, and shows the progress.
        if self.pretrained and not are_downloads_enabled():
            try:
                obtain_weights(self.backbone)
            except BackboneError as error:
                raise UntrainableError(str(error)) from error

    def build_extractors(self) -> Sequence[Extractor]:
        if self.backbone:
            return [FusionExtractor(), *list_layer_extractors(self.backbone, self.view_side)]
        return [FusionExtractor(), *([dinov2.PretrainedExtractor()] if self.pretrained else [])]

    @property
    def _reads_grey_block(self) -> bool:
        return bool(self.pretrained and not self.backbone)

    def fit(self, training: TrainingSet) -> FitResult:
        with limit_blas_threads():
            return self._run_stages(training)

    def _run_stages(self, training: TrainingSet) -> FitResult:
        features, trainer = training.features, LearnerTrainer(training)
        descriptor_end = 0.65 if self.backbone else 1
        names = [
            name
            for name in DEFAULT_WEIGHTS
            if (self._reads_grey_block or name != "pretrained") and features.count_columns(name)
        ]
        weights = trainer.search_weights(names, scale_progress(training.progress, 0, 0.25))
        learner, scores = trainer.fit_learner(
            weights, scale_progress(training.progress, 0.25, descriptor_end)
        )
        if self._reads_grey_block:
            learner = replace(learner, backbone=dinov2.read_weights_hash(features))
        predictor: Predictor = learner
        facts = _describe_fit(weights, len(trainer.landmark_rows), len(features))
        if self.backbone:
            backbone_learner, backbone_scores = trainer.fit_learner(
                build_backbone_weights(list_layer_extractors(self.backbone, self.view_side)),
                scale_progress(training.progress, descriptor_end, 1),
            )
            targets, row_weights = trainer.targets, trainer.row_weights
            fraction = choose_backbone_fraction(
                scores, backbone_scores, targets, row_weights, training.groups, trainer.rng
            )
            scores += fraction * (backbone_scores - scores)
            mixing, offsets = fit_class_correction(scores, targets, row_weights, training.groups)
            scores = scores @ mixing + offsets
            predictor = BlendedPredictor(
                learner.mix_classes(mixing), backbone_learner.mix_classes(mixing), fraction, offsets
            )
            percent = round(100 * fraction)
            reliance = f"the pretrained network {percent}%, the descriptors {100 - percent}%"
            facts = {"Features relied on": reliance} | facts
        if sha256 := self.backbone or learner.backbone:
            facts["SHA-256 of the pretrained weights"] = sha256
        return FitResult(predictor, build_output(scores), FitDetails(facts=facts))

    def describe_settings(self) -> str:
        grey_block = (
            f" {describe_backbone(None)} added its class token and mean patch token, from a grey "
            f"view of {dinov2.SIDE} x {dinov2.SIDE} pixels."
        )
        descriptors = (
            "Each image was resized to 64 x 64 and 128 x 128 pixels and standardised. Gaussian "
            "derivatives at several scales were summarised as region covariances, quantiles, "
            "radial profiles and second-order scattering coefficients; colour and size were "
            f"measured too.{grey_block if self._reads_grey_block else ''} These blocks were "
            f"scaled, weighted, projected on at most {MAX_DIMENSIONS} principal directions and "
            "classified by Gaussian kernel ridge regression with balanced class weights and at "
            f"most {MAX_LANDMARKS:,} reference images (the Nyström method). The block weights, "
            "kernel width and ridge kept their defaults unless a change improved the inner "
            "folds' score, on at most "
            f"{MAX_SEARCH_ROWS:,} training images, by more than {MIN_STANDARD_ERRORS:g} standard "
            f"errors or {100 * SUFFICIENT_GAIN:g} points."
        )
        if not self.backbone:
            return descriptors
        scaling = (
            ", and its central 60% again, magnified"
            if self.view_side == FULL_SIDE
            else ", centred and scaled to unit contrast"
        )
        return (
            f"{descriptors} {describe_backbone(self.backbone)}, in 8-bit arithmetic, read each "
            f"image at {self.view_side} x {self.view_side} pixels{scaling}. At each quarter of its "
            "depth, the class token and the mean, centre-weighted mean and standard deviation of "
            "the patch tokens were standardised, and classified by a second such regression. The "
            "two regressions' scores were blended, and corrected by a multinomial logistic "
            "regression; both were estimated on the inner folds."
        )

    def estimate_memory(self, n_images: int, n_classes: int) -> int:
        per_image = 4 * (min(n_images, MAX_LANDMARKS) + 2 * MAX_DIMENSIONS + 8 * n_classes)
        return (400_000_000 if self.pretrained is False else 600_000_000) + n_images * per_image


def _describe_fit(block_weights: BlockWeights, n_landmarks: int, n_rows: int) -> dict[str, str]:
    total = sum(block_weights.weights.values())
    fractions = [
        f"{name} {weight / total:.0%}" for name, weight in block_weights.weights.items() if weight
    ]
    return {
        "Weight of each block": ", ".join(fractions),
        "Kernel": f"Gaussian, with gamma {total:.2g} and ridge {block_weights.ridge:.2g}",
        "Reference images kept in the model": f"{n_landmarks:,} of the {n_rows:,} training images",
    }
