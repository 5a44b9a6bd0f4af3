"""Figures of feature selection and hyperparameter tuning."""

import math
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from classifier_core.methods.base import IncaCurve
from classifier_core.reporting.score_figures import COLOUR_MAP
from classifier_core.reporting.style import ACCENT, FAINT, SERIES, create_figure, format_as_percent

#: The characters of legend text that fit in the width of a figure.
_LEGEND_CHARACTERS = 74


def plot_inca(final: IncaCurve, folds: Sequence[IncaCurve], label: str = "Stored model") -> Figure:
    figure, axes = create_figure("Features kept", "Nearest-neighbour error")
    for index, fold in enumerate(folds):
        name = None if index else "Validation folds"
        axes.plot(fold.sizes, fold.errors, "-", color=FAINT, linewidth=0.8, label=name)
    axes.plot(final.sizes, final.errors, "-", color=ACCENT, label=label)
    lowest = final.errors[final.sizes.index(final.chosen)]
    name = f"Minimum: {lowest:.1%} at {final.chosen:,}"
    axes.scatter(final.chosen, lowest, color=SERIES[1], zorder=3, label=name)
    format_as_percent(axes.yaxis)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def plot_tuning(traces: Mapping[str, Sequence[float]]) -> Figure:
    figure, axes = create_figure("Settings tried", "Lowest error so far")
    for name, trace in traces.items():
        steps = range(1, len(trace) + 1)
        axes.step(steps, trace, where="post", label=name, marker="o", markevery=[-1], markersize=4)
    format_as_percent(axes.yaxis)
    # Names such as "120 px patches, Linear discriminant" fit only one to a row.
    column_count = max(1, min(3, _LEGEND_CHARACTERS // (max(map(len, traces)) + 8)))
    figure.set_figheight(3.6 + 0.2 * math.ceil(len(traces) / column_count))
    figure.legend(loc="outside upper center", ncols=column_count)
    return figure


def plot_feature_map(grid: list[list[float]]) -> Figure:
    figure, axes = create_figure("", "")
    image = axes.imshow(grid, cmap=COLOUR_MAP, vmin=0, vmax=1, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    colour_bar = figure.colorbar(image, shrink=0.8, label="Use by the selected features")
    colour_bar.set_ticks([0, 1], labels=["None", "Most"])
    return figure
