"""Write an experiment's report: its tables, figures, JSON and one self-contained page."""

from pathlib import Path

from classifier_core.progress import Progress
from classifier_core.reporting.experiment_figures import list_figures
from classifier_core.reporting.experiment_report import METRICS, REPORT_FILE, ExperimentReport
from classifier_core.reporting.html import render_page
from classifier_core.reporting.style import apply_style, encode_figure
from classifier_core.reporting.tables import save_csv

FIGURE_FORMATS = ("svg", "png")


def write_experiment_files(report: ExperimentReport, directory: Path, progress: Progress) -> None:
    (directory / "figures").mkdir(exist_ok=True)
    figures, embedded_figures = list_figures(report), []
    for done, (name, (title, plot_figure)) in enumerate(figures.items(), start=1):
        with apply_style():
            figure = plot_figure()
        for file_format in FIGURE_FORMATS:
            path = directory / "figures" / f"{name}.{file_format}"
            path.write_bytes(encode_figure(figure, file_format))
        embedded_figures.append((title, path.with_suffix(".svg").read_bytes()))
        report.figures[name] = title
        progress(done / len(figures))
    _write_tables(report, directory)
    (directory / REPORT_FILE).write_text(report.model_dump_json(), encoding="utf-8")
    page = render_page("experiment.html", report=report, figures=embedded_figures)
    (directory / "report.html").write_text(page, encoding="utf-8")


def _write_tables(report: ExperimentReport, directory: Path) -> None:
    save_csv(
        directory / "results.csv",
        ["variant", "seed", *METRICS],
        (
            [variant.name, result.seed, *(getattr(result, metric) for metric in METRICS)]
            for variant in report.variants
            for result in variant.results
        ),
    )
    save_csv(
        directory / "summary.csv",
        [
            "variant",
            *(f"{metric}_{statistic}" for statistic in ("mean", "sd") for metric in METRICS),
            "balanced_accuracy_low",
            "balanced_accuracy_high",
        ],
        (
            [
                variant.name,
                *variant.mean.values(),
                *variant.standard_deviation.values(),
                *(variant.interval or (None, None)),
            ]
            for variant in report.variants
        ),
    )
    save_csv(
        directory / "differences.csv",
        ["variant", "baseline", "difference", "low", "high", "verdict"],
        (
            [each.variant, each.baseline, each.gap, *(each.interval or (None, None)), each.verdict]
            for each in report.differences
        ),
    )
