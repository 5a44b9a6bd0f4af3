"""The figures of a report. They are drawn from the report alone, so any can be drawn again."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from classifier_core.progress import Progress, ignore_progress
from classifier_core.reporting import fit_figures, score_figures
from classifier_core.reporting.count_figures import plot_bland_altman
from classifier_core.reporting.report import Report
from classifier_core.reporting.style import apply_style, encode_figure


def list_figures(report: Report) -> dict[str, tuple[str, Callable[[], Figure]]]:
    """Return each figure's caption and plotting function, by file name without extension."""
    figures: dict[str, tuple[str, Callable[[], Figure]]] = {
        "confusion": (
            "Held-out images by true and predicted class, shaded by share of the true class.",
            partial(
                score_figures.plot_confusion_matrix, report.classes, report.validation.confusion
            ),
        ),
        "roc": (
            "ROC curves on held-out images, each class against the rest.",
            partial(score_figures.plot_roc_curves, report.roc),
        ),
        "reliability": (
            "Stated probability against the share right. Larger points hold more images.",
            partial(score_figures.plot_reliability, report.reliability),
        ),
        "abstention": (
            "Error against the share answered, as the model is allowed to be less sure.",
            partial(score_figures.plot_abstention, report.abstention),
        ),
    }
    if len(report.parts) > 1:
        figures["parts"] = (
            "Each part of the method, with 95% intervals, beside its paper-protocol score.",
            partial(score_figures.plot_parts, report.parts),
        )
    if report.inca:
        figures["inca"] = (
            "INCA's error against the number of features kept.",
            partial(fit_figures.plot_inca, report.inca, report.fold_inca),
        )
    if traces := {
        name: tuning.trace for name, tuning in report.details.tuning.items() if tuning.trace
    }:
        figures["tuning"] = (
            "The lowest inner-fold error as tuning went on, for the stored model.",
            partial(fit_figures.plot_tuning, traces),
        )
    if grid := report.details.feature_map:
        figures["feature-map"] = (
            "Where in the image the selected features lie.",
            partial(fit_figures.plot_feature_map, grid),
        )
    if report.fields:
        figures["bland-altman"] = (
            "Counted against true numbers of objects for each specimen (Bland-Altman).",
            partial(plot_bland_altman, report.fields),
        )
    for part in report.parts:
        if part.figure:
            figures[part.figure] = (
                f"{part.name}: ROC curves on held-out images.",
                partial(score_figures.plot_roc_curves, part.roc),
            )
    return figures


def render_figure(report: Report, name: str, file_format: str = "svg") -> bytes:
    """Draw one of ``report.figures`` as "svg" or "png"."""
    with apply_style():
        return encode_figure(list_figures(report)[name][1](), file_format)


def write_figures(
    report: Report, directory: Path, progress: Progress = ignore_progress, file_format: str = "svg"
) -> dict[str, str]:
    """Write each figure as "svg" or "png", and return the captions by name."""
    directory.mkdir(parents=True, exist_ok=True)
    figures = list_figures(report)
    for done, name in enumerate(figures, start=1):
        (directory / f"{name}.{file_format}").write_bytes(render_figure(report, name, file_format))
        progress(done / len(figures))
    return {name: caption for name, (caption, _) in figures.items()}
