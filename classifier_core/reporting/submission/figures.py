"""The figures that only the submission package has."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from classifier_core.inference.provenance import FlowStep
from classifier_core.reporting.analyses.exhibits import format_estimate
from classifier_core.reporting.report import Report
from classifier_core.reporting.score_figures import create_unit_axes
from classifier_core.reporting.study import ScoredSubset
from classifier_core.reporting.style import SERIES, TEXT_COLOUR, replace_unprintable
from classifier_core.text import format_count

#: The flow diagram's data coordinates are inches, with y downwards.
_WIDTH, _BOX_WIDTH, _EXCLUSION_WIDTH = 6.6, 2.7, 3.6
_LEFT_CENTRE, _RIGHT_CENTRE, _EXCLUSION_CENTRE = 1.45, 4.7, 4.7
_LINE_HEIGHT, _PADDING, _GAP = 0.17, 0.1, 0.2
_CHARACTERS_PER_INCH = 13


def _wrap_lines(lines: Sequence[str], width: float) -> list[str]:
    limit = int(width * _CHARACTERS_PER_INCH)
    return [part for line in lines for part in textwrap.wrap(replace_unprintable(line), limit)]


def _draw_box(axes: Axes, centre: float, top: float, width: float, lines: Sequence[str]) -> float:
    """Draw ``lines`` in a box, the first in bold, and return the y of its lower edge."""
    heading, body = _wrap_lines(lines[:1], width), _wrap_lines(lines[1:], width)
    bottom = top + _LINE_HEIGHT * (len(heading) + len(body)) + 2 * _PADDING
    left, right = centre - width / 2, centre + width / 2
    axes.fill([left, right, right, left], [top, top, bottom, bottom], fill=False, linewidth=0.8)
    for index, line in enumerate([*heading, *body]):
        y = top + _PADDING + _LINE_HEIGHT * (index + 0.55)
        weight = "bold" if index < len(heading) else "normal"
        axes.text(left + _PADDING, y, line, va="center", size=9, weight=weight)
    return bottom


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    style = {"arrowstyle": "-|>", "color": TEXT_COLOUR, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=style)


def plot_flow(steps: Sequence[FlowStep], report: Report, unit_noun: str) -> Figure:
    """Draw the participant flow. ``unit_noun`` is the plural noun for the patients."""
    figure = Figure()
    axes = figure.add_subplot()
    axes.set_axis_off()

    def list_lines(step: FlowStep) -> list[str]:
        score = {"validation": report.validation, "test": report.test}.get(step.stage)
        return [
            f"{step.title}: {step.count:,}",
            f"{unit_noun.capitalize()}: {step.patient_count:,}" if step.patient_count else "",
            *(
                f"• {row.name}: {format_count(row.images, 'image')}"
                for row in (score.per_class if score else ())
            ),
        ]

    bottom = 0.0
    for step in steps:
        if step.stage == "test":
            continue
        top = bottom + (2 * _GAP if bottom else _PADDING)
        if step.exclusions:
            total = sum(exclusion.count for exclusion in step.exclusions)
            heading = "Files not used as images" if step.stage == "images" else "Excluded"
            reasons = [f"• {each.reason} (n = {each.count:,})" for each in step.exclusions]
            lines, box_top = [f"{heading}: {total:,}", *reasons], bottom + _GAP / 2
            box_bottom = _draw_box(axes, _EXCLUSION_CENTRE, box_top, _EXCLUSION_WIDTH, lines)
            middle, edge = (box_top + box_bottom) / 2, _EXCLUSION_CENTRE - _EXCLUSION_WIDTH / 2
            _draw_arrow(axes, (_LEFT_CENTRE, middle), (edge, middle))
            top = box_bottom + _GAP / 2
        if bottom:
            _draw_arrow(axes, (_LEFT_CENTRE, bottom), (_LEFT_CENTRE, top))
        bottom = _draw_box(axes, _LEFT_CENTRE, top, _BOX_WIDTH, list_lines(step))
    if steps[-1].stage == "test":
        branch = top - _GAP
        axes.plot([_LEFT_CENTRE, _RIGHT_CENTRE], [branch] * 2, "-", color=TEXT_COLOUR, lw=0.8)
        _draw_arrow(axes, (_RIGHT_CENTRE, branch), (_RIGHT_CENTRE, top))
        bottom = max(bottom, _draw_box(axes, _RIGHT_CENTRE, top, _BOX_WIDTH, list_lines(steps[-1])))
    axes.set(xlim=(0, _WIDTH), ylim=(bottom + _PADDING, 0))
    figure.set_size_inches(_WIDTH, bottom + _PADDING)
    return figure


def plot_binary_roc(subsets: Sequence[ScoredSubset], report: Report) -> Figure:
    """Draw the positive class's ROC curve in each subset, with the method's decision as a point."""
    figure, axes = create_unit_axes("1 − specificity", "Sensitivity")
    figure.set_size_inches(5, 4.8)
    for subset, binary, colour in zip(
        subsets, (report.binary, report.test_binary), SERIES, strict=False
    ):
        if binary is None:
            continue
        (curve,), decision = subset.roc, binary.decision
        label = f"{subset.title}, AUC {format_estimate(binary.auc, 'decimal')}"
        axes.plot(curve.false_positive_rates, curve.true_positive_rates, color=colour, label=label)
        point = 1 - (decision.specificity.value or 0), decision.sensitivity.value or 0
        axes.scatter(*point, color=colour, edgecolors="white", zorder=3)
    axes.legend(loc="lower right")
    return figure


def plot_calibration(subsets: Sequence[ScoredSubset]) -> Figure:
    figure, axes = create_unit_axes("Predicted probability", "Observed proportion")
    figure.set_size_inches(5, 4.8)
    for subset, colour, marker in zip(subsets, SERIES, "os", strict=False):
        if (curve := subset.calibration) is None:
            continue
        observed = [estimate.value or 0 for estimate in curve.observed]
        axes.plot(curve.predicted, observed, f"{marker}-", color=colour, label=subset.title, lw=1)
        for predicted, estimate in zip(curve.predicted, curve.observed, strict=True):
            if estimate.interval:
                axes.vlines(predicted, *estimate.interval, color=colour, linewidth=1, alpha=0.5)
    axes.legend(loc="upper left")
    return figure
