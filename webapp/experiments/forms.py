"""The form of the "New experiment" page."""

from __future__ import annotations

import re
from typing import Any

from django import forms
from pydantic import ValidationError

from classifier_core import runs as core
from classifier_core.runs.experiments.presets import ALL_METHODS, PRESETS
from classifier_core.runs.experiments.settings import list_variable_settings
from webapp.datasets.models import Dataset
from webapp.runs.forms import RunForm, build_name_field
from webapp.runs.schema_forms import build_form_fields, iterate_field_errors

_VARY_ROWS = range(3)
#: These act only on a stored model, which an experiment does not have.
_MODEL_SETTINGS = ("name", "target_error", "aggregation", "learning_curve", "find_objects")


class ExperimentForm(forms.Form):
    """A preset, settings to vary and the reference run. When valid, ``settings`` holds them."""

    def __init__(self, dataset: Dataset, method: str, data: Any = None) -> None:
        super().__init__(data)
        self.reference = RunForm(dataset, method, data, has_study=False)
        for name in _MODEL_SETTINGS:
            self.reference.fields.pop(name, None)
        #: The value, title and description of each preset that applies to ``method``.
        self.presets = [
            (ALL_METHODS, "All methods", PRESETS[ALL_METHODS][0]),
            ("", "No preset", "This method alone, and the settings that you vary."),
        ]
        if method in PRESETS:
            self.presets.insert(0, (method, "The paper's ablations", PRESETS[method][0]))
        self.fields["preset"] = forms.ChoiceField(
            choices=[preset[:2] for preset in self.presets],
            initial=self.presets[0][0],
            required=False,
        )
        self.fields |= build_form_fields(core.ExperimentSettings, ("preset", "vary", "settings"))
        self.fields["name"] = build_name_field()
        choices = [
            (name, field.title or name) for name, field in list_variable_settings(method).items()
        ]
        for row in _VARY_ROWS:
            self.fields[f"vary-{row}"] = forms.ChoiceField(
                label=f"Setting {row + 1}", choices=[("", "None"), *choices], required=False
            )
            self.fields[f"values-{row}"] = forms.CharField(
                label=f"Values of setting {row + 1}", max_length=500, required=False
            )

    def list_vary_rows(self) -> list[list[forms.BoundField]]:
        return [[self[f"vary-{row}"], self[f"values-{row}"]] for row in _VARY_ROWS]

    def clean(self) -> None:
        if not self.reference.is_valid():
            self.add_error(None, "Nothing was started. Correct the reference settings.")
        vary: dict[str, list[Any]] = {}
        for row in _VARY_ROWS:
            setting = self.cleaned_data.get(f"vary-{row}")
            values = re.sub(r"\s*,\s*", ",", self.cleaned_data.get(f"values-{row}", "")).split()
            if setting:
                vary.setdefault(setting, []).extend(values)
            elif values:
                self.add_error(f"vary-{row}", "Choose the setting that takes these values.")
        if self.errors:
            return
        try:
            self.settings = core.ExperimentSettings(
                preset=self.cleaned_data["preset"] or None,
                vary=vary,
                seeds=self.cleaned_data["seeds"],
                settings=self.reference.settings,
            )
        except ValidationError as error:
            for _, message in iterate_field_errors(error):
                self.add_error(None, message)
