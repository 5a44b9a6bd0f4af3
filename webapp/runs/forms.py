"""The form of the "Customise a run" page."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django import forms
from django.core.exceptions import ValidationError as FormError
from django.http import QueryDict
from pydantic import ValidationError

from classifier_core import runs as core
from classifier_core.errors import PatchlensError
from classifier_core.evaluation.analysis_settings import AnalysisSettings
from classifier_core.methods import METHODS
from classifier_core.runs.flow import CohortSummary, summarize_cohort
from webapp.datasets.models import Dataset
from webapp.runs import study_forms
from webapp.runs.models import MAX_NAME_LENGTH
from webapp.runs.schema_forms import build_form_fields, iterate_field_errors
from webapp.runs.services.training import read_contents

_OPTION_PREFIX = "option-"
_TARGET_FIELDS = (
    *("target_column", "target_kind", "positive_class", "positive_name", "target_sensitivity"),
    *("grades", "findings"),
)
_SECTIONS = {
    "Hold out sites or a test set": ("leave_one_out_by", "test_column", "test_values"),
    "Subgroups and baselines": ("by", "baseline_columns"),
    "Name": ("name",),
}


def build_name_field() -> forms.CharField:
    return forms.CharField(label="Name (optional)", max_length=MAX_NAME_LENGTH, required=False)


class RunForm(forms.Form):
    """One method's options and the run's settings. When valid, ``settings`` holds them.

    Parameters
    ----------
    initial_settings : dict, optional
        An earlier run's settings, to start from.
    candidates : sequence of Dataset
        The datasets that may be added as further sites.
    draft : QueryDict, optional
        A submission to show again without validating it, after the method or a column changed.
        Its ``refresh`` names the method that it was filled in for.
    has_study : bool
        Whether to offer a cohort and a target.
    """

    def __init__(
        self,
        dataset: Dataset,
        method: str,
        data: Any = None,
        initial_settings: dict[str, Any] | None = None,
        *,
        candidates: Sequence[Dataset] = (),
        draft: QueryDict | None = None,
        has_study: bool = True,
    ) -> None:
        initial = dict(initial_settings or {})
        initial |= study_forms.convert_to_form_values(initial)
        initial |= {
            _OPTION_PREFIX + name: value for name, value in initial.pop("options", {}).items()
        }
        super().__init__(data, initial=initial)
        self.method = METHODS[method]
        values = data or draft or initial
        chosen_ids = study_forms.read_list(values, "other_datasets")
        self.chosen_datasets = [each for each in candidates if str(each.pk) in chosen_ids]
        self._combination_error = None
        try:
            self._contents = read_contents(dataset, self.chosen_datasets)
        except PatchlensError as error:
            self._contents, self._combination_error = read_contents(dataset), str(error)
        self.study = study_forms.StudyFields(self._contents, values)

        self.fields |= _build_option_fields(method)
        skip = ("method", "options", *study_forms.STUDY_SETTINGS, *AnalysisSettings.model_fields)
        self.fields |= build_form_fields(core.RunSettings, skip)
        self.fields |= self.study.build_held_out_fields()
        if has_study and not values.get("test_column"):
            self.fields.pop("test_values", None)
        if has_study:
            self.fields |= self.study.build_analysis_fields()
            self.fields |= self.study.build_cohort_fields() | self.study.build_target_fields()
            self.fields["saved_options"] = forms.CharField(widget=forms.HiddenInput, required=False)
        self.fields["name"] = build_name_field()
        if candidates:
            self.fields["other_datasets"] = forms.MultipleChoiceField(
                label="Further datasets",
                help_text="Each is a site, named in the column “dataset”. Equal patient ids in two "
                "datasets count as different patients.",
                choices=[(each.pk, each.name) for each in candidates],
                widget=forms.CheckboxSelectMultiple,
                required=False,
            )
        if "positive_class" not in self.fields:
            del self.fields["target_sensitivity"]
        if not self._contents.fields:
            del self.fields["find_objects"]
        if draft:
            self._restore_draft(draft)
        self._enable_refresh(has_study)

    def _restore_draft(self, draft: QueryDict) -> None:
        """Show the values of ``draft``. Each method keeps its options while another is shown."""

        def read_values(fields: dict[str, forms.Field]) -> dict[str, Any]:
            return {
                name: field.widget.value_from_datadict(draft, {}, name)
                for name, field in fields.items()
            }

        saved: dict[str, dict[str, Any]] = {}
        with suppress(ValueError, TypeError, AttributeError):
            entries = json.loads(draft.get("saved_options", "")).items()
            saved = {name: dict(options) for name, options in entries}
        if (previous_method := draft.get("refresh", "")) in METHODS:
            saved[previous_method] = read_values(_build_option_fields(previous_method))
        shared = {n: field for n, field in self.fields.items() if not n.startswith(_OPTION_PREFIX)}
        initial = read_values(shared) | saved.get(self.method.name, {})
        classes = self.study.list_classes()
        if not set(study_forms.read_list(draft, "grades")) & set(classes):
            initial["grades"] = classes
        if draft.get("changed") == "test_column":
            initial["test_values"] = []
        self.initial = initial | {"saved_options": json.dumps(saved)}

    def _enable_refresh(self, has_study: bool) -> None:
        """Make a change to a field that others depend on request the form again."""
        for name, field in self.fields.items() if has_study else ():
            if name in study_forms.CONTROLLING_FIELDS or name.endswith("-column"):
                field.widget.attrs |= {
                    "hx-post": f"?method={self.method.name}",
                    "hx-vals": json.dumps({"refresh": self.method.name, "changed": name}),
                }

    def list_conditions(self) -> list[tuple[list[forms.BoundField], list[str]]]:
        """Return each condition's three fields, with the values to suggest."""
        return [
            (
                [self[n] for n in study_forms.list_condition_fields(row)],
                self.study.list_suggestions(row),
            )
            for row in range(self.study.condition_count)
        ]

    def list_target_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in _TARGET_FIELDS if name in self.fields]

    def group_fields(self) -> dict[str, list[forms.BoundField]]:
        """Return the fields outside the cohort and the target, by section title, in order."""
        section_titles = {name: title for title, names in _SECTIONS.items() for name in names}
        sections: dict[str, list[forms.BoundField]] = {}
        for field in self.visible_fields():
            name = field.name
            if name not in (*_TARGET_FIELDS, "other_datasets") and not name.startswith("where-"):
                default_title = (
                    self.method.title if name.startswith(_OPTION_PREFIX) else "Validation"
                )
                sections.setdefault(section_titles.get(name, default_title), []).append(field)
        return sections

    def summarize_cohort(self) -> CohortSummary | str:
        """Return the counts for the present values, or why there are none."""
        values = self.study.read_settings()
        # Settings that are only half chosen do not change the counts yet.
        if not (values["test_column"] and values["test_values"]):
            values |= {"test_column": None, "test_values": ()}
        if not values.get("positive_class"):
            values["positive_name"] = None
        try:
            settings = core.RunSettings().override(values)
            return self._combination_error or summarize_cohort(self._contents, settings)
        except PatchlensError as error:
            return str(getattr(error, "reason", error))

    def clean(self) -> None:
        for name in self.study.find_incomplete_conditions():
            self.add_error(name if name in self.fields else None, "Give this condition a value.")
        if self._combination_error:
            raise FormError(self._combination_error)
        if self.errors:
            return
        values = self.cleaned_data
        options = {
            name: values[_OPTION_PREFIX + name]
            for name in self.method.model_fields
            if _OPTION_PREFIX + name in values
        }
        settings = {name: values[name] for name in core.RunSettings.model_fields if name in values}
        prefix = _OPTION_PREFIX
        try:
            options = self.method.model_validate(options).model_dump(mode="json")
            prefix, settings = "", settings | self.study.read_settings()
            self.settings = core.RunSettings(method=self.method.name, options=options, **settings)
        except ValidationError as error:
            for setting_name, message in iterate_field_errors(error):
                field_name = f"{prefix}{setting_name}"
                self.add_error(field_name if field_name in self.fields else None, message)


def _build_option_fields(method: str) -> dict[str, forms.Field]:
    fields = build_form_fields(METHODS[method])
    return {_OPTION_PREFIX + name: field for name, field in fields.items()}
