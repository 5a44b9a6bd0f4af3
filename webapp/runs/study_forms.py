"""The part of a run's form that selects its datasets, cohort, target and held-out images."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from django import forms
from django.http import QueryDict

from classifier_core import runs as core
from classifier_core.datasets import Dataset as CoreDataset
from classifier_core.errors import PatchlensError
from classifier_core.runs import cohort
from classifier_core.runs.settings import MAX_CONDITIONS
from classifier_core.runs.targets import is_finding_column
from webapp.runs.schema_forms import LinesField

#: The settings that ``StudyFields`` has fields for.
STUDY_SETTINGS = (
    *("where", "target_column", "positive_class", "positive_name", "ordinal", "grades"),
    *("multi_label", "findings", "leave_one_out_by", "test_column", "test_values"),
)
#: The fields whose value changes the choices of others.
CONTROLLING_FIELDS = ("other_datasets", "target_column", "target_kind", "test_column")
#: A column with more distinct values gets no checkboxes and no suggestions.
_MAX_CHOICES = 50
_CONDITION_PARTS = ("column", "operator", "value")
_OPERATOR_TITLES = {
    "=": "is",
    "!=": "is not",
    ">=": "is at least",
    ">": "is over",
    "<=": "is at most",
    "<": "is under",
}
_TARGET_KINDS = [
    ("", "Classes"),
    ("ordinal", "Ordered grades"),
    ("findings", "Several findings per image"),
]


def convert_to_form_values(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the values of ``StudyFields`` that reproduce a run's ``settings``."""
    positive = settings.get("positive_class") or []
    values: dict[str, Any] = {
        "positive_class": [positive] if isinstance(positive, str) else positive
    }
    if settings.get("ordinal") or settings.get("grades"):
        values["target_kind"] = "ordinal"
    if settings.get("multi_label") or settings.get("findings"):
        values["target_kind"] = "findings"
    for row, text in enumerate(settings.get("where", ())):
        values |= zip(list_condition_fields(row), cohort.Condition.parse(text), strict=True)
    return values


def list_condition_fields(row: int) -> list[str]:
    return [f"where-{row}-{part}" for part in _CONDITION_PARTS]


def read_list(values: QueryDict | dict[str, Any], name: str) -> list[str]:
    """Return the values of ``name``, which are checkboxes or the lines of a text area."""
    entries = values.getlist(name) if isinstance(values, QueryDict) else values.get(name) or []
    return LinesField.split_lines(entries)


