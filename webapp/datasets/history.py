"""The edits of a dataset, each with the previous values of the choices that it changed."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Self

from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from classifier_core import datasets as core
from classifier_core.datasets.choices import IMAGE_LABEL_FIELDS
from classifier_core.datasets.records import DocumentFormat
from classifier_core.errors import DatasetError
from webapp import storage

#: A field of ``Choices``, followed by the keys that lead to one value inside it.
KeyPath = tuple[str, ...]

#: Each member of these is a value of its own, so that edits of different members are independent.
_SET_FIELDS = {
    name
    for name, field in core.Choices.model_fields.items()
    if field.annotation == list[str] and not field.default
}
#: An edit of any other field can change what the class names of later edits mean.
_CLASS_INDEPENDENT_FIELDS = {
    "excluded_image_ids",
    "margins",
    "use_split",
    "keep_columns",
    "drop_columns",
    "distinct_image_ids",
}


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Edit(_FrozenModel):
    id: str = Field(default_factory=storage.generate_name)
    #: It may name classes, columns and tables, but no image or patient.
    summary: str
    user_id: int
    created_at: datetime = Field(default_factory=timezone.now)
    #: None for a key path that did not exist. Empty if the edit is permanent.
    previous_values: list[tuple[KeyPath, Any]] = []
    is_undone: bool = False
    #: Whether it added files. It then depends on no earlier edit.
    is_addition: bool = False

    @property
    def is_undoable(self) -> bool:
        return bool(self.previous_values) and not self.is_undone


class PendingTables(_FrozenModel):
    """Added tables that would overwrite labels or groups, and are unused until confirmed."""

    #: Members of ``Choices.removed_tables``.
    keys: list[str]
    files: list[str]
    changed_label_count: int
    changed_group_count: int
    #: The most frequent (old label, new label, image count). An empty new label is none.
    transitions: list[tuple[str, str, int]]


class EditHistory(_FrozenModel):
    """Immutable. ``edits`` is in chronological order."""

    edits: list[Edit] = []
    pending_tables: PendingTables | None = None
    #: The edit that is being applied. ``complete_edit`` moves it to ``edits``.
    open_edit: Edit | None = None

    def encode(self) -> bytes:
        return HISTORY_FORMAT.encode(self.model_dump(mode="json"))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(**HISTORY_FORMAT.decode(data))

    def begin_edit(self, summary: str, user_id: int) -> Self:
        return self.model_copy(update={"open_edit": Edit(summary=summary, user_id=user_id)})

    def complete_edit(self, before: core.Choices, after: core.Choices) -> Self:
        """Record the difference between the stored choices ``before`` and ``after`` the edit."""
        edits, pending = self.edits, self.pending_tables
        if self.open_edit:
            old, new = _flatten_choices(before), _flatten_choices(after)
            values = [(key, old.get(key)) for key in old | new if old.get(key) != new.get(key)]
            edits = [*edits, self.open_edit.model_copy(update={"previous_values": values})]
        if pending and not set(pending.keys) <= set(after.removed_tables):
            pending = None
        return type(self)(edits=edits, pending_tables=pending)

    def record_addition(
        self, summary: str, user_id: int, image_ids: list[str], table_keys: list[str]
    ) -> Self:
        """List an addition as an edit, whose undoing excludes its images and removes its tables."""
        keys: list[KeyPath] = [("excluded_image_ids", image_id) for image_id in image_ids]
        keys += [("removed_tables", key) for key in table_keys]
        values = [(key, True) for key in keys]
        edit = Edit(summary=summary, user_id=user_id, previous_values=values, is_addition=True)
        return self.model_copy(update={"edits": [*self.edits, edit]})

    def make_permanent(self, field_name: str) -> Self:
        """Return a copy in which the edits of the field ``field_name`` cannot be undone."""
        edits = [
            edit.model_copy(update={"previous_values": []})
            if any(key[0] == field_name for key, _ in edit.previous_values)
            else edit
            for edit in self.edits
        ]
        return self.model_copy(update={"edits": edits})

    def list_edits_to_undo(self, edit_id: str) -> list[Edit]:
        """Return the edit ``edit_id``, followed by the later edits that depend on it."""
        selected: list[Edit] = []
        keys: set[KeyPath] = set()
        fields: set[str] = set()
        for edit in self.edits:
            if not edit.is_undoable or (edit.is_addition and edit.id != edit_id):
                continue
            own_keys = {key for key, _ in edit.previous_values}
            own_fields = {key[0] for key in own_keys} - _CLASS_INDEPENDENT_FIELDS
            shares_classes = fields and own_fields and (fields | own_fields) - {*IMAGE_LABEL_FIELDS}
            if edit.id == edit_id or shares_classes or keys & own_keys:
                selected.append(edit)
                keys |= own_keys
                fields |= own_fields
        if not selected:
            raise DatasetError("Nothing was changed: that edit has been undone, or is permanent.")
        return selected

    def undo_edits(self, edits: list[Edit], choices: core.Choices) -> tuple[Self, core.Choices]:
        """Return the history and ``choices`` without the result of ``list_edits_to_undo``."""
        values = _flatten_choices(choices)
        for edit in reversed(edits):
            values.update(edit.previous_values)
        undone = {edit.id: edit.model_copy(update={"is_undone": True}) for edit in edits}
        remaining = [undone.get(edit.id, edit) for edit in self.edits]
        return self.model_copy(update={"edits": remaining}), _build_choices(values)


HISTORY_FORMAT = DocumentFormat(
    "dataset's edit history",
    keys={name: field.annotation for name, field in EditHistory.model_fields.items()},
)


def _flatten_choices(choices: core.Choices) -> dict[KeyPath, Any]:
    def iterate_leaves(key: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
        if isinstance(value, dict):
            for name, child in value.items():
                yield from iterate_leaves((*key, name), child)
        else:
            yield key, value

    document = choices.model_dump(mode="json")
    document |= {name: dict.fromkeys(document[name], True) for name in _SET_FIELDS}
    return dict(iterate_leaves((), document))


def _build_choices(values: dict[KeyPath, Any]) -> core.Choices:
    """The inverse of ``_flatten_choices``. A value of None selects the default."""
    document: dict[str, Any] = {}
    for (*parent_names, name), value in values.items():
        if value is not None:
            parent = document
            for parent_name in parent_names:
                parent = parent.setdefault(parent_name, {})
            parent[name] = value
    sets = {name: sorted(document.get(name, ())) for name in _SET_FIELDS}
    return core.Choices().replace_fields(**document | sets)
