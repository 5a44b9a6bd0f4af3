"""Template tags that add runs and external validations to the registry's model card."""

from typing import Any

from django import template

from webapp.accounts.models import User
from webapp.registry.models import ModelVersion
from webapp.runs.external_validation.summary import summarize_external_validation
from webapp.runs.models import Evaluation, Run

register = template.Library()


@register.simple_tag
def find_visible_run(version: ModelVersion, user: User) -> Run | None:
    """Return the run that produced ``version``, if it exists and ``user`` may open it."""
    return Run.objects.visible_to(user).filter(version=version).first()


@register.simple_tag
def list_external_validation_rows(version: ModelVersion, user: User) -> list[dict[str, Any]]:
    """Return each external validation's summary, score, date and URL, newest first.

    The URL is empty if ``user`` lacks access. A later score on the same dataset supersedes a row.
    """
    visible = Evaluation.objects.visible_to(user).filter(version=version)
    visible_ids = set(visible.values_list("pk", flat=True))
    rows, scored_dataset_ids = [], set()
    for validation in version.evaluations.all():
        if (summary := summarize_external_validation(validation)) and summary.is_external:
            row = {
                "summary": summary,
                "score": validation.score,
                "date": validation.created_at,
                "url": validation.get_absolute_url() if validation.pk in visible_ids else "",
                "is_superseded": validation.dataset_id in scored_dataset_ids,
            }
            rows.append(row)
            if validation.dataset_id:
                scored_dataset_ids.add(validation.dataset_id)
    return rows
