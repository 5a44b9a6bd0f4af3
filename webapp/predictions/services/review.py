"""Confirm or correct the class of a case or of a field's object, and replace a field's boxes."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.jobs import lifecycle
from webapp.predictions.case_states import Outcome
from webapp.predictions.models import (
    NONE_OF_THESE,
    Case,
)
from webapp.predictions.object_reviews import ObjectReview, format_box_key
from webapp.predictions.services.locking import (
    lock_unsigned_case,
)

MAX_BOX_COUNT = 5000
#: The boxes' total area divided by the field's. A worker holds all of their crops in memory.
MAX_BOX_COVERAGE = 10


@transaction.atomic
def enqueue_recount(case: Case, boxes: Sequence[Sequence[int]], user: User) -> None:
    """Enqueue a job that classifies and counts ``boxes``, each (x0, y0, x1, y1) in pixels."""
    if not case.is_field:
        raise PatchlensError("Only a whole field can be counted again.")
    if case.outcome == Outcome.UNFAMILIAR:
        raise PatchlensError(
            "An unfamiliar field cannot be counted. "
            "Check the model, the focus and the magnification, and send it again."
        )
    if not case.model_in_use:
        raise PatchlensError(
            f"{case.model_title} is no longer in use. Send the field to another model."
        )
    if len(boxes) > MAX_BOX_COUNT:
        raise PatchlensError(f"A field can hold at most {MAX_BOX_COUNT:,} boxes.")
    for x0, y0, x1, y1 in boxes:
        if not (0 <= x0 < x1 <= case.width and 0 <= y0 < y1 <= case.height):
            raise PatchlensError(
                f"The box {[x0, y0, x1, y1]} is empty, or reaches outside the "
                f"{case.width} × {case.height} image."
            )
    total_area = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes)
    if total_area > MAX_BOX_COVERAGE * case.width * case.height:
        raise PatchlensError(
            f"The boxes cover the field more than {MAX_BOX_COVERAGE} times over. "
            "Box each object once."
        )
    if case.job:
        lifecycle.cancel_job(case.job)
    lock_unsigned_case(case)
    case.pending_boxes = [list(box) for box in boxes]
    case.save(update_fields=["pending_boxes"])
    lifecycle.enqueue_job("case", case, user)
    record_event(user, "case.recounted", case)


def list_correction_choices(case: Case) -> list[str]:
    """Return the valid values of ``case.correction``. A field has none: its boxes are edited."""
    if case.is_field or case.outcome in ("", Outcome.UNREADABLE):
        return []
    return [*(case.version.classes if case.version else case.probabilities or []), NONE_OF_THESE]


@transaction.atomic
def review_case(case: Case, label: str, user: User) -> None:
    """Store ``label`` as the correction of ``case``. An empty label undoes the review."""
    if label and label not in list_correction_choices(case):
        raise PatchlensError("That is not a class that this case can have. Choose from the list.")
    lock_unsigned_case(case)
    case.correction = label
    case.corrected_by, case.corrected_at = (user, timezone.now()) if label else (None, None)
    case.save(
        update_fields=["correction", "corrected_by", "corrected_at", "search_text", "label_key"]
    )
    action = "case.confirmed" if case.is_confirmed else "case.corrected"
    record_event(user, action if label else "case.review_undone", case)


def list_object_choices(case: Case) -> list[str]:
    """Return the valid labels of the objects of ``case``. Uncounted boxes have none."""
    return [*case.counts, NONE_OF_THESE] if case.counts is not None and case.boxes else []


@transaction.atomic
def review_object(case: Case, box: Sequence[int], label: str, user: User) -> None:
    """Give the object in ``box`` the class ``label``. An empty label restores the model's."""
    lock_unsigned_case(case)
    # Another request may have reviewed another object since ``case`` was loaded.
    case.refresh_from_db()
    if case.is_pending:
        raise PatchlensError("The field is being counted. Try again in a moment.")
    if not (choices := list_object_choices(case)):
        raise PatchlensError(
            "Only a counted field has objects to classify. Confirm its boxes first."
        )
    if label and label not in choices:
        raise PatchlensError("That is not a class that this object can have. Choose from the list.")
    key = format_box_key(box)
    model_labels = {format_box_key(each["box"]): each["label"] for each in case.boxes or []}
    if key not in model_labels:
        raise PatchlensError(f"The field has no object in the box {list(box)}. Open it again.")
    reviews = {name: review for name, review in (case.object_reviews or {}).items() if name != key}
    if label:
        reviews[key] = ObjectReview(label=label, user_id=user.pk)
    case.object_reviews, case.corrected_by, case.corrected_at = reviews, user, timezone.now()
    case.apply_object_reviews()
    case.save(update_fields=[*Case.OBJECT_REVIEW_FIELDS, "counts", "unsure_count", "search_text"])
    action = "confirmed" if label == model_labels[key] else "corrected"
    record_event(
        user,
        f"case.object_{action if label else 'review_undone'}",
        case,
        object=list(model_labels).index(key) + 1,
    )
