"""The tables and figures of the submission package, in the order of their numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

from classifier_core.methods.base import ResultTable
from classifier_core.reporting.analyses.exhibits import AnalysisSection, AnalysisTable
from classifier_core.reporting.analyses.sections import list_report_sections
from classifier_core.reporting.figures import list_figures
from classifier_core.reporting.report import Report
from classifier_core.reporting.spreadsheet import encode_csv
from classifier_core.reporting.study import Study
from classifier_core.reporting.submission import figures
from classifier_core.reporting.submission.tables import (
    build_performance_table,
    merge_interval_columns,
)
from classifier_core.reporting.tables import build_report_tables
from classifier_core.reporting.targets import build_target_tables
from classifier_core.reporting.wording import get_unit_noun

#: The analyses of the main text. The others are in the supplement.
_MAIN_SECTIONS = ("subgroups", "comparators")
_MAIN_FIGURES = ("forest-plot", "comparators-roc", "decision-curve")


class TableExhibit(NamedTuple):
    #: The file name, without number or extension.
    name: str
    #: Its cells are text, and ``csv`` has them unrounded.
    table: ResultTable
    csv: bytes
    note: str = ""
    is_main: bool = False


class FigureExhibit(NamedTuple):
    name: str
    caption: str
    plot: Callable[[], Figure]
    is_main: bool = False


_Exhibit = TypeVar("_Exhibit", TableExhibit, FigureExhibit)


def number_exhibits(noun: str, exhibits: Sequence[_Exhibit]) -> dict[str, _Exhibit]:
    """Return the exhibits by number: "Table 1" in the main text, "Table S1" in the supplement."""
    return {
        f"{noun} {prefix}{number}": exhibit
        for prefix, is_main in (("", True), ("S", False))
        for number, exhibit in enumerate((e for e in exhibits if e.is_main == is_main), start=1)
    }


def _add_context(section: AnalysisSection, table: AnalysisTable) -> ResultTable:
    """Return ``table`` with a title that stands without the heading of its ``section``."""
    title = table.title.removeprefix("Test set. ")
    if title.startswith("By "):
        title = f"Performance by {title.removeprefix('By ')}"
    subset = "test set" if section.name.startswith("test_") else "cross-validation"
    return table.display.model_copy(update={"title": f"{title} ({subset})"})


def list_package_tables(report: Report, study: Study) -> list[TableExhibit]:
    units = get_unit_noun(report, plural=True)

    def build_exhibit(
        name: str, table: ResultTable, note: str = "", is_main: bool = False, csv: bytes = b""
    ) -> TableExhibit:
        printed = merge_interval_columns(table)
        printed.columns[1:] = [
            units.capitalize() if column == "Patients" and report.grouped else column
            for column in printed.columns[1:]
        ]
        csv = csv or encode_csv(table.columns, table.rows)
        return TableExhibit(name, printed, csv, note, is_main)

    note = "Counts are n (%)."
    if len(study.characteristics.columns) > 1 + len(study.subsets):
        note += " “Of which” divides the cross-validated images."
        note += f" One {get_unit_noun(report)} can have images of several classes." * report.grouped
    exhibits = [
        build_exhibit("characteristics", study.characteristics, note, is_main=True),
        build_exhibit(
            "performance",
            build_performance_table(report, study.subsets),
            "Every image counts, including those on which the stored model would abstain."
            + " Predictive values hold at each column's prevalence." * bool(report.binary),
            is_main=True,
        ),
    ]
    target_tables = build_target_tables(report)
    # The findings are the primary result, so they precede the performance table.
    index = 1 if report.findings else 2
    exhibits[index:index] = [build_exhibit(*item, is_main=True) for item in target_tables.items()]
    for section in list_report_sections(report):
        note = " ".join(["Parentheses hold 95% confidence intervals.", *section.notes])
        is_main = section.name in _MAIN_SECTIONS
        exhibits += [
            build_exhibit(name, _add_context(section, table), note, is_main, table.encode_csv())
            for name, table in section.tables.items()
            if name.removeprefix("test-") != "calibration" or not report.binary
        ]
    listed = {exhibit.name for exhibit in exhibits}
    return exhibits + [
        build_exhibit(name, table)
        for name, table in build_report_tables(report).items()
        # The performance table holds the diagnostic measures.
        if name not in listed and not name.endswith("-diagnostic")
    ]


def list_package_figures(report: Report, study: Study) -> list[FigureExhibit]:
    units = get_unit_noun(report, plural=True)
    exhibits = [
        FigureExhibit(
            "flow",
            "Flow of images, from the files uploaded to the images scored.",
            partial(figures.plot_flow, study.flow, report, units),
            is_main=True,
        )
    ]
    if report.binary:
        positive = report.binary.positive_class
        exhibits += [
            FigureExhibit(
                "roc",
                f"ROC curves for {positive}, with the 95% confidence interval of each AUC. A point "
                "marks the method's own decision.",
                partial(figures.plot_binary_roc, study.subsets, report),
                is_main=True,
            ),
            FigureExhibit(
                "calibration",
                f"Calibration of the probability of {positive}, in bins of equal size, with 95% "
                "confidence intervals. The diagonal is perfect calibration.",
                partial(figures.plot_calibration, study.subsets),
                is_main=True,
            ),
        ]
    listed = {exhibit.name for exhibit in exhibits}
    exhibits += [
        FigureExhibit(name, caption, plot, not report.binary and name in ("roc", "reliability"))
        for name, (caption, plot) in list_figures(report).items()
        if name not in listed and not name.startswith("roc-")
    ]
    return exhibits + [
        FigureExhibit(name, figure.caption, figure.plot_figure, name in _MAIN_FIGURES)
        for section in list_report_sections(report)
        for name, figure in section.figures.items()
    ]
