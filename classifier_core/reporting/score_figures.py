"""Figures of validation scores."""

from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from classifier_core.evaluation import metrics
from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.comparison import Comparison
from classifier_core.evaluation.intervals import Interval
from classifier_core.evaluation.scores import Reliability, RocCurve
from classifier_core.reporting.report import PartResult
from classifier_core.reporting.style import (
    ACCENT,
    FAINT,
    MUTED,
    SERIES,
    TEXT_COLOUR,
    apply_style,
    create_figure,
    format_as_percent,
    format_labels,
)

COLOUR_MAP = LinearSegmentedColormap.from_list("shades", ["white", ACCENT])
_MAX_LEGEND_ENTRIES = 12
_MAX_ANNOTATED_CLASSES = 16


def plot_confusion_matrix(classes: Sequence[str], confusion: list[list[int]]) -> Figure:
    counts, names = np.array(confusion), format_labels(classes)
    fractions = np.nan_to_num(metrics.divide_or_nan(counts, counts.sum(axis=1, keepdims=True)))
    figure, axes = create_figure("Predicted class", "True class")
    side = 2 + 0.07 * max(map(len, names)) + 0.33 * len(names)
    figure.set_size_inches(*np.array([1.1, 1]) * np.clip(side, 4, 14))
    axes.imshow(fractions, cmap=COLOUR_MAP, vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.grid(False)
    if len(names) <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if fractions[row, column] > 0.65 else TEXT_COLOUR if count else FAINT
            text = f"{count:,}"
            axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    return figure


def plot_roc_curves(curves: Sequence[RocCurve]) -> Figure:
    figure, axes = create_unit_axes("1 − specificity", "Sensitivity")
    lines = [axes.plot(c.false_positive_rates, c.true_positive_rates)[0] for c in curves]
    if len(curves) <= _MAX_LEGEND_ENTRIES:
        named = zip(format_labels(curve.name for curve in curves), curves, strict=True)
        names = [f"{name}, AUC {curve.auc:.3f}" for name, curve in named]
        axes.legend(lines, names, loc="lower right")
    return figure


def create_unit_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """Create axes from 0 to 100%, with the diagonal drawn."""
    # Constrained layout would double the cost, and a run draws one of these for each part.
    with rc_context({"figure.constrained_layout.use": False}):
        figure, axes = create_figure(x_label, y_label)
    figure.subplots_adjust(left=0.13, bottom=0.13, right=0.97, top=0.97)
    axes.plot([0, 1], [0, 1], color=FAINT, linewidth=1, linestyle="--", zorder=1)
    axes.set(xlim=(-0.01, 1.02), ylim=(-0.01, 1.02))
    format_as_percent(axes.xaxis, axes.yaxis)
    return figure, axes


def plot_reliability(reliability: Reliability) -> Figure:
    figure, axes = create_unit_axes("Stated probability", "Share really right")
    confidence, accuracy, images = np.array(
        [(row.confidence, row.accuracy, row.images) for row in reliability.bins]
    ).T
    axes.plot(confidence, accuracy, linewidth=1)
    axes.scatter(
        confidence, accuracy, s=12 + 220 * images / images.max(), color=ACCENT, clip_on=False
    )
    return figure


def plot_abstention(abstention: Abstention) -> Figure:
    figure, axes = create_figure("Share of images answered", "Error among the answers", 4.2)
    accepted, wrong = np.array(abstention.answered), np.array(abstention.wrong)
    images = np.array(abstention.images)
    lines = axes.plot(
        accepted / images, metrics.divide_or_nan(wrong, accepted), linewidth=1, alpha=0.8
    )
    names = format_labels(abstention.classes)
    if len(names) > _MAX_LEGEND_ENTRIES:
        lines, names = [], []
    errors = metrics.divide_or_nan(wrong.sum(axis=1), accepted.sum(axis=1))
    overall = axes.plot(
        accepted.sum(axis=1) / images.sum(), errors, "-", color=TEXT_COLOUR, linewidth=2.5
    )
    target = axes.axhline(abstention.target_error, color=MUTED, linestyle="--", linewidth=1)
    if (point := abstention.operating_point).error is not None:
        axes.scatter(point.answered, point.error, color=TEXT_COLOUR, zorder=5, clip_on=False)
        axes.annotate(
            "This model",
            (point.answered, point.error),
            (-6, 6),
            textcoords="offset points",
            ha="right",
        )
    axes.set(xlim=(0, 1.01), ylim=(0, None))
    format_as_percent(axes.xaxis, axes.yaxis)
    handles, names = [*overall, target, *lines], ["One threshold for all", "Target", *names]
    columns = 3 if max(map(len, names)) <= 18 else 2
    figure.legend(handles, names, loc="outside lower center", ncols=columns)
    return figure


def _plot_intervals(rows: Sequence[tuple[str, float, Interval | None]]) -> tuple[Figure, Axes]:
    figure, axes = create_figure("Balanced accuracy", "", 1.3 + 0.32 * len(rows))
    for position, (_, value, interval) in enumerate(rows):
        axes.plot(interval or (value, value), [position, position], "-", color=ACCENT, alpha=0.45)
    values = [value for _, value, _ in rows]
    axes.scatter(values, range(len(rows)), color=ACCENT, label="Validation", zorder=3)
    axes.set_yticks(range(len(rows)), format_labels(name for name, _, _ in rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    format_as_percent(axes.xaxis)
    return figure, axes


def plot_parts(parts: Sequence[PartResult]) -> Figure:
    figure, axes = _plot_intervals(
        [
            (p.name, p.validation.balanced_accuracy, p.validation.intervals["balanced_accuracy"])
            for p in parts
        ]
    )
    paper = [part.paper_protocol.balanced_accuracy for part in parts]
    axes.scatter(
        paper, range(len(parts)), facecolors="white", edgecolors=SERIES[1], label="Paper protocol"
    )
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@apply_style()
def plot_comparison(comparison: Comparison) -> Figure:
    scores = [(row.name, row.balanced_accuracy) for row in comparison.rows]
    return _plot_intervals([(name, score.value or 0, score.interval) for name, score in scores])[0]
