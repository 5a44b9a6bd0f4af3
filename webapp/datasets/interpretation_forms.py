"""The forms that change how a dataset's files and tables are interpreted."""

from __future__ import annotations

import shlex
from typing import Any

from django import forms

from classifier_core import datasets as core
from classifier_core.datasets.labels.label_sources import describe_source
from classifier_core.errors import DatasetError
from classifier_core.text import format_count, quote_names
from webapp.datasets.forms import STALE_PAGE_MESSAGE, ChoicesForm
from webapp.datasets.revisions import Revision

_SOURCE_NOUNS = {"label": "labels", "group": "patients"}


class SourceForm(ChoicesForm):
    """Selects the label source or the group source that the preview points at."""

    def add_fields(self, choices: core.Choices) -> None:
        self.kind = "label" if "label_from" in self.data else "group"
        options = self.overview["import_report"][f"{self.kind}_options"]
        titles = {"none": "Not given"} | {option["value"]: option["title"] for option in options}
        self.fields[f"{self.kind}_from"] = forms.ChoiceField(choices=titles)

    def update_choices(self, choices: core.Choices) -> core.Choices:
        if self.kind == "label":
            return choices.select_label_source(self.cleaned_data["label_from"])
        return choices.replace_fields(group_from=self.cleaned_data["group_from"])

    def describe_edit(self) -> str:
        return _describe_source_edit(self.kind, self.cleaned_data[f"{self.kind}_from"])


class AmbiguityForm(ChoicesForm):
    """Resolves one ambiguity. An option is identified by its flags, which no other edit changes."""

    def add_fields(self, choices: core.Choices) -> None:
        self.options = {
            shlex.join(option["flags"]): option
            for ambiguity in self.overview["import_report"]["ambiguities"]
            for option in ambiguity["options"]
        }
        self.fields["option"] = forms.ChoiceField(choices=[(key, key) for key in self.options])

    def update_choices(self, choices: core.Choices) -> core.Choices:
        return choices.replace_fields(**self.options[self.cleaned_data["option"]]["choices"])

    def describe_edit(self) -> str:
        return describe_resolution(self.options[self.cleaned_data["option"]]["choices"])


class TableForm(ChoicesForm):
    """Removes a table, uses a removed one again, or confirms those that are pending."""

    def add_fields(self, choices: core.Choices) -> None:
        keys = [table.get("key") for table in self.overview["import_report"]["tables"]]
        for name, values in (("remove", keys), ("restore", choices.removed_tables)):
            self.fields[name] = forms.ChoiceField(choices=[(v, v) for v in values], required=False)

    def update_choices(self, choices: core.Choices) -> core.Choices:
        if key := self.cleaned_data["remove"]:
            return choices.remove_table(key)
        removed = set(choices.removed_tables) - set(self._list_restored_keys())
        return choices.replace_fields(removed_tables=sorted(removed))

    def describe_edit(self) -> str:
        if key := self.cleaned_data["remove"]:
            return f"Removed the table “{get_table_name(key)}”"
        return f"Applied the table {quote_names(map(get_table_name, self._list_restored_keys()))}"

    def _list_restored_keys(self) -> list[str]:
        if key := self.cleaned_data["restore"]:
            return [key]
        pending = self.dataset.read_revision(Revision.read_history).pending_tables
        if pending is None:
            raise DatasetError(f"Nothing was changed. {STALE_PAGE_MESSAGE}")
        return pending.keys


class ColumnForm(ChoicesForm):
    """Keeps a column that was dropped, or drops one that is kept."""

    def add_fields(self, choices: core.Choices) -> None:
        report = self.overview["import_report"]
        retained = [column["name"] for column in report["metadata_columns"]]
        for name, values in (("keep", report["unused_columns"]), ("drop", retained)):
            self.fields[name] = forms.ChoiceField(choices=[(v, v) for v in values], required=False)

    def update_choices(self, choices: core.Choices) -> core.Choices:
        retained, dropped = set(choices.keep_columns), set(choices.drop_columns)
        if name := self.cleaned_data["drop"]:
            retained, dropped = retained - {name}, dropped | {name}
        elif (name := self.cleaned_data["keep"]) in dropped:
            dropped.remove(name)
        elif name:
            retained.add(name)
        return choices.replace_fields(keep_columns=sorted(retained), drop_columns=sorted(dropped))

    def describe_edit(self) -> str:
        if name := self.cleaned_data["drop"]:
            return f"Dropped the column “{name}”"
        return f"Kept the column “{self.cleaned_data['keep']}”"


