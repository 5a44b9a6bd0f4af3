"""The offer to adapt, on the pages of results that are mostly out of distribution."""

from typing import Any

from django import template

from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.predictions.models import Batch
from webapp.registry.models import ModelVersion
from webapp.runs.models import Evaluation

register = template.Library()
MIN_OOD_FRACTION = 0.5
#: Two images of each of two classes are the fewest that can be validated.
MIN_IMAGE_COUNT = 4


@register.inclusion_tag("adaptation/_offer.html", takes_context=True)
def offer_batch_adaptation(
    context: template.Context, batch: Batch, ood_count: int, classified_count: int
) -> dict[str, Any]:
    if classified_count < MIN_IMAGE_COUNT:
        return {}
    offer = _build_offer(context["user"], batch.version, ood_count / classified_count)
    return offer | {"batch": batch}


@register.inclusion_tag("adaptation/_offer.html", takes_context=True)
def offer_validation_adaptation(
    context: template.Context, validation: Evaluation
) -> dict[str, Any]:
    user, report = context["user"], validation.report
    if not Dataset.objects.visible_to(user).filter(pk=validation.dataset_id or 0).exists():
        return {}
    offer = _build_offer(user, validation.version, report.get("unfamiliar", 0))
    return offer | {"dataset": validation.dataset}


def _build_offer(user: User, version: ModelVersion | None, ood_fraction: float) -> dict[str, Any]:
    if version is None or ood_fraction <= MIN_OOD_FRACTION or version.card.findings:
        return {}
    is_visible = ModelVersion.objects.visible_to(user).filter(pk=version.pk).exists()
    can_adapt = user.can_research and is_visible
    return {"version": version, "ood_fraction": ood_fraction, "can_adapt": can_adapt}
