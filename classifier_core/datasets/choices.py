"""The researcher's import settings and edits, as immutable models stored in JSON."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from classifier_core.datasets.dataset import sort_naturally
from classifier_core.datasets.label_provenance import Provenance
from classifier_core.datasets.records import DocumentFormat
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from classifier_core.text import normalize_text

MAX_CLASS_NAME = 200
#: Who set a label and when: the id of a user of the site, and a time in ISO 8601.
Author = tuple[int, str]

#: The fields of ``LabelEdits`` that are keyed by image id.
IMAGE_LABEL_FIELDS = ("labels_by_image_id", "provenance_by_image_id", "authors_by_image_id")

SOURCE_PATTERN = (
    r"^(auto|none|dicom|study|original|words|number|boxes|folder:last"
    r"|folder:[1-9]\d?:[1-9]\d?"
    r"|(folder|name|prefix|trim):[1-9]\d?|column:.+)$"
)


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Inferences(_FrozenModel):
    """What "auto" resolved to for earlier uploads. None means that it is still to be inferred."""

    #: The label source, unless ``box_labels`` applies.
    label_from: str | None = None
    group_from: str | None = None
    use_boxes: bool | None = None
    #: Whether the boxes give the labels while they are in use.
    box_labels: bool | None = None
    split_columns: list[str] = []
    #: ``(Match.column, Match.source)`` of each sheet, by ``matching.get_table_key``.
    matches: dict[str, list[tuple[str, str]]] = {}
    #: The uploads up to this one are read jointly, as format 1 read them, and keep their labels.
    last_joint_upload_index: int = 0
    #: Top-level directories that are never wrappers, even if an erasure leaves only one of them.
    top_directories: list[str] = []
    #: The headings of the identifying columns that were deleted from the scan.
    dropped_columns: list[str] = []


class LabelEdits(_FrozenModel):
    """The edits that are meaningful for one label source only."""

    #: Maps a source label to its current name. Classes with equal names merge.
    class_names: dict[str, str] = {}
    excluded_classes: list[str] = []
    #: From ``Item.id`` to the present name of its class.
    labels_by_image_id: dict[str, str] = {}
    #: From ``Item.id`` to how its label was obtained. A plain correction has no entry.
    provenance_by_image_id: dict[str, Provenance] = {}
    #: By ``Item.id``, for labels that were set or imported after the first upload.
    authors_by_image_id: dict[str, Author] = {}
    #: Classes in the order of their keyboard shortcuts. They need not have an image.
    class_order: tuple[str, ...] = ()
    #: The labels of the source before edits; None until the edits are applied to a scan.
    source_labels: list[str] | None = None


class Choices(LabelEdits):
    """Settings for ``interpret_scan``. By default everything is inferred. Edits return a copy."""

    #: "auto", or the value of one of ``ImportReport.label_options``.
    label_from: str = Field(default="auto", pattern=SOURCE_PATTERN)
    group_from: str = Field(default="auto", pattern=SOURCE_PATTERN)
    #: The column of the label table that names the images or their patients.
    match_column: str = "auto"
    split_from: str = Field(default="auto", pattern=r"^(auto|none|folder|column:.+)$")
    #: Whether files that differ only in a channel's name are one image.
    channels: Literal["auto", "merge", "separate"] = "auto"
    #: What happens to images that seem to be derived from another, such as masks.
    derived: Literal["auto", "ignore", "keep"] = "auto"
    #: ``TableMatch.key`` of the tables to disregard.
    removed_tables: list[str] = []
    #: The images that are no near copy of any other, although they were detected as one.
    distinct_image_ids: list[str] = []
    #: The dataset predates ambiguities. It keeps its exact ids and labels, and raises none.
    is_legacy: bool = False
    #: Columns for breaking scores down or holding a site out, kept even if they look identifying.
    keep_columns: list[str] = []
    #: Columns to treat as identifying.
    drop_columns: list[str] = []
    #: None crops the boxes if at least a tenth of the images are annotated.
    use_boxes: bool | None = None
    use_split: bool = True
    margins: Margins = Margins()
    #: Applies under every label source: an unusable image is unusable for any target.
    excluded_image_ids: list[str] = []
    #: The label source of the inherited ``LabelEdits`` fields; None means the one in effect.
    edits_source: str | None = None
    #: The edits of the other label sources, by source.
    inactive_edits: dict[str, LabelEdits] = {}
    inferred: Inferences = Inferences()

    def encode(self) -> bytes:
        return CHOICES_FORMAT.encode(self.model_dump(mode="json"))

    def replace_fields(self, **fields: Any) -> Self:
        """Return a validated copy with ``fields`` replaced, or raise ``DatasetError``."""
        try:
            return self.model_validate({**dict(self), **fields})
        except ValidationError as error:
            name = error.errors()[0]["loc"][0]
            raise DatasetError(f"That is no choice for “{name}”. Pick one on offer.") from None

    def pin_inferences(self, **fields: Any) -> Self:
        """Return a copy with ``fields`` of ``inferred`` replaced."""
        return self.replace_fields(inferred=self.inferred.model_copy(update=fields))

    def select_label_source(self, source: str) -> Self:
        """Set ``label_from``. Returning to the inferred source also restores how it was read."""
        is_inferred = source == self.inferred.label_from and not self.inferred.box_labels
        return self.replace_fields(label_from="auto" if is_inferred else source)

    def activate_edits(self, source: str) -> Self:
        """Activate the edits of label source ``source``, and store the others for later."""
        if self.edits_source in (None, source):
            return self.replace_fields(edits_source=source)
        inactive = dict(self.inactive_edits)
        has_image_edits = self.labels_by_image_id or self.provenance_by_image_id
        if self.class_names or self.excluded_classes or self.class_order or has_image_edits:
            fields = {name: getattr(self, name) for name in LabelEdits.model_fields}
            inactive[self.edits_source] = LabelEdits(**fields)
        # An addition that brings the first label source must not hide the labels set so far.
        is_first_source = (self.edits_source, self.label_from) == ("none", "auto")
        inherited = inactive.get("none") if is_first_source else None
        active = inactive.pop(source, inherited or LabelEdits())
        return self.replace_fields(**dict(active), edits_source=source, inactive_edits=inactive)

    def list_classes(self) -> list[str]:
        """Return the classes that are not excluded: ``class_order``, then the others by name."""
        names = {self.class_names.get(read, read) for read in self.source_labels or []}
        ordered = [
            *self.class_order,
            *sort_naturally(names.union(self.labels_by_image_id.values())),
        ]
        return [name for name in dict.fromkeys(ordered) if name not in self.excluded_classes]

    def add_classes(self, names: Iterable[str]) -> Self:
        """Fix the order of the classes, and append those of ``names`` that are new in any case."""
        classes = self.list_classes()
        for name in map(_validate_class_name, names):
            self._check_not_excluded(name)
            if name.casefold() not in map(str.casefold, classes):
                classes.append(name)
        return self.replace_fields(class_order=classes)

    def rename_class(self, old: str, new: str) -> Self:
        """Rename a class. If ``new`` is another class, the two merge."""
        new = _validate_class_name(new)
        self._check_not_excluded(old)
        self._check_not_excluded(new)
        names = {read: new if name == old else name for read, name in self.class_names.items()}
        # A name that only an edit introduced must not capture images that are added under it.
        if self.source_labels is None or old in self.source_labels:
            names.setdefault(old, new)
        return self.replace_fields(
            class_names={read: name for read, name in names.items() if read != name},
            class_order=list(dict.fromkeys(new if n == old else n for n in self.class_order)),
            labels_by_image_id={
                image_id: new if name == old else name
                for image_id, name in self.labels_by_image_id.items()
            },
        )

    def exclude_class(self, name: str) -> Self:
        return self.replace_fields(excluded_classes=sorted({*self.excluded_classes, name}))

    def restore_class(self, name: str) -> Self:
        return self.replace_fields(excluded_classes=sorted({*self.excluded_classes} - {name}))

    def relabel_images(
        self, image_ids: Iterable[str], label: str, provenance: Provenance | None = None
    ) -> Self:
        """Assign ``label`` to the images. Without ``provenance``, each keeps its own.

        A class's name in another letter case, or from before its renaming, means that class.
        """
        label = _validate_class_name(label)
        names = [self.class_names.get(read, read) for read in self.source_labels or []]
        classes = sorted({*names, *self.class_order, *self.labels_by_image_id.values()})
        if label not in classes:
            label = next((name for name in classes if name.casefold() == label.casefold()), label)
        # After a merge the original name is free, so that images can be split off again.
        is_renamed = names.count(self.class_names.get(label, "")) == 1
        if is_renamed and label not in classes:
            label = self.class_names[label]
        self._check_not_excluded(label)
        labels = dict.fromkeys(image_ids, label)
        return self.replace_fields(
            labels_by_image_id=self.labels_by_image_id | labels,
            provenance_by_image_id=self.provenance_by_image_id
            | (dict.fromkeys(labels, provenance) if provenance else {}),
        )

    def record_authors(self, authors: Mapping[str, Author]) -> Self:
        return self.replace_fields(authors_by_image_id={**self.authors_by_image_id, **authors})

    def clear_labels(self, image_ids: Iterable[str]) -> Self:
        """Remove the images' label edits, provenance and authors. Imported labels apply again."""
        return self.replace_fields(**_filter_image_edits(self, set(image_ids)))

    def exclude_images(self, image_ids: Iterable[str]) -> Self:
        excluded = {*self.excluded_image_ids, *image_ids}
        return self.replace_fields(excluded_image_ids=sorted(excluded))

    def restore_images(self, image_ids: Iterable[str]) -> Self:
        excluded = {*self.excluded_image_ids} - {*image_ids}
        return self.replace_fields(excluded_image_ids=sorted(excluded))

    def mark_distinct(self, image_ids: Iterable[str]) -> Self:
        """Record that the images are no near copies. Identical pixels remain copies."""
        distinct = {*self.distinct_image_ids, *image_ids}
        return self.replace_fields(distinct_image_ids=sorted(distinct))

    def remove_table(self, key: str) -> Self:
        """Disregard the table whose ``TableMatch.key`` is ``key``."""
        return self.replace_fields(removed_tables=sorted({*self.removed_tables, key}))

    def drop_images(self, image_ids: Collection[str]) -> Self:
        """Remove every mention of ``image_ids``."""
        return self.restore_images(image_ids).replace_fields(
            **_filter_image_edits(self, image_ids),
            distinct_image_ids=[each for each in self.distinct_image_ids if each not in image_ids],
            inactive_edits={
                source: edits.model_copy(update=_filter_image_edits(edits, image_ids))
                for source, edits in self.inactive_edits.items()
            },
        )

    def _check_not_excluded(self, name: str) -> None:
        if name in self.excluded_classes:
            raise DatasetError(
                f"Nothing was changed: the class “{name}” is left out. Put it back first, "
                "or use another name."
            )


CHOICES_FORMAT = DocumentFormat(
    "dataset's list of edits",
    keys={name: field.annotation for name, field in Choices.model_fields.items()},
    added={
        "split_from": "auto",
        "channels": "separate",
        "derived": "keep",
        "removed_tables": [],
        "drop_columns": [],
        "distinct_image_ids": [],
        "is_legacy": True,
        "provenance_by_image_id": {},
        "authors_by_image_id": {},
        "class_order": (),
    },
)


def _filter_image_edits(edits: LabelEdits, image_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return the fields of ``edits`` that are keyed by image id, without ``image_ids``."""
    return {
        name: {key: value for key, value in getattr(edits, name).items() if key not in image_ids}
        for name in IMAGE_LABEL_FIELDS
    }


def _validate_class_name(text: str) -> str:
    name = normalize_text(text)
    if not 0 < len(name) <= MAX_CLASS_NAME:
        raise DatasetError(f"Give the class a name of 1 to {MAX_CLASS_NAME} characters.")
    return name
