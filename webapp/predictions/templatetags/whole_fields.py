"""Template tags that lay out a field's boxes and a run's field scores."""

from __future__ import annotations

from statistics import median
from typing import TYPE_CHECKING, Any

from django import template

from webapp.predictions.models import NONE_OF_THESE, Case

if TYPE_CHECKING:
    from classifier_core.detection.scores import Detection, FieldScores, SpecimenCount

register = template.Library()

#: The number of ``colour-N`` classes in fields.css.
COLOUR_COUNT = 8
MAX_SPECIMEN_ROWS = 60


@register.simple_tag
def build_field_drawing(case: Case) -> dict[str, Any]:
    """Return the boxes in reading order and the class counts, each with its CSS colour class."""
    counts = case.counts or {}
    colours = {name: f"colour-{index % COLOUR_COUNT}" for index, name in enumerate(counts)}
    is_crowded = len(case.boxes or []) > 30
    font_size = max(case.width, case.height) / (80 if is_crowded else 62)
    boxes = []
    for detected in sorted(
        case.reviewed_objects or [], key=lambda detected: detected["box"][1::-1]
    ):
        x0, y0, x1, y1 = detected["box"]
        label = None if case.proposed else detected["final_label"]
        correction = detected["correction"]
        is_near_right_edge = x0 > 0.8 * case.width
        boxes.append(
            {
                "x": x0,
                "y": y0,
                "width": x1 - x0,
                "height": y1 - y0,
                "name": "proposed" if case.proposed else label or "unsure",
                "probability": detected["probability"] if label and not correction else None,
                "correction": correction,
                "model_name": detected["label"] or "unsure",
                "colour": "is-proposed" if case.proposed else colours.get(label, "is-unsure"),
                # Keep the label inside the top and right edges.
                "text_x": x1 if is_near_right_edge else x0,
                "text_y": round(y0 - font_size / 3 if y0 > 1.4 * font_size else y1 + font_size),
                "anchor": "end" if is_near_right_edge else "start",
            }
        )
    return {
        "boxes": boxes,
        "font_size": max(1, round(font_size)),
        "median_side": round(median([box["width"] for box in boxes] or [4 * font_size])),
        "counts": [
            {"name": name, "count": counts[name], "model_count": count, "colour": colours[name]}
            for name, count in (case.model_counts or {}).items()
        ],
        "total": sum(counts.values()),
        "model_unsure_count": len(boxes) - sum((case.model_counts or {}).values()),
        "dismissed_count": sum(box["correction"] == NONE_OF_THESE for box in boxes),
    }


@register.simple_tag
def list_class_scores(scores: FieldScores) -> list[tuple[str, Detection]]:
    """Return (class, score) pairs. In a template, ``.items`` could find a class named "items"."""
    return list(scores.per_class.items())


@register.simple_tag
def build_specimen_table(scores: FieldScores) -> dict[str, Any]:
    """Return the specimens with the largest count errors, each with a cell per class."""

    def compute_count_error(specimen: SpecimenCount) -> int:
        return sum(
            abs(specimen.counted[name] - true_count) for name, true_count in specimen.true.items()
        )

    by_error = sorted(scores.specimens, key=compute_count_error, reverse=True)
    largest_errors = by_error[:MAX_SPECIMEN_ROWS]
    return {
        "rows": [
            (
                specimen,
                [f"{specimen.counted[name]} / {specimen.true[name]}" for name in scores.per_class],
            )
            for specimen in largest_errors
        ],
        "omitted_count": len(scores.specimens) - len(largest_errors),
    }
