"""The section of the main navigation that a page belongs to."""

from django import template
from django.http import HttpRequest

register = template.Library()

_SECTIONS_BY_APP = {
    "datasets": "datasets",
    "labelling": "datasets",
    "erasure": "datasets",
    "runs": "runs",
    "experiments": "runs",
    "predictions": "classify",
    "contributions": "cases",
    "registry": "models",
    "adaptation": "models",
    "administration": "manage",
}
#: Pages whose breadcrumbs lead to another section than that of their app.
_SECTIONS_BY_VIEW = {
    "predictions:history": "cases",
    "predictions:case": "cases",
    "runs:customise": "datasets",
    "runs:compare_versions": "models",
    "runs:evaluate": "models",
    "runs:evaluation": "models",
    "runs:evaluation_analyses": "models",
    "runs:evaluation_images": "models",
    "administration:own_tokens": "",
}


@register.simple_tag
def get_main_section(request: HttpRequest) -> str:
    """Return the section to mark as current, or an empty string if there is none."""
    if (match := request.resolver_match) is None:
        return ""
    return _SECTIONS_BY_VIEW.get(match.view_name, _SECTIONS_BY_APP.get(match.app_name, ""))
