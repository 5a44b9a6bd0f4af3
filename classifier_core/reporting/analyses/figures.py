"""Figures of the analyses. Call them inside ``apply_style``."""

from collections.abc import Mapping, Sequence
from math import nan

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from classifier_core.evaluation.analyses import LearningPoint
from classifier_core.evaluation.clinical_utility import NetBenefit
from classifier_core.evaluation.comparators import Comparator
from classifier_core.evaluation.performance import Performance
from classifier_core.evaluation.subgroups import Subgroup
from classifier_core.reporting.score_figures import plot_confusion_matrix as plot_confusion_matrix
from classifier_core.reporting.score_figures import plot_reliability as plot_reliability
from classifier_core.reporting.score_figures import plot_roc_curves as plot_roc_curves
from classifier_core.reporting.style import (
    ACCENT,
    FAINT,
    MUTED,
    SERIES,
    create_figure,
    format_as_percent,
    format_label,
)

_MARKERS = "osD^vP"


def plot_forest(
    overall: Subgroup, subgroups: Mapping[str, Sequence[Subgroup]], measures: Mapping[str, str]
) -> Figure:
    """Plot a panel for each of ``measures``, which maps names to titles."""
    rows: list[tuple[str, Subgroup | None]] = [(f"All ({overall.image_count:,})", overall)]
    for column, members in subgroups.items():
        rows.append((format_label(column), None))
        rows += [(f"{format_label(row.value)} ({row.image_count:,})", row) for row in members]
    figure = Figure(figsize=(3.6 + 1.5 * len(measures), 0.9 + 0.235 * len(rows)))
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, (measure, title) in zip(panels, measures.items(), strict=True):
        for position, (_, row) in enumerate(rows):
            if row and (estimate := row.get_estimate(measure)).value is not None:
                if estimate.interval:
                    axes.plot(estimate.interval, [position] * 2, "-", color=ACCENT, linewidth=1.2)
                axes.plot(
                    *(estimate.value, position, "D" if row is overall else "s"),
                    color=ACCENT,
                    markersize=3 + 3.5 * (row.image_count / overall.image_count) ** 0.5,
                    markerfacecolor=ACCENT if estimate.interval else "none",
                    clip_on=False,
                )
        if (reference := getattr(overall, measure)) is not None:
            axes.axvline(reference, color=MUTED, linestyle="--", linewidth=0.8)
        low, high = axes.get_xlim()
        axes.set(xlabel=title, xlim=(max(low, 0), min(high, 1)))
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        if measure != "auc":
            axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0)
        axes.tick_params(labelsize=9)
    panels[0].set_yticks(range(len(rows)), [label for label, _ in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    for text, (_, row) in zip(panels[0].get_yticklabels(), rows, strict=True):
        text.set_fontweight("normal" if row else "bold")
    return figure


def plot_comparators(comparators: Sequence[Comparator]) -> Figure:
    """Plot the ROC curves of scores and the points of readers, with the model's own curves."""
    figure, axes = create_figure("1 − specificity", "Sensitivity", 4.6 + 0.2 * len(comparators))
    axes.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1)
    # The model has one curve for each distinct set of rated images.
    model_curves = {
        (row.image_count, row.model_roc.auc): row.model_roc for row in comparators if row.model_roc
    }
    handles, labels = [], []
    for index, ((count, area), curve) in enumerate(sorted(model_curves.items(), reverse=True)):
        points = curve.false_positive_rates, curve.true_positive_rates
        handles += axes.plot(*points, ":" if index else "-", color=ACCENT)
        labels.append(f"Model, AUC {area:.3f} ({count:,} images)")
    for index, row in enumerate(comparators):
        colour, name = SERIES[1 + index % (len(SERIES) - 1)], format_label(row.name)
        if row.roc:
            points = row.roc.false_positive_rates, row.roc.true_positive_rates
            handles += axes.plot(*points, "--", color=colour)
            labels.append(f"{name}, AUC {row.roc.auc:.3f} ({row.image_count:,} images)")
        elif point := _find_roc_point(row.performance):
            (x, y), intervals = point, row.performance.intervals
            axes.plot([x, x], intervals["sensitivity"] or [y, y], "-", color=colour, linewidth=1)
            ends = [1 - end for end in intervals["specificity"] or [1 - x, 1 - x]]
            axes.plot(ends, [y, y], "-", color=colour, linewidth=1)
            handles += axes.plot(x, y, _MARKERS[index % len(_MARKERS)], color=colour, clip_on=False)
            labels.append(f"{name} ({row.image_count:,} images)")
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    format_as_percent(axes.xaxis, axes.yaxis)
    figure.legend(handles, labels, loc="outside lower center")
    return figure


def _find_roc_point(performance: Performance) -> tuple[float, float] | None:
    if performance.sensitivity is None or performance.specificity is None:
        return None
    return 1 - performance.specificity, performance.sensitivity


def plot_decision_curve(curve: Sequence[NetBenefit]) -> Figure:
    figure, axes = create_figure("Threshold probability", "Net benefit")
    thresholds = [point.threshold for point in curve]
    axes.plot(thresholds, [point.model.value or 0 for point in curve], "-", label="Model")
    lows, highs = zip(*(point.model.interval or (nan, nan) for point in curve), strict=True)
    axes.fill_between(thresholds, lows, highs, color=ACCENT, alpha=0.15, linewidth=0)
    treat_all = [point.treat_all for point in curve]
    axes.plot(thresholds, treat_all, "--", color=SERIES[1], label="Act on all")
    axes.axhline(0, color=MUTED, linewidth=1, label="Act on none")
    height = max(treat_all[0], curve[0].model.value or 0, 0.01)
    axes.set(xlim=(0, 1), ylim=(-0.15 * height, 1.15 * height))
    format_as_percent(axes.xaxis)
    axes.legend(loc="upper right")
    return figure


def plot_learning_curve(points: Sequence[LearningPoint], unit: str) -> Figure:
    figure, axes = create_figure(f"{unit} used for training", "Balanced accuracy")
    counts = [point.group_count for point in points]
    axes.plot(counts, [point.balanced_accuracy.value or 0 for point in points], "o-", color=ACCENT)
    for count, point in zip(counts, points, strict=True):
        if interval := point.balanced_accuracy.interval:
            axes.plot([count, count], interval, "-", color=ACCENT, linewidth=1)
    axes.set_xlim(0, 1.05 * max(counts))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    format_as_percent(axes.yaxis)
    return figure
