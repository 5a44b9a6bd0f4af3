from typing import Any

from django import template

from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.erasure.impact import describe_versions

register = template.Library()


@register.inclusion_tag("erasure/history.html")
def render_erasure_history(dataset: Dataset, user: User) -> dict[str, Any]:
    return {
        "erasures": [
            (
                erasure,
                describe_versions(erasure.versions.with_names(), dataset, user),
                describe_versions(erasure.unchecked_versions.with_names(), dataset, user),
            )
            for erasure in dataset.erasures.select_related("user")
        ]
    }
