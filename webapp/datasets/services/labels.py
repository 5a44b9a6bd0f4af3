"""Read and set labels, with their provenance and authors, and edit the list of classes.

A revision takes seconds to write, so a label first becomes a row of the journal. Readers here
overlay the journal; every other reader follows ``editing.publish_pending_labels``.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, cast

from django.db import transaction

from classifier_core import datasets as core
from classifier_core.datasets.choices import Author
from classifier_core.datasets.label_provenance import Provenance
from classifier_core.errors import DatasetError
from classifier_core.text import normalize_text, quote_names
from webapp.accounts.models import User
from webapp.datasets.models import Dataset, PendingLabel
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing

Origin = Literal["entered", "accepted", "random"]
PERMISSION_MESSAGE = "You may not change this dataset's labels. Ask its owner."


class LabelChange(NamedTuple):
    image_id: str
    #: A class name, "" for "cannot tell", or None to withdraw the label.
    label: str | None
    origin: Origin = "entered"


class LabelConflict(NamedTuple):
    """A change that was not saved."""

    image_id: str
    reason: str


@dataclass(frozen=True)
class LabelState:
    """The current revision with the journal applied. It is shared, so treat it as immutable."""

    #: The revision without the journal.
    contents: core.Dataset
    choices: core.Choices
    #: The index in ``items``, by image id.
    indices: dict[str, int]
    #: ``contents.items``, with the newest labels and provenance.
    items: list[core.Item]
    #: By image id. The labels of the first upload have no entry.
    authors: dict[str, Author]
    #: The images that a person has labelled, relabelled or marked as "cannot tell".
    edited_ids: set[str]

    @property
    def class_names(self) -> list[str]:
        return self.choices.list_classes()


def read_label_state(dataset: Dataset) -> LabelState:
    # The journal is read first: a row that is published in between is then in both.
    rows = {row.image_id: row for row in dataset.pending_labels.all()}
    dataset.refresh_from_db(fields=["revision_key"])
    state = dataset.read_revision(lambda revision: _read_published_state(revision.directory))
    items, authors, edited_ids = list(state.items), dict(state.authors), set(state.edited_ids)
    for image_id, row in rows.items():
        if (index := state.indices.get(image_id)) is None:
            continue
        imported = None if image_id in state.choices.labels_by_image_id else items[index].label
        provenance = cast(Provenance | None, row.provenance or None)
        items[index] = replace(items[index], label=row.label or imported, provenance=provenance)
        authors[image_id] = row.author
        edited_ids.add(image_id)
        if row.label is None:
            del authors[image_id]
            edited_ids.remove(image_id)
    return replace(state, items=items, authors=authors, edited_ids=edited_ids)


def lock_label_state(dataset: Dataset) -> LabelState:
    """Lock the dataset's row until the transaction ends, and return its state."""
    latest = Dataset.objects.select_for_update().get(pk=dataset.pk)
    if latest.job and latest.job.kind == "edit":
        # The edit may rename the classes.
        editing.check_idle(latest)
    return read_label_state(dataset)


@lru_cache(maxsize=2)
def _read_published_state(directory: Path) -> LabelState:
    """A revision is immutable, and the name of its ``directory`` is never reused."""
    revision = Revision(directory, core.PixelStore(directory.parents[1] / "pixels"))
    contents, choices = revision.read_contents(), revision.read_choices()
    indices = {item.id: index for index, item in enumerate(contents.items)}
    edited_ids = {*choices.labels_by_image_id, *choices.provenance_by_image_id}
    return LabelState(
        contents, choices, indices, contents.items, choices.authors_by_image_id, edited_ids
    )


def set_labels(
    user: User, dataset: Dataset, changes: Sequence[LabelChange], *, overwrite: bool = False
) -> list[LabelConflict]:
    """Save ``changes`` in order, except those that are returned. Repeating a call is harmless.

    Without ``overwrite``, only unlabelled images and the user's own labels can change. Raises
    DatasetError, and saves nothing, if the user lacks permission or an edit is being saved.
    """
    if not (dataset.is_editable_by(user) if overwrite else dataset.is_labellable_by(user)):
        raise DatasetError(PERMISSION_MESSAGE)
    # Fills the cache before the lock is taken.
    dataset.read_revision(lambda revision: _read_published_state(revision.directory))
    conflicts, rows = [], []
    with transaction.atomic():
        state = lock_label_state(dataset)
        class_names = {*state.class_names, "", None}
        for change in changes:
            if (index := state.indices.get(change.image_id)) is None:
                reason = "The image is no longer in the dataset."
            elif change.label not in class_names:
                reason = f"The dataset has no class “{change.label}” any more."
            elif not (reason := _find_conflict(user, state, index, change, overwrite)):
                rows.append(_build_row(user, dataset, state.items[index], change))
                continue
            conflicts.append(LabelConflict(change.image_id, reason))
        PendingLabel.objects.bulk_create(rows)
    publish_withdrawals(dataset, state, rows)
    return conflicts


