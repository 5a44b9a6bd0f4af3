from typing import Any

from django import forms

from webapp.registry.models import ModelVersion, NamedModel
from webapp.registry.services.naming import slugify_model_name

_MODELS_WITH_VERSIONS = NamedModel.objects.exclude(versions=None)


class DescriptionForm(forms.Form):
    name = forms.CharField(
        max_length=70,
        help_text="Devices ask for the model by this name, so it is stored in small letters "
        "with hyphens: “HER2+ score” becomes her2-plus-score.",
    )
    intended_use = forms.CharField(
        required=False,
        max_length=2000,
        widget=forms.Textarea(attrs={"rows": 3}),
        help_text="Which images, from which equipment, to answer which question.",
    )

    def clean_name(self) -> str:
        return slugify_model_name(self.cleaned_data["name"])


class TargetErrorForm(forms.Form):
    percent = forms.FloatField(
        label="Target error, %",
        min_value=0.1,
        max_value=50,
        widget=forms.NumberInput(attrs={"step": "0.1"}),
        error_messages=dict.fromkeys(
            ["required", "invalid", "min_value", "max_value"],
            "The target error must be a number from 0.1 to 50.",
        ),
    )


class ScreeningForm(forms.Form):
    positive_classes = forms.MultipleChoiceField(
        label="Classes to refer (positive)",
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one class."},
    )
    sensitivity = forms.FloatField(
        label="Target sensitivity, %",
        initial=95,
        min_value=50,
        max_value=99.9,
        help_text="The share of positive patients to catch.",
    )
    prevalence = forms.FloatField(
        label="Prevalence in your clinic, %",
        required=False,
        min_value=0.001,
        max_value=99.9,
        help_text="The share of patients who are positive. If empty, that of the training images.",
    )

    def __init__(self, version: ModelVersion, data: Any) -> None:
        initial = {}
        if rule := version.card.screening:
            initial = {
                "positive_classes": rule.positive_classes,
                "sensitivity": f"{100 * rule.target_sensitivity:.10g}",
                "prevalence": f"{100 * rule.prevalence:.4g}",
            }
        super().__init__(data, initial=initial)
        self.fields["positive_classes"].choices = [(name, name) for name in version.classes]  # type: ignore[attr-defined]

    def get_settings(self) -> dict[str, Any]:
        """Return the cleaned data as fractions, rounded so that 97.5% is exactly 0.975."""
        values = self.cleaned_data
        return {
            "positive_classes": values["positive_classes"],
            "target_sensitivity": round(values["sensitivity"] / 100, 10),
            "prevalence": values["prevalence"] and round(values["prevalence"] / 100, 10),
        }


class MoveForm(forms.Form):
    model = forms.ModelChoiceField(
        _MODELS_WITH_VERSIONS,
        required=False,
        label="Make it the next version of",
        empty_label="A new model",
    )

    def __init__(self, *args: Any, current: NamedModel, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["model"].queryset = _MODELS_WITH_VERSIONS.exclude(pk=current.pk)  # type: ignore[attr-defined]


class ImportForm(forms.Form):
    file = forms.FileField(label="Model file")
    model = forms.ModelChoiceField(
        _MODELS_WITH_VERSIONS,
        required=False,
        label="As the next version of",
        empty_label="A new model, named after the file",
    )
