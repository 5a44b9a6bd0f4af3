import re
from datetime import date, datetime, time
from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.utils import timezone

from webapp.accounts.models import Team, User
from webapp.predictions.case_states import REVIEW_STATE_CONDITIONS, Outcome, ReviewState
from webapp.predictions.models import MAX_REFERENCE_LENGTH, Case
from webapp.predictions.services.case_images import Region
from webapp.predictions.services.model_selection import find_successor
from webapp.registry.models import ModelVersion
from webapp.text_folding import fold_text

_CASE_NUMBER = re.compile(r"(?:case)?\s*#?([0-9]{1,18})", re.IGNORECASE)


class VersionField(forms.ModelChoiceField):
    """Follows a version that was replaced while the form was open to its approved successor."""

    def to_python(self, value: Any) -> Any:
        try:
            return super().to_python(value)
        except forms.ValidationError:
            if successor := find_successor(str(value)):
                return successor
            raise


class ModelChoiceForm(forms.Form):
    model = VersionField(
        ModelVersion.objects.none(),
        error_messages={
            "required": "Choose a model first.",
            "invalid_choice": "That model is no longer in use. Choose another.",
        },
    )

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        usable_versions = ModelVersion.objects.usable_by(user).with_names()
        self.fields["model"].queryset = usable_versions  # type: ignore[attr-defined]


class PredictionRequestForm(ModelChoiceForm):
    reference = forms.CharField(required=False, max_length=MAX_REFERENCE_LENGTH)
    team = forms.ModelChoiceField(
        Team.objects.none(),
        required=False,
        error_messages={"invalid_choice": "You are no longer in that team. Reload the page."},
    )

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(user, *args, **kwargs)
        self.fields["team"].queryset = user.teams.all()  # type: ignore[attr-defined]


class CaseForm(PredictionRequestForm):
    image = forms.FileField(
        allow_empty_file=True, error_messages={"required": "Choose an image first."}
    )
    as_field = forms.BooleanField(required=False)
    # The margin to crop from each side, as a percentage of the width or height.
    left = forms.FloatField(required=False, min_value=0, max_value=100)
    top = forms.FloatField(required=False, min_value=0, max_value=100)
    right = forms.FloatField(required=False, min_value=0, max_value=100)
    bottom = forms.FloatField(required=False, min_value=0, max_value=100)

    def clean(self) -> None:
        left, top, right, bottom = self.get_crop_region() or (0, 0, 1, 1)
        if left >= right or top >= bottom:
            raise forms.ValidationError("The crop leaves nothing of the image. Draw it again.")

    def get_crop_region(self) -> Region | None:
        margins = [self.cleaned_data.get(side) or 0 for side in ("left", "top", "right", "bottom")]
        left, top, right, bottom = (margin / 100 for margin in margins)
        return (left, top, 1 - right, 1 - bottom) if any(margins) else None


class BatchForm(PredictionRequestForm):
    by_folder = forms.BooleanField(required=False)


class SearchForm(forms.Form):
    q = forms.CharField(
        required=False,
        label="Search",
        widget=forms.SearchInput(attrs={"placeholder": "Reference, number, file, class or model"}),
    )
    outcome = forms.ChoiceField(required=False, choices=[("", "Any"), *Outcome.choices])
    since = forms.DateField(required=False, label="From", widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(required=False, label="To", widget=forms.DateInput({"type": "date"}))
    team = forms.ModelChoiceField(Team.objects.none(), required=False, empty_label="Any")
    #: The tab of the worklist, which has only the cases of teams.
    state = forms.ChoiceField(required=False, choices=ReviewState.choices, widget=forms.HiddenInput)

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.teams = user.teams.all()
        self.fields["team"].queryset = self.teams  # type: ignore[attr-defined]
        if len(self.teams) < 2:
            del self.fields["team"]

    def filter_cases(self, cases: QuerySet[Case]) -> QuerySet[Case]:
        if not self.is_valid():
            return cases.none()
        criteria = self.cleaned_data
        if text := criteria["q"]:
            cases = cases.filter(_build_search_condition(cases, text))
        if state := criteria["state"]:
            cases = cases.filter(REVIEW_STATE_CONDITIONS[state]).exclude(team=None)
        lookups = {
            "team": criteria.get("team"),
            "outcome": criteria["outcome"],
            # With the "date" lookup, SQLite would call Python for each row.
            "created_at__gte": _combine_local_time(criteria["since"], time.min),
            "created_at__lte": _combine_local_time(criteria["until"], time.max),
        }
        return cases.filter(**{lookup: value for lookup, value in lookups.items() if value})


def _combine_local_time(day: date | None, time_of_day: time) -> datetime | None:
    if day is None:
        return None
    # The first and the last date can overflow when they are converted to UTC.
    day = min(max(day, date.min.replace(day=2)), date.max.replace(day=30))
    return timezone.make_aware(datetime.combine(day, time_of_day))


def _build_search_condition(cases: QuerySet[Case], text: str) -> Q:
    folded = fold_text(text)
    # Renaming a model rewrites its title in place, so ``search_text`` does not hold it.
    titles = cases.order_by().values_list("model_title", flat=True).distinct()
    condition = Q(search_text__contains=folded) | Q(
        model_title__in=[title for title in titles if folded in fold_text(title)]
    )
    if number := _CASE_NUMBER.fullmatch(text):
        condition |= Q(pk=int(number[1]))
    return condition
