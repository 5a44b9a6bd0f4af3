"""Fold the rows of the label journal into a dataset's choices and history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from classifier_core import datasets as core
from classifier_core.text import format_count
from webapp.datasets.history import EditHistory
from webapp.datasets.models import PendingLabel


def apply_journal(
    rows: Iterable[PendingLabel],
    image_ids: Collection[str],
    choices: core.Choices,
    history: EditHistory,
) -> tuple[core.Choices, EditHistory]:
    """Apply the newest of ``rows`` for each of ``image_ids``, as one edit for each author."""
    rows_by_user = defaultdict(list)
    for row in {row.image_id: row for row in rows if row.image_id in image_ids}.values():
        rows_by_user[row.author[0]].append(row)
    for user_id, user_rows in rows_by_user.items():
        updated = _apply_rows(user_rows, choices)
        if updated != choices:
            history = history.begin_edit(_describe_rows(user_rows), user_id)
            history, choices = history.complete_edit(choices, updated), updated
    return choices, history


def _apply_rows(rows: list[PendingLabel], choices: core.Choices) -> core.Choices:
    choices = choices.clear_labels(row.image_id for row in rows)
    rows = [row for row in rows if row.label is not None]
    return choices.replace_fields(
        labels_by_image_id=choices.labels_by_image_id
        | {row.image_id: row.label for row in rows if row.label},
        provenance_by_image_id=choices.provenance_by_image_id
        | {row.image_id: row.provenance for row in rows if row.provenance},
    ).record_authors({row.image_id: row.author for row in rows})


def _describe_rows(rows: list[PendingLabel]) -> str:
    labels = [row.label for row in rows]
    counts = {
        "labelled {}": sum(map(bool, labels)),
        "marked {} as “cannot tell”": labels.count(""),
        "withdrew the label of {}": labels.count(None),
    }
    parts = [text.format(format_count(count, "image")) for text, count in counts.items() if count]
    return ", and ".join(parts).capitalize()
