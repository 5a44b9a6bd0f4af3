"""Template filters and tags for scores."""

from collections.abc import Iterable, Sequence
from typing import Any

from django import template

from classifier_core.methods import METHODS
from classifier_core.reporting import label_provenance, wording
from classifier_core.reporting.tables import format_rows
from webapp.runs.models import Run
from webapp.runs.schema_forms import format_setting

register = template.Library()

_SHADE_COUNT = 6


@register.filter("percent")
def format_percent(fraction: object, decimals: int = 1) -> str:
    """Format 0.871 as "87.1%", and a missing score as a dash."""
    return wording.format_percent(fraction if isinstance(fraction, int | float) else None, decimals)


register.filter("exact_percent", wording.format_exact_percent)
register.filter("prevalence", wording.format_prevalence)
register.filter("format_rows", format_rows)
register.filter("format_setting", format_setting)
register.filter(wording.describe_prediction_sets)
register.filter(wording.describe_screening)
register.filter("unit_noun", wording.get_unit_noun)
register.filter(wording.format_fact_heading)
register.filter("headline_score", label_provenance.get_headline_score)
register.filter(label_provenance.is_test_headline)
register.filter(label_provenance.describe_validation_bias)
register.filter("missed_sensitivity", wording.describe_missed_sensitivity)


@register.filter("interval")
def format_interval(bounds: Sequence[float] | None, decimals: int = 1) -> str:
    """Format a confidence interval in percent. ``bounds`` is None if there are too few groups."""
    if not bounds:
        return wording.NO_INTERVAL
    return f"{100 * bounds[0]:.{decimals}f}–{bounds[1]:.{decimals}%}"


@register.filter
def has_active_job(runs: Iterable[Run]) -> bool:
    return any(run.job and run.job.active for run in runs)


@register.filter
def format_svg_coordinate(fraction: float) -> str:
    return f"{fraction:.2%}"


@register.filter
def compute_chance_level(confusion: Sequence[Sequence[int]]) -> float:
    """Return the balanced accuracy of guessing among all of the model's classes."""
    return 1 / len(confusion)


@register.inclusion_tag("runs/parts/confusion.html")
def render_confusion_matrix(
    classes: Sequence[str], counts: Sequence[Sequence[int]], link: str = "", test: bool = False
) -> dict[str, Any]:
    """Shade each cell by its fraction of the true class. With ``link``, cells link to images."""
    rows = []
    for label, row in zip(classes, counts, strict=True):
        cells = [
            _build_confusion_cell(label, predicted, count, sum(row))
            for predicted, count in zip(classes, row, strict=True)
        ]
        rows.append((label, cells))
    return {"classes": classes, "rows": rows, "link": link, "test": test}


def _build_confusion_cell(label: str, predicted: str, count: int, total: int) -> dict[str, Any]:
    # The square root keeps small fractions visible.
    shade = round((_SHADE_COUNT - 1) * (count / max(total, 1)) ** 0.5)
    is_correct = label == predicted
    return {"predicted": predicted, "count": count, "is_correct": is_correct, "shade": shade}


@register.inclusion_tag("runs/parts/figure.html", takes_context=True)
def render_run_figure(context: template.Context, name: str, heading: str) -> dict[str, Any]:
    """Render the run's figure ``name`` in a card, or nothing if the method has no such figure."""
    caption = context["report"].figures.get(name)
    return {"run": context["run"], "name": name, "heading": heading, "caption": caption}


@register.simple_tag
def list_methods() -> list[dict[str, str]]:
    return [
        {"name": name, "title": method.title, "summary": method.summary}
        for name, method in METHODS.items()
    ]
