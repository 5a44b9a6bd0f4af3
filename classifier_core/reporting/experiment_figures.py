"""The ablation figures of an experiment."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from classifier_core.reporting.experiment_report import ExperimentReport, VariantResult
from classifier_core.reporting.style import (
    ACCENT,
    SERIES,
    create_figure,
    format_as_percent,
    format_labels,
)

_ROW_OFFSET = 0.16


def list_figures(report: ExperimentReport) -> dict[str, tuple[str, Callable[[], Figure]]]:
    """Return each figure's title and plotting function, by file name without extension."""
    if not report.ablations:
        return {"seeds": ("Accuracy by seed", partial(_plot_variants, report.variants))}
    by_name = {variant.name: variant for variant in report.variants}
    figures: dict[str, tuple[str, Callable[[], Figure]]] = {}
    for key, ablation in report.ablations.items():
        variants = [by_name[name] for name in ablation.variants]
        labels = None
        if ablation.plots_parts:
            labels = [f"{variant.settings['paper_folds']} folds" for variant in variants]
            figures[f"{key}-by-layer"] = (
                f"{ablation.title} and layer",
                partial(_plot_parts, variants, labels),
            )
        figures[key] = ablation.title, partial(_plot_variants, variants, labels)
    return figures


def _plot_variants(variants: Sequence[VariantResult], labels: list[str] | None = None) -> Figure:
    figure, axes = create_figure(
        "Mean over seeds; ticks mark single seeds", "", 1.5 + 0.48 * len(variants)
    )
    positions = np.arange(len(variants))
    series = (
        ("balanced_accuracy", "Validation: balanced accuracy, 95% interval", ACCENT, -_ROW_OFFSET),
        ("paper_accuracy", "Paper protocol: accuracy", SERIES[1], _ROW_OFFSET),
    )
    for (metric, label, colour, offset), marker in zip(series, "oD", strict=True):
        means = [variant.mean[metric] for variant in variants]
        axes.scatter(means, positions + offset, 28, colour, marker=marker, label=label, zorder=3)
        values = np.array([variant.list_values(metric) for variant in variants])
        rows = np.repeat(positions + offset, values.shape[1])
        axes.scatter(values.ravel(), rows, 60, colour, marker="|", linewidths=0.8)
    for position, variant in zip(positions - _ROW_OFFSET, variants, strict=True):
        if variant.interval:
            axes.plot(variant.interval, [position, position], "-", color=ACCENT, alpha=0.45)
    axes.set_yticks(positions, format_labels(labels or [variant.name for variant in variants]))
    axes.set_ylim(len(variants) - 0.5, -0.5)
    format_as_percent(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=2, columnspacing=1, handletextpad=0.2)
    return figure


def _plot_parts(variants: Sequence[VariantResult], labels: list[str]) -> Figure:
    """Plot the paper-protocol accuracy of each layer and vote, as one series for each variant."""
    parts = list(variants[0].results[0].paper_parts)
    figure, axes = create_figure(
        "Paper-protocol accuracy, mean over seeds", "", 1.5 + 0.3 * len(parts)
    )
    for index, (variant, label) in enumerate(zip(variants, labels, strict=True)):
        means = [np.mean([each.paper_parts[part] for each in variant.results]) for part in parts]
        rows = np.arange(len(parts)) + _ROW_OFFSET * (index - (len(variants) - 1) / 2)
        axes.scatter(means, rows, 28, SERIES[index], marker="osD"[index], label=label)
    axes.set_yticks(range(len(parts)), format_labels(parts))
    axes.set_ylim(len(parts) - 0.5, -0.5)
    format_as_percent(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=len(variants))
    return figure
