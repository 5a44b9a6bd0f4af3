"""A trained model. The site, the API, the commands and the library all predict through it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from classifier_core.arrays import Array, Image
from classifier_core.datasets.duplicates.fingerprints import Fingerprints
from classifier_core.detection.detector import ObjectDetector
from classifier_core.detection.framing import Framing
from classifier_core.errors import PatchlensError
from classifier_core.evaluation.screening import ScreeningCurve
from classifier_core.features.table import Features
from classifier_core.images.picture import Box, DecodedFile, Picture
from classifier_core.inference import counting, specimens
from classifier_core.inference.card import Card
from classifier_core.inference.file_batches import map_decoded_files
from classifier_core.inference.ood import OodExtractor
from classifier_core.inference.pipeline import InferencePipeline, list_extractors
from classifier_core.inference.prediction import Prediction, describe_frame_choice
from classifier_core.inference.screening import build_screening_card, build_screening_curve
from classifier_core.progress import Progress, ignore_progress

#: The in-distribution objects that make a field of an image that was rejected as one object.
MIN_FIELD_OBJECTS = 5
#: The digest of a file's pixels, if it was requested and the file is readable, and its prediction.
_FileResult = tuple[str | None, Prediction]


@dataclass(frozen=True)
class Model:
    """A self-contained, thread-safe model. Create one with ``load_model``."""

    card: Card
    pipeline: InferencePipeline
    framing: Framing
    fingerprints: Fingerprints
    #: None unless the model was trained from boxes.
    detector: ObjectDetector | None

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def with_target_error(self, target_error: float) -> Model:
        """Return a copy whose abstention thresholds are chosen for ``target_error``, a fraction."""
        abstention = self.card.abstention.model_copy(update={"target_error": target_error})
        return replace(self, card=self.card.model_copy(update={"abstention": abstention}))

    def build_screening_curve(self, positive_classes: Sequence[str]) -> ScreeningCurve:
        """Return the operating points for ``positive_classes``. Raises ``ScreeningError``."""
        return build_screening_curve(self.classes, self.pipeline.calibrator, positive_classes)

    def with_screening(
        self,
        positive_classes: Sequence[str],
        target_sensitivity: float,
        prevalence: float | None = None,
    ) -> Model:
        """Return a copy whose result is "refer" or "no sign of" the ``positive_classes``.

        ``target_sensitivity`` and ``prevalence`` are fractions. The prevalence defaults to that
        of the training images. Raises ``ScreeningError``.
        """
        card = build_screening_card(
            self.card, self.pipeline.calibrator, positive_classes, target_sensitivity, prevalence
        )
        return replace(self, card=card)

    def answer(self, images: Sequence[Picture]) -> list[Prediction]:
        """Return a prediction for each image, whether it shows one object or a whole field."""
        preprocessor = self.pipeline.preprocessor
        predictions: dict[int, Prediction] = {}
        single_objects: dict[int, Image] = {}
        for index, image in enumerate(images):
            if mismatch := preprocessor.find_scale_mismatch(image):
                predictions[index] = Prediction(outcome="unfamiliar", reason=mismatch)
            elif self._is_field(pixels := preprocessor.apply(image)):
                predictions[index] = self.predict_field(image)
            else:
                single_objects[index] = pixels
        single_predictions = self.pipeline.classify_images(
            list(single_objects.values()), self.card.build_decision_rule()
        )
        for index, prediction in zip(single_objects, single_predictions, strict=True):
            image, field_prediction = images[index], None
            if prediction.outcome == "unfamiliar":
                field_prediction = self._retry_as_field(image, single_objects[index])
            predictions[index] = field_prediction or prediction.add_note(
                preprocessor.describe_display_window(image)
            )
        return [predictions[index] for index in range(len(images))]

    def _retry_as_field(self, image: Picture, pixels: Image) -> Prediction | None:
        """Return the field prediction of a rejected image, if it has many in-distribution objects.

        Resized training crops do not show an object's size, so ``Framing.is_field`` misses fields.
        """
        if self.detector or not self.card.per_group or not self.framing.may_be_field(pixels):
            return None
        prediction = self.predict_field(image)
        objects = prediction.objects or []
        accepted_count = sum(found.outcome != "unfamiliar" for found in objects)
        return prediction if accepted_count >= max(MIN_FIELD_OBJECTS, 0.8 * len(objects)) else None

    def is_field(self, image: Picture) -> bool:
        """Return whether ``answer`` treats ``image`` as a whole field."""
        preprocessor = self.pipeline.preprocessor
        if preprocessor.find_scale_mismatch(image):
            return False
        return self._is_field(preprocessor.apply(image))

    def _is_field(self, pixels: Image) -> bool:
        if not self.framing.is_field(pixels):
            return False
        # A screenshot is as large and fine as a field. But for a model of crops, a plain surround
        # may be the background of a sparse field.
        acquisition = self.pipeline.ood_detector.acquisition
        if acquisition is None or self.framing.object_side:
            return True
        return self.framing.is_field(acquisition.trim_border(pixels))

    def predict_field(self, image: Picture, boxes: Sequence[Box] | None = None) -> Prediction:
        """Count the objects of a field: those in ``boxes``, or else the detected ones."""
        rule = self.card.build_decision_rule()
        if boxes is not None:
            prediction = counting.count_objects(self.pipeline, rule, image, boxes)
        elif self.detector:
            prediction = counting.detect_and_count(self.pipeline, rule, image, self.detector)
        else:
            # Only a verdict uses the labels of boxes that nobody has confirmed.
            verdict_rule = rule if self.card.per_group else None
            prediction = counting.propose_boxes(
                self.pipeline, image, self.framing.object_side, verdict_rule
            )
        return prediction.add_note(self.pipeline.preprocessor.describe_display_window(image))

    def answer_files(
        self,
        paths: Sequence[Path | str],
        *,
        field: bool = False,
        progress: Progress = ignore_progress,
    ) -> list[Prediction]:
        """Return a prediction for each file in ``paths``, in order.

        A file that cannot be decoded gets the outcome "unreadable". With ``field``, every image is
        treated as a whole field.
        """
        files = self._predict_files(paths, progress, field=field, with_digests=False)
        return [prediction for _, prediction in files]

    def answer_specimen(
        self,
        paths: Sequence[Path | str],
        *,
        field: bool = False,
        progress: Progress = ignore_progress,
    ) -> specimens.SpecimenPrediction:
        """Return the verdict for the one specimen whose images or whole fields are ``paths``."""
        rule = specimens.require_verdict_rule(self.card)
        files = self._predict_files(paths, progress, field=field, with_digests=True)
        return specimens.build_specimen_prediction(rule, files)

    def _predict_files(
        self, paths: Sequence[Path | str], progress: Progress, *, field: bool, with_digests: bool
    ) -> list[_FileResult]:
        def predict_entries(entries: list[DecodedFile | Prediction]) -> list[_FileResult]:
            images = [entry.frames[0] for entry in entries if isinstance(entry, DecodedFile)]
            predictions = iter(map(self.predict_field, images) if field else self.answer(images))
            return [
                (
                    entry.frames[0].digest if with_digests else None,
                    next(predictions)
                    .add_note(describe_frame_choice(entry.frame_count))
                    .add_note(" ".join(entry.notes) or None),
                )
                if isinstance(entry, DecodedFile)
                else (None, entry)
                for entry in entries
            ]

        preprocessor = self.pipeline.preprocessor
        channel_count = preprocessor.channel_count if preprocessor.merges_channel_files else None
        results: list[_FileResult] = []
        batch_scale = self.pipeline.batch_scale
        batches = map_decoded_files(predict_entries, paths, channel_count, batch_scale)
        with closing(batches):
            for batch in batches:
                results += batch
                progress(len(results) / len(paths))
        return results

    def render_heatmap(self, image: Picture) -> bytes:
        """Return a PNG of the preprocessed ``image``, overlaid with its occlusion heatmap."""
        from classifier_core.inference import heatmap

        pixels = self.prepare_image(image)
        output = self.pipeline.run_method([pixels])
        label = self.pipeline.decide_labels(output, self.card.build_decision_rule()).labels[0]

        def score_features(features: Features) -> Array:
            scores = self.pipeline.predictor.predict(features).scores.mean(axis=1)
            return scores[:, label] - scores.mean(axis=1)

        extractors = self.pipeline.method.build_extractors()
        heat = heatmap.compute_heatmap(pixels, extractors, score_features)
        return heatmap.render_overlay(pixels, heat)

    def find_similar_images(self, image: Picture, k: int = 6) -> list[int]:
        """Return the ``k`` most similar images, as indices into ``Run.get_training_items()``."""
        detector = self.pipeline.ood_detector
        extractors = (
            list_extractors(self.pipeline.method) if detector.backbone else [OodExtractor()]
        )
        features = Features.from_images(extractors, [self.prepare_image(image)])
        return detector.find_nearest(features, k)[0].tolist()

    def prepare_image(self, image: Picture) -> Image:
        """Return ``image`` as it is classified; raise ``PatchlensError`` on another scale."""
        if mismatch := self.pipeline.preprocessor.find_scale_mismatch(image):
            raise PatchlensError(mismatch)
        pixels = self.pipeline.preprocessor.apply(image)
        return self.pipeline.correct_images([pixels])[0].pixels
