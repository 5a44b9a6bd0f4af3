"""Run a model on a case, and copy the prediction to the case's fields."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from classifier_core.errors import PatchlensError
from webapp.predictions.models import Case, PredictionRequest
from webapp.predictions.services.case_images import load_image
from webapp.registry.services.loading import load_version

if TYPE_CHECKING:
    from classifier_core.datasets import Picture
    from classifier_core.inference import Model, Prediction

#: A crop up to this multiple of the typical object's side has room for only one object.
MAX_SINGLE_OBJECT_SCALE = 1.25
#: Bounds the memory of a batch, and how long its first case waits for the others.
MAX_BATCH_PIXELS = 1_000_000


class ModelDeletedError(PatchlensError):
    def __init__(self, prediction_request: PredictionRequest) -> None:
        super().__init__(
            f"{prediction_request.model_title} has been deleted. Submit again with another model."
        )


def load_request_model(prediction_request: PredictionRequest) -> Model:
    if prediction_request.version is None:
        raise ModelDeletedError(prediction_request)
    return load_version(prediction_request.version)


def select_batch(job_ids: Sequence[int]) -> list[int]:
    """Return the first of ``job_ids``, and those whose cases can share its call of the model."""
    first_id, *other_ids = job_ids
    if not other_ids:
        return [first_id]
    fields = ("job", "version", "width", "height", "as_field", "is_cropped_from_field")
    rows = Case.objects.filter(job__in=job_ids).only(*fields, "pending_boxes")
    cases = {case.job_id: case for case in rows}
    if not (first_case := cases.get(first_id)):
        return [first_id]
    selected_ids, pixel_count = [first_id], first_case.width * first_case.height
    for job_id in other_ids:
        if (case := cases.get(job_id)) and _can_share_call([first_case, case]):
            pixel_count += case.width * case.height
            if pixel_count > MAX_BATCH_PIXELS:
                break
            selected_ids.append(job_id)
    return selected_ids


def _can_share_call(cases: Sequence[Case]) -> bool:
    return len({case.version_id for case in cases}) == 1 and not any(
        case.as_field or case.is_cropped_from_field or case.pending_boxes is not None
        for case in cases
    )


def predict_cases(cases: Sequence[Case]) -> list[Exception | None]:
    """Set the results on ``cases`` without saving them, and return each one's error or None."""
    if len(cases) > 1 and _can_share_call(cases):
        # After an error they run one at a time, so that only the cases that cause it fail.
        with suppress(Exception):
            predictions = load_request_model(cases[0]).answer(list(map(load_image, cases)))
            for case, prediction in zip(cases, predictions, strict=True):
                apply_prediction(case, prediction)
            return [None] * len(cases)
    return [_try_predict_case(case) for case in cases]


def _try_predict_case(case: Case) -> Exception | None:
    try:
        predict_case(case)
    except Exception as error:
        return error
    return None


def predict_case(case: Case) -> None:
    """Predict the stored image, and set the result on ``case`` without saving it."""
    model, image = load_request_model(case), load_image(case)
    if case.pending_boxes is not None:
        prediction = model.predict_field(image, [tuple(box) for box in case.pending_boxes])
        case.given_boxes, case.pending_boxes = case.pending_boxes, None
    elif case.as_field:
        prediction = model.predict_field(image)
    elif case.is_cropped_from_field:
        prediction = _predict_field_crop(model, image)
    else:
        (prediction,) = model.answer([image])
    apply_prediction(case, prediction)


def _predict_field_crop(model: Model, crop: Picture) -> Prediction:
    """Count the objects in part of a field, or classify ``crop`` if it is a single object."""
    object_side = model.framing.object_side
    if object_side and max(crop.width, crop.height) <= MAX_SINGLE_OBJECT_SCALE * object_side:
        return model.answer([crop])[0]
    prediction = model.predict_field(crop)
    if prediction.outcome == "unfamiliar" and _is_single_object(model, crop):
        return model.answer([crop])[0]
    return prediction


def _is_single_object(model: Model, crop: Picture) -> bool:
    """Return whether ``crop``, which is out of distribution as a field, shows one object."""
    if model.detector is None:
        # Without ``object_side``, fields are recognised by texture alone. The original was then no
        # field but an image with a background, such as a photographed X-ray.
        return model.framing.object_side is None
    # A tight crop of a large object lacks the background that the detector's checks expect.
    pixels = model.pipeline.preprocessor.apply_to_field(crop)
    return not model.is_field(crop) and len(model.detector.detect_unchecked(pixels)) == 1


def apply_prediction(case: Case, prediction: Prediction) -> None:
    """Set ``Case.PREDICTION_FIELDS``, without saving them."""
    case.outcome = prediction.outcome
    case.label = prediction.label or ""
    case.probabilities = prediction.probabilities
    case.prediction_set = prediction.prediction_set
    case.findings = prediction.findings
    case.screening = prediction.screening.model_dump() if prediction.screening else None
    case.confidence = case.ranking[0][1] if prediction.probabilities else None
    if prediction.screening:
        case.confidence = prediction.screening.probability
    case.reason = prediction.reason or ""
    case.model_note = prediction.note or ""
    case.boxes = None if prediction.objects is None else prediction.as_dict()["objects"]
    case.counts = prediction.counts
    case.unsure_count = prediction.unsure_count
    case.proposed = prediction.proposed
    case.target_error = case.version.target_error if case.version else None