def publish_withdrawals(dataset: Dataset, state: LabelState, rows: list[PendingLabel]) -> None:
    """Publish the journal if ``rows`` may uncover an imported label, which ``state`` lacks."""
    overridden = state.choices.labels_by_image_id
    if state.choices.source_labels and any(not r.label and r.image_id in overridden for r in rows):
        editing.publish_pending_labels(dataset)


def _find_conflict(
    user: User, state: LabelState, index: int, change: LabelChange, overwrite: bool
) -> str:
    """Return why ``change`` may not replace the label of ``state.items[index]``, or ""."""
    item = state.items[index]
    if item.label is None and (change.label or not item.provenance):
        return ""
    is_imported = item.id not in state.edited_ids
    author_id = state.authors[item.id][0] if item.id in state.authors else None
    if (overwrite and change.label != "") or (author_id == user.pk and not is_imported):
        return ""
    if item.label is None:
        return "Someone else marked it as “cannot tell”."
    author = None if is_imported else User.objects.filter(pk=author_id or 0).first()
    if author:
        return f"{author} has labelled it “{item.label}”."
    return f"It has the label “{item.label}” already."


def _build_row(user: User, dataset: Dataset, item: core.Item, change: LabelChange) -> PendingLabel:
    provenance: Provenance | None = None
    if change.label:
        provenance = resolve_provenance(item.label, item.provenance, change.origin)
    elif change.label == "":
        provenance = "undecided"
    return PendingLabel(
        dataset=dataset,
        image_id=item.id,
        label=change.label,
        provenance=provenance or "",
        user=user,
    )


def resolve_provenance(
    previous_label: str | None, previous: Provenance | None, origin: Origin
) -> Provenance | None:
    """Return the provenance of a label that replaces ``previous_label``.

    A correction keeps an image in the test sample. That of an imported label has no provenance,
    so that runs count it as a relabelling.
    """
    return previous if origin == "entered" and previous_label and previous != "accepted" else origin


def add_classes(user: User, dataset: Dataset, names: Iterable[str]) -> None:
    """Append the ``names`` that are no class yet, in any letter case, to the list of classes."""
    current = _read_editable_choices(user, dataset)
    choices = current.add_classes(names)
    if added := [name for name in choices.list_classes() if name not in current.list_classes()]:
        summary = f"Added the class{'es' if added[1:] else ''} {quote_names(added)}"
        editing.apply_choices(user, dataset, choices, summary, is_inline=True)


def rename_class(user: User, dataset: Dataset, name: str, new_name: str) -> None:
    """Rename a class. Raises DatasetError where that would merge two."""
    choices = _read_editable_choices(user, dataset, name)
    new_name = normalize_text(new_name)
    if new_name.casefold() in {n.casefold() for n in choices.list_classes() if n != name}:
        raise DatasetError(f"There is a class “{new_name}” already. Merge classes under Labels.")
    if new_name != name:
        renamed = choices.add_classes([]).rename_class(name, new_name)
        summary = f"Renamed the class “{name}” to “{new_name}”"
        editing.apply_choices(user, dataset, renamed, summary, is_inline=True)


def remove_class(user: User, dataset: Dataset, name: str) -> None:
    """Remove a class. Raises DatasetError if it has images."""
    choices = _read_editable_choices(user, dataset, name)
    remaining = tuple(each for each in choices.list_classes() if each != name)
    choices = choices.replace_fields(class_order=remaining)
    if name in choices.list_classes():
        raise DatasetError(f"The class “{name}” has images. Merge it or leave it out under Labels.")
    editing.apply_choices(user, dataset, choices, f"Removed the class “{name}”", is_inline=True)


def _read_editable_choices(user: User, dataset: Dataset, *required_classes: str) -> core.Choices:
    if not dataset.is_editable_by(user):
        raise DatasetError("Only its owner or an admin can change a dataset's classes.")
    editing.check_ready(dataset)
    choices = dataset.read_revision(Revision.read_choices)
    for name in set(required_classes).difference(choices.list_classes()):
        raise DatasetError(f"The dataset has no class “{name}”.")
    return choices
