from django import forms

from webapp.accounts.models import Team


class PolicyForm(forms.Form):
    everyone = forms.BooleanField(required=False, label="Accept them from everyone")
    teams = forms.ModelMultipleChoiceField(
        Team.objects.all(),
        required=False,
        label="Or only from these teams",
        widget=forms.CheckboxSelectMultiple,
    )
