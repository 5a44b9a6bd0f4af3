"""The form that starts an external validation."""

from typing import Any

from django import forms

from classifier_core.errors import DatasetError
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.registry.models import ModelVersion


class ExternalValidationForm(forms.Form):
    dataset: forms.ModelChoiceField = forms.ModelChoiceField(
        None,
        empty_label="Choose…",
        help_text="Classes match by name. Copies of the training images are left out.",
        error_messages={
            "invalid_choice": "Choose one of your datasets that the model was not trained on."
        },
    )

    def __init__(self, user: User, version: ModelVersion, data: Any = None) -> None:
        super().__init__(data)
        field: Any = self.fields["dataset"]
        field.queryset = (
            Dataset.objects.visible_to(user).filter_imported().exclude(pk=version.dataset_id or 0)
        )

    def clean_dataset(self) -> Dataset:
        dataset = self.cleaned_data["dataset"]
        try:
            editing.check_resolved(dataset)
        except DatasetError as error:
            raise forms.ValidationError(str(error)) from None
        return dataset
