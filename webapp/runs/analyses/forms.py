"""The form that chooses analyses among the columns of scored images."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django import forms

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import MAX_COLUMNS, AnalysisError, AnalysisRequest
from classifier_core.runs.analysis_columns import (
    find_heading,
    find_subgroup_column,
    split_cut_points,
)

if TYPE_CHECKING:
    from classifier_core.reporting.scored_images import ScoredImages

_COLUMN_HELP = {
    "by": "Numbers are cut at their quartiles, unless you give cut points.",
    "score_by": "A column that names an eye, lesion or clip. Its images get one score.",
    "readers": "A column with a reader's calls, or with a score that is higher for positives.",
    "baseline_columns": "What do these columns, such as age and sex, achieve alone?",
}


def _build_choice_field(name: str, choices: list[str], help_text: str) -> forms.Field:
    return forms.MultipleChoiceField(
        label=AnalysisRequest.model_fields[name].title,
        choices=[(choice, choice) for choice in choices],
        help_text=help_text,
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )


class AnalysisForm(forms.Form):
    def __init__(self, scored: ScoredImages, current: Analyses, data: Any = None) -> None:
        super().__init__(data)
        settings, kinds = current.analysis_settings, scored.column_kinds
        headings = [name for name, values in scored.columns.items() if len(set(values)) > 1]
        repeated = [name for name in headings if kinds[name] != "text"]
        self._cut_fields = {
            heading: f"cut_points_{index}"
            for index, heading in enumerate(name for name in headings if kinds[name] == "number")
        }
        for name, help_text in _COLUMN_HELP.items():
            if choices := headings if name == "score_by" else repeated:
                self.fields[name] = _build_choice_field(name, choices, help_text)
            if name == "by":
                self._add_cut_point_fields()
        self.fields["positive_class"] = _build_choice_field(
            "positive_class",
            scored.classes,
            "For sensitivity, specificity, AUC and the decision curve. The model stays as it is.",
        )
        self.fields["prevalence"] = forms.FloatField(
            label="Prevalence, %",
            help_text="Gives the predictive values where this share of patients is positive.",
            required=False,
            min_value=0.001,
            max_value=99.999,
        )
        self.initial = {
            "by": list(current.subgroups),
            "positive_class": list(settings.positive_class),
            "prevalence": settings.prevalence and round(100 * settings.prevalence, 6),
        }
        self._set_initial_columns(settings, headings)

    def _add_cut_point_fields(self) -> None:
        for heading, name in self._cut_fields.items():
            self.fields[name] = forms.CharField(
                label=f"Cut points for {heading}",
                required=False,
                max_length=200,
                widget=forms.TextInput({"placeholder": "such as 40, 60"}),
            )

    def _set_initial_columns(self, settings: AnalysisRequest, headings: list[str]) -> None:
        for name in ("score_by", "readers", "baseline_columns"):
            self.initial[name] = []
            for text in getattr(settings, name):
                with suppress(AnalysisError):
                    self.initial[name].append(find_heading(text, headings))
        for text in settings.by:
            with suppress(AnalysisError):
                heading, cut_points = find_subgroup_column(text, self._cut_fields)
                self.initial[self._cut_fields[heading]] = ", ".join(f"{v:.12g}" for v in cut_points)

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        for name in _COLUMN_HELP:
            if len(values.get(name, ())) > MAX_COLUMNS:
                self.add_error(name, f"Tick at most {MAX_COLUMNS} columns.")
        for heading, name in self._cut_fields.items():
            if (text := values.get(name)) and heading in values.get("by", ()):
                entry = f"{heading}:{text}"
                if split_cut_points(entry)[0] != heading:
                    self.add_error(name, "Give numbers with commas between them, such as 40, 60.")
                else:
                    values["by"] = [entry if each == heading else each for each in values["by"]]
        return values

    def build_request(self) -> AnalysisRequest:
        values = self.cleaned_data
        return AnalysisRequest(
            prevalence=values["prevalence"] and values["prevalence"] / 100,
            **{name: values.get(name, ()) for name in (*_COLUMN_HELP, "positive_class")},
        )
