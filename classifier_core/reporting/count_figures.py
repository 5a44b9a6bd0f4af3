"""Plot predicted against true object counts for each specimen."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from classifier_core.arrays import Array
from classifier_core.detection.scores import FieldScores
from classifier_core.reporting.style import ACCENT, MUTED, apply_style, format_label

MAX_PANEL_CLASSES = 8


@apply_style()
def plot_bland_altman(scores: FieldScores) -> Figure:
    """Draw Bland-Altman plots of each specimen's count per field.

    The first panel is for all classes together, and the others for the commonest classes. Lines
    mark the mean difference and, from three specimens on, the 95% limits of agreement (Bland and
    Altman, Lancet 1986).
    """
    commonest = sorted(scores.per_class, key=lambda name: -scores.per_class[name].true)
    panels = [
        ("All classes", commonest),
        *((name, [name]) for name in commonest[:MAX_PANEL_CLASSES]),
    ]
    cols = 2 if len(panels) in (2, 4) else 3
    rows = -(-len(panels) // cols)
    figure = Figure(figsize=(8.4, 2.4 * rows + 0.5))
    for position, (title, names) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, cols, position)
        axes.set_title(format_label(title), fontsize=10)
        if scores.specimens:
            _draw_panel(axes, *_count_per_field(scores, names))
    figure.supxlabel("Mean of the counted and the true number, per field", fontsize=10)
    figure.supylabel("Counted minus true, per field", fontsize=10)
    return figure


def _count_per_field(scores: FieldScores, names: list[str]) -> tuple[Array, Array]:
    """Return each specimen's true and predicted count per field, over the classes ``names``."""
    specimens = scores.specimens
    true = [sum(specimen.true[name] for name in names) / specimen.fields for specimen in specimens]
    predicted = [
        sum(specimen.counted[name] for name in names) / specimen.fields for specimen in specimens
    ]
    return np.array(true), np.array(predicted)


def _draw_panel(axes: Axes, true: Array, predicted: Array) -> None:
    difference = predicted - true
    bias = difference.mean()
    axes.scatter((true + predicted) / 2, difference, s=14, color=ACCENT, alpha=0.6, linewidths=0)
    axes.axhline(bias, color=MUTED, linewidth=1)
    note = f"mean {bias:+.1f}"
    if len(difference) >= 3:
        half_width = 1.96 * difference.std(ddof=1)
        for limit in (bias - half_width, bias + half_width):
            axes.axhline(limit, color=MUTED, linewidth=0.8, linestyle="--")
        note += f", limits {bias - half_width:+.1f} to {bias + half_width:+.1f}"
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -1), max(high, 1) + 0.15 * max(high - low, 2))
    axes.text(0.99, 0.99, note, transform=axes.transAxes, ha="right", va="top", fontsize=8)
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.tick_params(labelsize=8)