class StudyFields:
    """Form fields whose choices follow from ``contents`` and from each other's ``values``."""

    def __init__(self, contents: CoreDataset, values: QueryDict | dict[str, Any]) -> None:
        self._contents, self._values = contents, values
        self.column_names = cohort.list_column_names(contents)
        self.kind = self._read_text("target_kind")
        used_rows = [row for row in range(MAX_CONDITIONS) if self._read_condition(row).column]
        self.condition_count = min(max(used_rows, default=-1) + 2, MAX_CONDITIONS)

    def _read_text(self, name: str) -> str:
        return str(self._values.get(name) or "").strip()

    def _read_condition(self, row: int) -> cohort.Condition:
        return cohort.Condition(*map(self._read_text, list_condition_fields(row)))

    def _list_values(self, column: str) -> list[str]:
        """Return the distinct values of ``column``; none if it is unknown or has too many."""
        with suppress(PatchlensError):
            values = cohort.read_column(self._contents, column).list_distinct() if column else []
            return values if len(values) <= _MAX_CHOICES else []
        return []

    def list_classes(self) -> list[str]:
        column = self._read_text("target_column")
        return self._list_values(column) if column else self._contents.classes

    def list_suggestions(self, row: int) -> list[str]:
        return self._list_values(self._read_condition(row).column)

    def build_cohort_fields(self) -> dict[str, forms.Field]:
        columns = dict.fromkeys([*self.column_names, cohort.LABEL_COLUMN])
        fields: dict[str, forms.Field] = {}
        for row in range(self.condition_count):
            column, operator, value = list_condition_fields(row)
            fields[column] = _build_select(columns, "Add a condition", label="Column")
            fields[operator] = forms.ChoiceField(
                label="Comparison", choices=list(_OPERATOR_TITLES.items()), required=False
            )
            fields[value] = forms.CharField(label="Value", required=False)
            fields[value].widget.attrs |= {"list": f"{value}-choices", "autocomplete": "off"}
            for name in (column, operator, value):
                fields[name].widget.attrs["aria-label"] = f"{fields[name].label} {row + 1}"
        return fields

    def build_target_fields(self) -> dict[str, forms.Field]:
        fields: dict[str, forms.Field] = {}
        if self.column_names:
            fields["target_column"] = _build_select(
                self.column_names, "The dataset's labels", label="Column to predict"
            )
        fields["target_kind"] = forms.ChoiceField(
            label="Kind of target", choices=_TARGET_KINDS, required=False
        )
        if self.kind == "ordinal":
            fields["grades"] = LinesField(
                label="Order of the grades",
                help_text="One to a line, from lowest to highest. Adds weighted kappa.",
            )
        elif self.kind == "findings":
            columns = (cohort.read_column(self._contents, name) for name in self.column_names)
            fields["findings"] = _build_checkboxes(
                [column.name for column in columns if is_finding_column(column)],
                label="Findings",
                help_text="Tick columns of 0 and 1, if there are any. Otherwise each label lists "
                "its findings, as in effusion|mass.",
            )
        else:
            fields["positive_class"] = _build_checkboxes(
                self.list_classes(), **_describe_setting("positive_class")
            )
            fields["positive_name"] = forms.CharField(
                required=False, max_length=80, **_describe_setting("positive_name")
            )
        return fields

    def build_held_out_fields(self) -> dict[str, forms.Field]:
        if not self.column_names:
            return {}
        fields = {
            name: _build_select(self.column_names, "None", **_describe_setting(name))
            for name in ("leave_one_out_by", "test_column")
        }
        description = _describe_setting("test_values")
        if values := self._list_values(self._read_text("test_column")):
            return fields | {"test_values": _build_checkboxes(values, **description)}
        description["help_text"] += " Write one to a line."
        return fields | {"test_values": LinesField(**description)}

    def build_analysis_fields(self) -> dict[str, forms.Field]:
        """Offer the columns, and an earlier run's entries with cut points, such as "age:40,60"."""
        fields, report = {}, self._contents.import_report
        sources = (report.label_from, report.group_from)
        columns = [name for name in self.column_names if f"column:{name}" not in sources]
        for name in ("by", "baseline_columns") if columns else ():
            choices = dict.fromkeys([*columns, *read_list(self._values, name)])
            fields[name] = _build_checkboxes(list(choices), **_describe_setting(name))
        if fields:
            help_text = "Columns to score subgroups by. You can add more after the run."
            fields["by"].help_text = help_text
        return fields

    def find_incomplete_conditions(self) -> list[str]:
        """Return the name of each empty value field beside a chosen column."""
        conditions = map(self._read_condition, range(self.condition_count))
        return [
            list_condition_fields(row)[-1]
            for row, condition in enumerate(conditions)
            if condition.column and not condition.value
        ]

    def read_settings(self) -> dict[str, Any]:
        """Return the ``STUDY_SETTINGS``, which ``RunSettings`` validates."""
        conditions = map(self._read_condition, range(self.condition_count))
        names = ("target_column", "leave_one_out_by", "test_column")
        settings: dict[str, Any] = {name: self._read_text(name) or None for name in names}
        settings["where"] = [str(each) for each in conditions if each.column and each.value]
        settings["test_values"] = read_list(self._values, "test_values")
        if self.kind == "ordinal":
            grades = read_list(self._values, "grades")
            return settings | ({"grades": grades} if grades else {"ordinal": True})
        if self.kind == "findings":
            findings = read_list(self._values, "findings")
            return settings | ({"findings": findings} if findings else {"multi_label": True})
        settings["positive_class"] = read_list(self._values, "positive_class")
        return settings | {"positive_name": self._read_text("positive_name") or None}


def _describe_setting(name: str) -> dict[str, Any]:
    field = core.RunSettings.model_fields[name]
    return {"label": field.title, "help_text": field.description}


def _build_select(names: Iterable[str], empty_title: str, **options: Any) -> forms.Field:
    choices = [("", empty_title), *((name, name) for name in names)]
    return forms.ChoiceField(choices=choices, required=False, **options)


def _build_checkboxes(names: Sequence[str], **options: Any) -> forms.Field:
    return forms.MultipleChoiceField(
        choices=[(name, name) for name in names],
        widget=forms.CheckboxSelectMultiple,
        required=False,
        **options,
    )
