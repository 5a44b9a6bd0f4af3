from typing import Any

from django import forms
from django.db.models import QuerySet
from pydantic import HttpUrl, ValidationError

from webapp.accounts.models import Policy, Team, User
from webapp.administration.teams import count_shared_references
from webapp.api.models import DEFAULT_REQUESTS_PER_MINUTE, Token
from webapp.audit.display import search_events
from webapp.audit.models import Event


class NewUserForm(forms.ModelForm):
    class Meta:
        model = User
        fields = ["username", "role"]


def _create_limit_fields(help_text: str) -> tuple[forms.IntegerField, forms.IntegerField]:
    storage_field, runs_field = (
        forms.IntegerField(
            label=label, help_text=help_text, required=False, min_value=1, max_value=1_000_000
        )
        for label in ("Storage, in GB", "Runs and experiments waiting or running")
    )
    return storage_field, runs_field


class UserLimitsForm(forms.ModelForm):
    max_storage_gb, max_queued_runs = _create_limit_fields("Empty: the limit under Policy.")

    class Meta:
        model = User
        fields = ["max_storage_gb", "max_queued_runs"]


class PolicyForm(forms.ModelForm):
    max_storage_gb, max_queued_runs = _create_limit_fields("For each user. Empty: no limit.")

    class Meta:
        model = Policy
        fields = ["max_storage_gb", "max_queued_runs", "requires_totp"]
        labels = {"requires_totp": "Require two-step sign-in"}
        help_texts = {
            "requires_totp": "Other users with a password and no authenticator app are signed out, "
            "and set one up at their next sign-in. Tokens and single sign-on are not affected."
        }


class ExpiryForm(forms.Form):
    valid_days = forms.IntegerField(
        label="Expires after, in days",
        help_text="Empty: never.",
        required=False,
        min_value=1,
        max_value=3650,
    )


class OwnTokenForm(forms.ModelForm):
    valid_days = ExpiryForm.base_fields["valid_days"]
    team = forms.ModelChoiceField(
        Team.objects.none(), label="Share its cases with", empty_label="Choose…"
    )

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        teams = self.fields["team"].queryset = user.teams.all()  # type: ignore[attr-defined]
        # A token follows its user's only team, and an admin's teams are not the token user's.
        if len(teams) < 2 or "user" in self.fields:
            del self.fields["team"]

    class Meta:
        model = Token
        fields = ["name", "valid_days", "device"]
        labels = {"device": "It is for a device"}
        help_texts = {
            "name": "Where it will be used, such as “Ward 3 microscope”.",
            "device": "A device can only send images to approved models and read its own answers.",
        }


class TokenForm(OwnTokenForm):
    user = forms.ModelChoiceField(
        User.objects.exclude_devices().filter(is_active=True),
        empty_label="Choose…",
        help_text="Its cases appear in this user's history. It cannot reach their other cases.",
    )
    per_minute = forms.IntegerField(
        label="Requests per minute",
        initial=DEFAULT_REQUESTS_PER_MINUTE,
        min_value=1,
        max_value=1_000_000,
    )

    class Meta(OwnTokenForm.Meta):
        fields = ["name", "user", "per_minute", "valid_days", "device"]


class TeamForm(forms.ModelForm):
    people = forms.ModelMultipleChoiceField(
        User.objects.exclude_devices(),
        required=False,
        label="Members",
        widget=forms.CheckboxSelectMultiple,
        help_text="Members see all cases of the team, past ones too. Private cases stay private.",
    )

    class Meta:
        model = Team
        fields = ["name"]


class DeviceForm(ExpiryForm, forms.ModelForm):
    class Meta:
        model = User
        fields = ["username"]
        labels = {"username": "Device name"}
        help_texts = {"username": "Without spaces, such as microscope-3."}


class WebhookForm(forms.Form):
    url = forms.CharField(
        label="Address",
        max_length=1000,
        help_text="It receives references and results, so use https outside a trusted network.",
    )

    def clean_url(self) -> str:
        # Django's URLField refuses a host name without a domain, which intranets use.
        try:
            HttpUrl(self.cleaned_data["url"])
        except ValidationError:
            raise forms.ValidationError(
                "Enter an address that starts with https:// or http://."
            ) from None
        return self.cleaned_data["url"]


class TransferForm(forms.Form):
    recipient = forms.ModelChoiceField(User.objects.none(), label="To", empty_label="Choose…")
    team = forms.ModelChoiceField(
        Team.objects.all(), required=False, label="Share the cases with", empty_label="Nobody"
    )
    merge = forms.BooleanField(required=False, label="Merge them", widget=forms.HiddenInput)

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.user = user
        recipients = User.objects.exclude_devices().filter(is_active=True).exclude(pk=user.pk)
        self.fields["recipient"].queryset = recipients  # type: ignore[attr-defined]
        if not Team.objects.exists():
            self.fields["team"].widget = forms.HiddenInput()

    def clean(self) -> None:
        values = self.cleaned_data
        if self.errors or values["merge"]:
            return
        if count := count_shared_references(self.user, values["recipient"], values["team"]):
            self.fields["merge"].widget = forms.CheckboxInput()
            raise forms.ValidationError(
                f"Both sides have cases under the same reference ({count:,} in all). Each pair "
                "would become one specimen, so merge them only if a reference names one patient."
            )


class RetentionForm(forms.Form):
    days = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=36500,
        label="Days to keep a case",
        help_text="Leave it empty to keep cases until their owners delete them.",
    )


class AuditFilterForm(forms.Form):
    q = forms.CharField(
        required=False,
        label="Search",
        widget=forms.SearchInput(attrs={"placeholder": "User, action, subject or detail"}),
    )
    action = forms.ChoiceField(required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        actions = Event.objects.order_by("action").values_list("action", flat=True).distinct()
        choices = [("", "Any"), *((action, action) for action in actions)]
        self.fields["action"].choices = choices  # type: ignore[attr-defined]

    def filter_events(self) -> QuerySet[Event]:
        if not self.is_valid():
            return Event.objects.none()
        text = self.cleaned_data["q"]
        events = search_events(text) if text else Event.objects.all()
        action = self.cleaned_data["action"]
        return events.filter(action=action) if action else events
