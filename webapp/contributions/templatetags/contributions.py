"""The contribution panels of pages that belong to lower layers."""

from typing import Any

from django import template

from webapp.contributions.forms import PolicyForm
from webapp.contributions.models import ContributionPolicy
from webapp.contributions.reviews import read_reviewed_labels
from webapp.datasets.models import Dataset
from webapp.predictions.models import Batch, Case

register = template.Library()


@register.inclusion_tag("contributions/case_panel.html")
def render_case_contributions(case: Case) -> dict[str, Any]:
    contributions = list(case.contributions.select_related("dataset"))
    is_reviewed = any(read_reviewed_labels(case).values())
    return {"case": case, "contributions": contributions, "is_reviewed": is_reviewed}


@register.inclusion_tag("contributions/policy.html")
def render_contribution_policy(dataset: Dataset) -> dict[str, Any]:
    policy = ContributionPolicy.objects.filter(dataset=dataset).first()
    initial = (
        {"everyone": policy.is_open_to_everyone, "teams": policy.teams.all()} if policy else {}
    )
    return {
        "dataset": dataset,
        "form": PolicyForm(initial=initial),
        "case_count": dataset.contributions.filter_active().count(),
    }


@register.filter
def add_contribution_warning(question: str, source: Case | Batch) -> str:
    """Extend the confirmation of a deletion, if contributed copies outlive it."""
    cases = source.cases if isinstance(source, Batch) else Case.objects.filter(pk=source.pk)
    if not cases.filter(contributions__isnull=False).exists():
        return question
    return f"{question} Contributed copies stay in their datasets, unless you withdraw them."
