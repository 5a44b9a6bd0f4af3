"""Derive from a case the labels and the group that its copy has."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from django.utils.crypto import salted_hmac

from classifier_core import datasets as core
from classifier_core.identifiers import is_placeholder, normalize_id
from webapp.predictions.models import NONE_OF_THESE, Case
from webapp.predictions.object_reviews import format_box_key

#: The key of a case's image, if that is not a field.
WHOLE_IMAGE = ""


class ReviewedLabel(NamedTuple):
    label: str
    #: "accepted" if the review only confirmed the model's label.
    origin: Literal["entered", "accepted"]
    user_id: int


def read_reviewed_labels(case: Case) -> dict[str, ReviewedLabel | None]:
    """Return the label of each image that ``case`` can yield; None if no person gave it a class.

    A sign-off confirms the model's labels.
    """

    def build_label(
        model_label: str | None, correction: str | None, reviewer_id: int | None
    ) -> ReviewedLabel | None:
        label, user_id = correction or model_label, reviewer_id or case.signed_off_by_id
        if not label or label == NONE_OF_THESE or user_id is None:
            return None
        return ReviewedLabel(label, "accepted" if label == model_label else "entered", user_id)

    if not (case.image_name and case.outcome) or case.proposed:
        return {}
    if not case.is_field:
        # An earlier release did not record who corrected a case.
        reviewer_id = (case.corrected_by_id or case.owner_id) if case.correction else None
        return {WHOLE_IMAGE: build_label(case.label, case.correction, reviewer_id)}
    labels = {}
    for detected in case.boxes or []:
        key = format_box_key(detected["box"])
        review = (case.object_reviews or {}).get(key, {})
        labels[key] = build_label(detected["label"], review.get("label"), review.get("user_id"))
    return labels


def derive_group_key(reference: str) -> str:
    """Return the opaque group of ``reference``, or "" if that names no patient or specimen.

    It does not depend on the sender: one patient's cases must share a fold whoever sent them.
    """
    if not reference.strip() or is_placeholder(reference):
        return ""
    digest = salted_hmac("patchlens.contributions", normalize_id(reference), algorithm="sha256")
    return f"contributed-{digest.hexdigest()[:16]}"


def find_class_name(
    choices: core.Choices, classes: Sequence[str], label: str, *, is_editor: bool
) -> str | None:
    """Return the dataset's name for a model's class ``label``, or None if it takes no such class.

    ``classes`` is ``choices.list_classes()``. Only the editor of a dataset that was imported
    without labels adds a class: a model's class may be a merger of several of the dataset's.
    """
    name = label if label in classes else choices.class_names.get(label, label)
    matches = [each for each in classes if each.casefold() == name.casefold()]
    if name in classes or (is_editor and not (matches or choices.source_labels)):
        return None if name in choices.excluded_classes else name
    return matches[0] if len(matches) == 1 else None
