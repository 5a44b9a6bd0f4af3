"""The edits that the map offers: on a selected region, and on a probable label error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from classifier_core.errors import DatasetError
from classifier_core.labelling.sampling import select_test_sample
from classifier_core.text import format_count, normalize_text
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing, label_snapshots, labels
from webapp.labelling.map import services, storage

#: The undo token of more labels would exceed the size limit of a request.
MAX_LABELS_PER_REQUEST = 20_000

Decision = Literal["keep", "change"]


@dataclass(frozen=True)
class LabellingResult:
    message: str
    #: For ``label_snapshots.restore_labels``; empty if no label was set.
    undo_token: str


def label_images(
    user: User, dataset: Dataset, image_ids: Sequence[str], label: str
) -> LabellingResult:
    """Label the images, except those of the test sample, which are labelled one by one."""
    if not (label := normalize_text(label)):
        raise DatasetError("Nothing was changed. Type or choose a class.")
    if len(image_ids) > MAX_LABELS_PER_REQUEST:
        raise DatasetError(
            f"Nothing was changed. Label at most {MAX_LABELS_PER_REQUEST:,} images at a time."
        )
    state = labels.read_label_state(dataset)
    matches = [name for name in state.class_names if name.casefold() == label.casefold()]
    if not matches:
        labels.add_classes(user, dataset, [label])
    elif label not in matches:
        label = matches[0]
    sample = [state.items[row] for row in select_test_sample(state.contents)]
    reserved_ids = {item.id for item in sample if item.label is None}
    reserved_ids |= {item.id for item in state.items if item.provenance == "random"}
    unchanged_ids = {item.id for item in state.items if item.label == label}
    requested_ids = [each for each in image_ids if each not in unchanged_ids]
    changes = [
        labels.LabelChange(each, label) for each in requested_ids if each not in reserved_ids
    ]
    token = label_snapshots.capture_labels(dataset, [change.image_id for change in changes])
    conflicts = labels.set_labels(user, dataset, changes, overwrite=dataset.is_editable_by(user))
    saved_count = len(changes) - len(conflicts)
    sentences = [f"Labelled {format_count(saved_count, 'image')} “{label}”."]
    if unchanged_count := len(image_ids) - len(requested_ids):
        sentences.append(f"{unchanged_count:,} had that label already.")
    if reserved_count := len(requested_ids) - len(changes):
        sentences.append(
            f"Skipped {reserved_count:,} of the random test sample, which is labelled one image "
            "at a time so that the score stays fair."
        )
    if conflicts:
        sentences.append(f"Skipped {len(conflicts):,} more. {conflicts[0].reason}")
    return LabellingResult(" ".join(sentences), token if saved_count else "")


def set_exclusion(
    user: User, dataset: Dataset, image_ids: Sequence[str], *, is_excluded: bool
) -> str:
    """Exclude or restore the images, and return the summary of that edit."""
    _require_editor(user, dataset)
    editing.check_ready(dataset)
    choices = dataset.read_revision(Revision.read_choices)
    choices = (choices.exclude_images if is_excluded else choices.restore_images)(image_ids)
    summary = f"{'Left out' if is_excluded else 'Put back'} {format_count(len(image_ids), 'image')}"
    editing.apply_choices(user, dataset, choices, summary, is_inline=True)
    return summary


def decide_label_error(
    user: User, dataset: Dataset, image_id: str, decision: Decision, suggested_label: str | None
) -> str:
    """Keep a listed label, or accept its suggestion. Return a token for ``undo_decision``.

    ``suggested_label`` is what the user saw. A change is refused if the suggestion differs now.
    """
    _require_editor(user, dataset)
    state = labels.read_label_state(dataset)
    errors = services.list_open_errors(dataset, state, storage.load_review(dataset))
    error = next((each for each in errors if each.item.id == image_id), None)
    if error is None:
        raise DatasetError("Nothing was changed: this label is no longer listed for review.")
    if decision == "keep":
        label_source = services.get_label_source(state.choices)
        dataset.kept_labels.get_or_create(
            image_id=image_id, label_source=label_source, defaults={"user": user}
        )
        return ""
    if suggested_label != error.suggested_label:
        raise DatasetError(f"Nothing was changed: the suggestion is “{error.suggested_label}”.")
    token = label_snapshots.capture_labels(dataset, [image_id])
    change = labels.LabelChange(image_id, error.suggested_label, "accepted")
    for conflict in labels.set_labels(user, dataset, [change], overwrite=True):
        raise DatasetError(f"Nothing was changed. {conflict.reason}")
    return token


def undo_decision(user: User, dataset: Dataset, image_id: str, token: str) -> None:
    _require_editor(user, dataset)
    if not token:
        label_source = services.get_label_source(labels.read_label_state(dataset).choices)
        dataset.kept_labels.filter(image_id=image_id, label_source=label_source).delete()
    elif not label_snapshots.restore_labels(user, dataset, token):
        raise DatasetError("Nothing was undone: the label has been changed since.")


def _require_editor(user: User, dataset: Dataset) -> None:
    if not dataset.is_editable_by(user):
        raise DatasetError("Only the dataset's owner or an admin can do that.")
