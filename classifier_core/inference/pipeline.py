"""Predict for single-object images: a label, an abstention or an out-of-distribution reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from classifier_core.arrays import Image
from classifier_core.features.extractor import Extractor
from classifier_core.features.fusion.extractor import FusionExtractor
from classifier_core.features.table import Features
from classifier_core.images.picture import Picture
from classifier_core.inference.acquisition import Correction
from classifier_core.inference.calibration import Calibrator, Decisions
from classifier_core.inference.decision_rule import DecisionRule
from classifier_core.inference.findings import MultiLabelCalibrator
from classifier_core.inference.geometry_check import SCORE_FACTOR
from classifier_core.inference.ood import OodDetector, OodExtractor
from classifier_core.inference.prediction import Prediction
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.base import Method, MethodOutput, Predictor
from classifier_core.parallel import batch_by_size, map_in_threads

_BATCH_SIZE = 32
#: Large images form smaller batches, so that a few of them use every core.
_MAX_BATCH_VALUES = 800_000


def list_extractors(method: Method) -> list[Extractor]:
    """Return every extractor that a model of ``method`` needs."""
    return [*method.build_extractors(), OodExtractor()]


@dataclass(frozen=True)
class InferencePipeline:
    """The fitted stages from pixels to a ``Prediction``."""

    method: Method
    classes: list[str]
    preprocessor: Preprocessor
    predictor: Predictor
    calibrator: Calibrator
    ood_detector: OodDetector

    @property
    def batch_scale(self) -> int:
        """The factor on the number of images in a batch.

        Without a backbone, Fusion is so fast that reading its weights for each batch would show.
        """
        extractors = self.method.build_extractors()
        return 4 if all(isinstance(each, FusionExtractor) for each in extractors) else 1

    def run_method(self, images: Sequence[Image]) -> MethodOutput:
        """Return the method's uncalibrated output for preprocessed ``images``."""
        return self.predictor.predict(Features.from_images(self.method.build_extractors(), images))

    def predict_scores(self, images: Sequence[Picture]) -> tuple[MethodOutput, list[str | None]]:
        """Preprocess ``images``, and return the method's output and each image's OOD reason.

        The scores of an image with a scale mismatch are meaningless; it always has a reason.
        """
        output, reasons = self._predict_corrected(
            self.correct_images(list(map(self.preprocessor.apply, images)))
        )
        return output, [
            self.preprocessor.find_scale_mismatch(image) or reason
            for image, reason in zip(images, reasons, strict=True)
        ]

    def correct_images(self, images: Sequence[Image]) -> list[Correction]:
        """Return the preprocessed ``images``, each of one object, as they are to be classified."""
        acquisition = self.ood_detector.acquisition
        return acquisition.correct_images(images) if acquisition else list(map(Correction, images))

    def predict_probe(self, image: Picture) -> MethodOutput:
        """Score the model file's self-check image, whatever the model's value scale."""
        return self._predict_corrected([Correction(self.preprocessor.prepare_probe(image))])[0]

    def _predict_corrected(
        self, corrections: Sequence[Correction]
    ) -> tuple[MethodOutput, list[str | None]]:
        images = [correction.pixels for correction in corrections]
        features = Features.from_images(list_extractors(self.method), images)
        reasons = self.ood_detector.find_reasons(features, corrections)
        output = self.predictor.predict(features)
        factors = np.array([SCORE_FACTOR if each.is_doubtful else 1 for each in corrections], "f4")
        return replace(output, scores=output.scores * factors[:, None, None]), reasons

    def classify_images(
        self, images: Sequence[Image], rule: DecisionRule, *, are_crops: bool = False
    ) -> list[Prediction]:
        """Return a prediction for each of the preprocessed ``images``.

        Borders and orientation are corrected first, unless the images were cut from a field.
        """

        def classify_batch(batch: list[Image]) -> list[Prediction]:
            corrections = list(map(Correction, batch)) if are_crops else self.correct_images(batch)
            predictions = self.apply_thresholds(*self._predict_corrected(corrections), rule)
            return [
                prediction.add_note(correction.note) if prediction.probabilities else prediction
                for prediction, correction in zip(predictions, corrections, strict=True)
            ]

        # The crops of one field have no other batch to share the cores with.
        max_count = _BATCH_SIZE * (1 if are_crops else self.batch_scale)
        batches = batch_by_size(images, lambda image: image.size, max_count, _MAX_BATCH_VALUES)
        return [result for batch in map_in_threads(classify_batch, batches) for result in batch]

    def apply_thresholds(
        self, output: MethodOutput, reasons: Sequence[str | None], rule: DecisionRule
    ) -> list[Prediction]:
        """Calibrate ``output`` and apply ``rule`` to the rows without an OOD reason."""
        decisions = self.decide_labels(output, rule)
        predictions = [
            Prediction(outcome="unfamiliar", reason=reason)
            if reason
            else rule.build_prediction(label, probabilities)
            for label, probabilities, reason in zip(
                decisions.labels, decisions.probabilities, reasons, strict=True
            )
        ]
        if isinstance(self.calibrator, MultiLabelCalibrator):
            findings = self.calibrator.predict_findings(output)
            for row, prediction in enumerate(predictions):
                if prediction.probabilities:
                    prediction.findings = {name: float(p[row]) for name, p in findings.items()}
        return predictions

    def decide_labels(self, output: MethodOutput, rule: DecisionRule) -> Decisions:
        """Return calibrated probabilities and the deployed labels, before any abstention."""
        decisions = self.calibrator.predict_labels(output)
        if rule.screening is None:
            return decisions
        labels = rule.screening.decide_labels(self.classes, output.labels, decisions.probabilities)
        return Decisions(labels, decisions.probabilities)
