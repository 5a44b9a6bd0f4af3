"""Predict for a whole field: detect its objects, classify each, and count them by class."""

from collections.abc import Sequence

from classifier_core.detection.detector import ObjectDetector
from classifier_core.detection.scores import count_labels
from classifier_core.images.picture import Box, Picture, sample_indices
from classifier_core.inference.decision_rule import DecisionRule
from classifier_core.inference.ood import extract_ood_features
from classifier_core.inference.pipeline import InferencePipeline
from classifier_core.inference.prediction import DetectedObject, Prediction

#: The number of proposed boxes sampled to decide whether most are in distribution.
MAX_OOD_CHECKS = 128


def count_objects(
    pipeline: InferencePipeline, rule: DecisionRule, image: Picture, boxes: Sequence[Box]
) -> Prediction:
    """Classify the crop in each of ``boxes`` (x0, y0, x1, y1, in pixels) and count the labels."""
    if mismatch := pipeline.preprocessor.find_scale_mismatch(image):
        return _build_ood_prediction(mismatch)
    objects = _classify_objects(pipeline, rule, image, boxes)
    labels = [found.label for found in objects]
    return Prediction(
        outcome="answered",
        objects=objects,
        counts=count_labels(labels, pipeline.classes),
        unsure_count=labels.count(None),
        proposed=False,
    )


def detect_and_count(
    pipeline: InferencePipeline, rule: DecisionRule, image: Picture, detector: ObjectDetector
) -> Prediction:
    """Detect the objects in ``image``, then classify and count them."""
    if mismatch := pipeline.preprocessor.find_scale_mismatch(image):
        return _build_ood_prediction(mismatch)
    boxes, ood_reason = detector.detect_objects(pipeline.preprocessor.apply_to_field(image))
    if ood_reason:
        return _build_ood_prediction(ood_reason)
    return count_objects(pipeline, rule, image, boxes)


def propose_boxes(
    pipeline: InferencePipeline,
    image: Picture,
    object_side: float | None,
    rule: DecisionRule | None = None,
) -> Prediction:
    """Propose boxes without counting, for a model that has no detector.

    ``object_side`` is the typical side of a training image, in pixels. With a ``rule`` the boxes
    are also classified, for a specimen's verdict: unlike a count, it survives missed objects.
    """
    from classifier_core.detection import proposals

    if mismatch := pipeline.preprocessor.find_scale_mismatch(image):
        return _build_ood_prediction(mismatch)
    boxes = proposals.propose_boxes(pipeline.preprocessor.apply_to_field(image), object_side)
    if not _are_mostly_in_distribution(pipeline, image, boxes):
        return _build_ood_prediction(
            "This is neither one object nor a field of objects like those the model learnt from."
        )
    return Prediction(
        outcome="unsure",
        reason="This is a whole field, and the model learnt from single objects. "
        "Confirm the proposed boxes to have them counted.",
        objects=_classify_objects(pipeline, rule, image, boxes)
        if rule
        else [
            DetectedObject(box=box, outcome="unsure", label=None, probability=None) for box in boxes
        ],
        proposed=True,
    )


def _are_mostly_in_distribution(
    pipeline: InferencePipeline, image: Picture, boxes: Sequence[Box]
) -> bool:
    if not (sample := [boxes[index] for index in sample_indices(len(boxes), MAX_OOD_CHECKS)]):
        return False
    features = extract_ood_features(pipeline.preprocessor.apply_to_crops(image, sample))
    return 2 * pipeline.ood_detector.find_reasons(features).count(None) > len(sample)


def _classify_objects(
    pipeline: InferencePipeline, rule: DecisionRule, image: Picture, boxes: Sequence[Box]
) -> list[DetectedObject]:
    crops = pipeline.preprocessor.apply_to_crops(image, boxes)
    predictions = pipeline.classify_images(crops, rule, are_crops=True)
    return [
        DetectedObject(
            box=box,
            outcome=prediction.outcome,
            label=prediction.label,
            probability=max(prediction.probabilities.values())
            if prediction.probabilities
            else None,
            probabilities=prediction.probabilities,
        )
        for box, prediction in zip(boxes, predictions, strict=True)
    ]


def _build_ood_prediction(reason: str) -> Prediction:
    return Prediction(outcome="unfamiliar", reason=reason, objects=[], proposed=False)