class ReadingForm(ChoicesForm):
    """Selects the label source, the group source and the columns for breakdowns."""

    def add_fields(self, choices: core.Choices) -> None:
        report = self.overview["import_report"]
        labels = dict(_build_option_choices(report["label_options"], "class", "classes"))
        # A browser submits the first option unless the current value is among the options.
        labels.setdefault(report["label_from"], "Not given")
        self.fields["label_from"] = forms.ChoiceField(
            label="The label is", choices=list(labels.items())
        )
        self.fields["group_from"] = forms.ChoiceField(
            label="The patient or specimen is",
            choices=_build_option_choices(report["group_options"], "group"),
            help_text="One group's images stay together, so the score holds on new patients.",
        )
        # Include the headings of unmatched tables, which need another match column.
        headings = [table["column"] for table in report["tables"]]
        headings += [name for keys in choices.inferred.matches.values() for name, _ in keys]
        headings += report["columns"] + report["unused_columns"]
        headings += [choices.match_column] if choices.match_column != "auto" else []
        if headings:
            self.fields["match_column"] = forms.ChoiceField(
                label="Match rows to images by",
                choices=[
                    ("auto", "The column that fits best"),
                    *((name, name) for name in dict.fromkeys(headings)),
                ],
            )
        in_use = {report["label_from"], report["group_from"]}
        other_columns = [name for name in report["columns"] if f"column:{name}" not in in_use]
        if other_columns := list(dict.fromkeys(other_columns + choices.keep_columns)):
            self.fields["keep_columns"] = forms.MultipleChoiceField(
                label="Break scores down by",
                choices=[(name, name) for name in other_columns],
                required=False,
                widget=forms.CheckboxSelectMultiple,
                help_text="Such as the site, device or sex. They can also hold out a test set.",
            )
        if report["has_boxes"]:
            self.fields["use_boxes"] = forms.BooleanField(
                label="Cut the images into one crop for each box", required=False
            )
        if self.overview["splits"] or not choices.use_split:
            self.fields["use_split"] = forms.BooleanField(
                label="Keep the dataset's own test split", required=False
            )
        self.initial = {
            "label_from": report["label_from"],
            "group_from": report["group_from"],
            "match_column": choices.match_column,
            "keep_columns": list(choices.keep_columns),
            "use_boxes": bool(self.overview["fields"]),
            "use_split": choices.use_split,
        }

    def update_choices(self, choices: core.Choices) -> core.Choices:
        # Unchanged fields stay "auto", so that a table that is added later can supply them.
        changes = {name: self.cleaned_data[name] for name in self.changed_data}
        if source := changes.pop("label_from", None):
            choices = choices.select_label_source(source)
        return choices.replace_fields(**changes)

    def describe_edit(self) -> str:
        parts = [
            describe_resolution({name: self.cleaned_data[name]})
            if name in ("label_from", "group_from", "match_column")
            else f"Changed “{self.fields[name].label}”"
            for name in self.changed_data
        ]
        return "; ".join(parts)


class DeleteColumnsForm(ChoicesForm):
    keep_table = False

    def update_choices(self, choices: core.Choices) -> core.Choices:
        return choices

    def describe_edit(self) -> str:
        return "Deleted the dropped columns for good"


def get_table_name(key: str) -> str:
    """Return the file name in a ``TableMatch.key``."""
    return key.partition("/")[2]


def describe_resolution(values: dict[str, str]) -> str:
    """Return the history entry for setting the ``Choices`` fields ``values``."""
    return "; ".join(
        _describe_source_edit(kind, value)
        if (kind := name.removesuffix("_from")) in _SOURCE_NOUNS
        else f"Set “{name.replace('_', ' ')}” to “{value}”"
        for name, value in values.items()
    )


def _describe_source_edit(kind: str, source: str) -> str:
    if source in ("none", "auto"):
        return f"Set the source of the {_SOURCE_NOUNS[kind]} to “{source}”"
    return f"Took the {_SOURCE_NOUNS[kind]} from {describe_source(source)}"


def _build_option_choices(
    options: list[dict[str, Any]], noun: str, plural: str | None = None
) -> list[tuple[str, str]]:
    def format_title(option: dict[str, Any]) -> str:
        if not option["count"]:
            return str(option["title"])
        examples = ", ".join(example[:24] for example in option["examples"][:3])
        count_text = format_count(option["count"], noun, plural)
        return f"{option['title']} ({count_text}{': ' if examples else ''}{examples})"

    return [(option["value"], format_title(option)) for option in options]
