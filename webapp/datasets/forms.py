"""The dataset forms. A ``ChoicesForm`` converts its input to an update of ``core.Choices``."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from django import forms

from classifier_core import datasets as core
from classifier_core.datasets.labels.label_sources import describe_source
from classifier_core.errors import DatasetError
from classifier_core.images.margins import MAX_MARGIN, Margins
from classifier_core.text import format_count, normalize_text, quote_names
from webapp.datasets.catalogue import CatalogueEntry
from webapp.datasets.models import Dataset, build_author
from webapp.datasets.revisions import Revision
from webapp.datasets.selection import list_matching_entries
from webapp.datasets.services.labels import resolve_provenance

SIDES = ("left", "top", "right", "bottom")
STALE_PAGE_MESSAGE = (
    "That page was out of date: the dataset has been edited since it was opened. Check it as it "
    "is now, then try again."
)


class ChoicesForm(forms.Form):
    #: False if the edit deletes the unused table columns.
    keep_table = True

    def __init__(self, dataset: Dataset, data: Any = None, user_id: int = 0) -> None:
        super().__init__(data)
        self.dataset, self.user_id = dataset, user_id
        self.current_choices = dataset.read_revision(Revision.read_choices)
        self.overview = dataset.overview
        self.add_fields(self.current_choices)

    def add_fields(self, choices: core.Choices) -> None:
        """Add the fields that depend on the dataset."""

    def update_choices(self, choices: core.Choices) -> core.Choices:
        """Return a copy of ``choices`` with the validated input applied."""
        raise NotImplementedError

    def describe_edit(self) -> str:
        """Return the entry for the edit history. It must name no image and no patient."""
        raise NotImplementedError

    def build_confirmation(self) -> dict[str, Any] | None:
        """Return the context of datasets/merge.html, if the edit must be confirmed first."""
        return None

    def match_class_name(self, text: str, skipped_name: str = "") -> str:
        """Return the class that differs from ``text`` only in letter case, or else ``text``."""
        text = normalize_text(text)
        names = [*self.dataset.classes, *self.current_choices.excluded_classes]
        matches = (n for n in names if n.casefold() == text.casefold() and n != skipped_name)
        return text if text in names else next(matches, text)


class MarginsForm(ChoicesForm):
    def add_fields(self, choices: core.Choices) -> None:
        for side in SIDES:
            self.fields[side] = forms.FloatField(
                label=f"{side.capitalize()}, %",
                min_value=0,
                max_value=round(100 * MAX_MARGIN),
                initial=f"{100 * getattr(choices.margins, side):g}",
            )
        self.fields["blank"] = forms.BooleanField(
            label="Paint them black in place of cropping",
            required=False,
            initial=choices.margins.blank,
        )

    def update_choices(self, choices: core.Choices) -> core.Choices:
        fractions = {side: self.cleaned_data[side] / 100 for side in SIDES}
        return choices.replace_fields(
            margins=Margins(**fractions, blank=self.cleaned_data["blank"])
        )

    def describe_edit(self) -> str:
        sides = [
            f"{side} {self.cleaned_data[side]:g}%" for side in SIDES if self.cleaned_data[side]
        ]
        verb = "Blanked" if self.cleaned_data["blank"] else "Cropped"
        return f"{verb} the margins: {', '.join(sides)}" if sides else "Reset the margins"


class ClassForm(ChoicesForm):
    """Renames, merges, excludes or restores one class."""

    action = forms.ChoiceField(
        choices=[(name, name) for name in ("rename", "leave-out", "restore")]
    )
    new_name = forms.CharField(max_length=100, required=False)
    confirmed = forms.BooleanField(required=False)

    def add_fields(self, choices: core.Choices) -> None:
        names = [*self.dataset.classes, *choices.excluded_classes]
        self.fields["name"] = forms.ChoiceField(choices=[(name, name) for name in names])

    def update_choices(self, choices: core.Choices) -> core.Choices:
        name = self.cleaned_data["name"]
        match self.cleaned_data["action"]:
            case "rename":
                return choices.rename_class(name, self._get_new_name())
            case "leave-out":
                return choices.exclude_class(name)
        return choices.restore_class(name)

    def describe_edit(self) -> str:
        name = self.cleaned_data["name"]
        match self.cleaned_data["action"]:
            case "rename" if self._is_merge():
                return f"Merged the class “{name}” into “{self._get_new_name()}”"
            case "rename":
                return f"Renamed the class “{name}” to “{self._get_new_name()}”"
            case "leave-out":
                return f"Left out the class “{name}”"
        return f"Put back the class “{name}”"

    def build_confirmation(self) -> dict[str, Any] | None:
        if self.cleaned_data["confirmed"] or not self._is_merge():
            return None
        classes = {entry["name"]: entry for entry in self.overview["classes"]}
        merged = [classes[self.cleaned_data["name"]], classes[self._get_new_name()]]
        return {"classes": merged, "image_count": sum(entry["images"] for entry in merged)}

    def _get_new_name(self) -> str:
        return self.match_class_name(self.cleaned_data["new_name"], self.cleaned_data["name"])

    def _is_merge(self) -> bool:
        other_classes = set(self.dataset.classes) - {self.cleaned_data["name"]}
        return self.cleaned_data["action"] == "rename" and self._get_new_name() in other_classes


class StringListField(forms.MultipleChoiceField):
    def valid_value(self, value: Any) -> bool:
        """Accept any value, since the choices are too many to list."""
        return True


class ImagesForm(ChoicesForm):
    """Relabels, excludes or restores the selected images, or separates them from their copies."""

    action = forms.ChoiceField(
        choices=[(name, name) for name in ("relabel", "leave-out", "restore", "not-a-copy")]
    )
    image_id = StringListField(required=False)
    #: Selects every image that ``query`` matches, in place of ``image_id``, if there are so many.
    match_count = forms.IntegerField(required=False)
    #: The query string of the gallery.
    query = forms.CharField(required=False)
    label = forms.CharField(max_length=100, required=False)
    #: The id of the run whose page submitted the form; ``label`` uses its class names.
    run = forms.IntegerField(required=False, min_value=1, max_value=2**31 - 1)

    @cached_property
    def entries(self) -> list[CatalogueEntry]:
        """The selected images. Raises DatasetError if a stale page or an earlier run chose them."""
        catalogue = self.dataset.revision.catalogue
        if expected_count := self.cleaned_data["match_count"]:
            query, run_id = self.cleaned_data["query"], self.cleaned_data["run"]
            entries = list_matching_entries(self.dataset, query, run_id)
            if len(entries) != expected_count:
                raise DatasetError(f"Nothing was changed. {STALE_PAGE_MESSAGE}")
            return entries
        if not (image_ids := set(self.cleaned_data["image_id"])):
            raise DatasetError("Nothing was changed. Tick at least one image.")
        entries = catalogue.filter_by_image_ids(image_ids)[:]
        if len(entries) < len(image_ids):
            raise DatasetError(
                "Nothing was changed. An image that you ticked is no longer in the dataset. "
                "Tick them under the Images tab."
            )
        return entries

    def update_choices(self, choices: core.Choices) -> core.Choices:
        image_ids = {entry.image_id for entry in self.entries}
        match self.cleaned_data["action"]:
            case "relabel":
                return self._relabel_images(choices)
            case "leave-out":
                return choices.exclude_images(image_ids)
            case "not-a-copy":
                return self._mark_distinct(choices)
        # An excluded class returns with the selected images only.
        for name in self._list_restored_classes():
            others = self.dataset.revision.catalogue.filter_by(state="left-out", label=name)[:]
            choices = choices.restore_class(name).exclude_images(each.image_id for each in others)
        return choices.restore_images(image_ids)

    def describe_edit(self) -> str:
        images = format_count(len(self.entries), "image")
        match self.cleaned_data["action"]:
            case "relabel":
                return f"Relabelled {images} as “{self.resolved_label}”"
            case "leave-out":
                return f"Left out {images}"
            case "not-a-copy":
                return f"Marked {images} as not a copy"
        if names := self._list_restored_classes():
            return f"Put back {images} of {quote_names(names)}; any others there stay left out"
        return f"Put back {images}"

    def _relabel_images(self, choices: core.Choices) -> core.Choices:
        image_ids = {entry.image_id for entry in self.entries}
        updated = choices.relabel_images(image_ids, self.resolved_label)
        contents = self.dataset.read_revision(Revision.read_contents)
        provenances = {
            item.id: resolve_provenance(item.label, item.provenance, "entered")
            for item in contents.items + contents.excluded_items
            if item.id in image_ids
            and updated.labels_by_image_id[item.id] != choices.labels_by_image_id.get(item.id)
        }
        return updated.replace_fields(
            provenance_by_image_id=choices.provenance_by_image_id
            | {image_id: value for image_id, value in provenances.items() if value}
        ).record_authors(dict.fromkeys(provenances, build_author(self.user_id)))

    def _mark_distinct(self, choices: core.Choices) -> core.Choices:
        used = self.dataset.revision.catalogue.filter_by(state="used")
        for entry in self.entries:
            if len(used.filter_by(digest=entry.digest)) > 1:
                raise DatasetError(
                    "Nothing was changed: another image has exactly the same pixels as "
                    f"“{entry.file}”, so it is a copy. Leave one of them out."
                )
        return choices.mark_distinct(entry.image_id for entry in self.entries)

    def _list_restored_classes(self) -> list[str]:
        return sorted({e.label for e in self.entries} & {*self.current_choices.excluded_classes})

    @cached_property
    def resolved_label(self) -> str:
        """The current name of the class in the ``label`` field."""
        label = normalize_text(self.cleaned_data["label"])
        run = self.dataset.runs.filter(pk=self.cleaned_data["run"] or 0).first()
        if run is None:
            return self.match_class_name(label)
        target = run.core_run.target
        if run.is_combined or (target and not target.keeps_labels):
            raise DatasetError(
                "Nothing was changed: this run's classes are not the dataset's labels. "
                "Relabel under Images."
            )
        snapshot = run.core_run.dataset
        if snapshot.import_report.label_from != self.overview["import_report"]["label_from"]:
            raise DatasetError(
                "Nothing was changed: this run took its labels from "
                f"{describe_source(snapshot.import_report.label_from)}, which the dataset no "
                "longer does. Choose that source again under Labels, or relabel under Images."
            )
        current_name = self.dataset.map_class_names(snapshot).get(label, label)
        if current_name != label and label in self.dataset.classes:
            raise DatasetError(
                f"Nothing was changed: this run's “{label}” is now called “{current_name}”, and "
                f"“{label}” is another class. Relabel under the dataset's Images tab."
            )
        return self.match_class_name(current_name)


class AuditFixForm(ChoicesForm):
    """Applies the fix of one audit issue."""

    def add_fields(self, choices: core.Choices) -> None:
        issues = self.overview["audit_issues"]
        self.issues = {issue["kind"]: issue for issue in issues if issue["fix"]}
        self.fields["issue"] = forms.ChoiceField(
            choices=[(kind, kind) for kind in self.issues],
        )

    def update_choices(self, choices: core.Choices) -> core.Choices:
        return choices.replace_fields(**self.issues[self.cleaned_data["issue"]]["fix"])

    def describe_edit(self) -> str:
        return f"Followed the audit: {self.issues[self.cleaned_data['issue']]['fix_title']}"


class NameForm(forms.ModelForm):
    class Meta:
        model = Dataset
        fields = ["name"]


class ShareForm(forms.Form):
    username = forms.CharField(label="User name")
