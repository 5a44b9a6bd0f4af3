"""A result's tables, for the downloaded report and its CSV files."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from classifier_core.evaluation.intervals import Interval
from classifier_core.evaluation.scores import Binary, Estimate, Score
from classifier_core.methods.base import ResultTable
from classifier_core.reporting import wording
from classifier_core.reporting.report import Report
from classifier_core.reporting.spreadsheet import write_csv
from classifier_core.reporting.targets import build_target_tables

_MAX_FILE_NAME_LENGTH = 60
_BOUND_COLUMNS = ["95% CI lower", "95% CI upper"]
_SCORE_COLUMNS = ["Images", "Balanced accuracy", *_BOUND_COLUMNS, "Accuracy", "Precision", "F1"]


def format_file_name(title: str) -> str:
    """Return the letters and digits of ``title`` in lower case, joined by hyphens."""
    return "-".join(re.findall(r"[^\W_]+", title.lower()))[:_MAX_FILE_NAME_LENGTH]


def format_rows(table: ResultTable) -> list[list[str]]:
    """Format the cells for display: AUCs as decimals, and other fractions as percentages."""

    def format_cell(heading: object, column: str, value: str | int | float | None) -> str:
        if isinstance(value, float) and (column.endswith("AUC") or heading == "AUC"):
            return f"{value:.3f}"
        if value is None or isinstance(value, float):
            return wording.format_percent(value)
        return f"{value:,}" if isinstance(value, int) else value

    return [list(map(partial(format_cell, row[0]), table.columns, row)) for row in table.rows]


def save_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, header, rows)


def _get_bounds(interval: Interval | None) -> Sequence[float | None]:
    return interval or (None, None)


def _format_estimate_cells(estimate: Estimate) -> list[float | None]:
    return [estimate.value, *_get_bounds(estimate.interval)]


def _format_score_cells(score: Score) -> list[Any]:
    balanced = [score.balanced_accuracy, *_get_bounds(score.intervals["balanced_accuracy"])]
    return [score.images, *balanced, score.accuracy, score.macro_precision, score.macro_f1]


def _count_scored(report: Report, score: Score) -> list[int | None]:
    """Return the images and the groups behind ``score``. A verdict's rows are not images."""
    return [None, score.images] if score is report.per_group else [score.images, score.groups]


def _get_unit_heading(report: Report) -> str:
    """Return the heading of a count of linked groups, which can each hold several patients."""
    if not report.grouped:
        return "Independent images"
    test_counts = [step.patient_count for step in report.cohort.flow if step.stage == "test"]
    if report.provenance.patient_count != report.validation.groups or (
        report.test and test_counts != [report.test.groups]
    ):
        return "Independent groups"
    return wording.get_unit_noun(report, plural=True).capitalize()


def _build_class_table(subset: str, score: Score, unit_heading: str) -> ResultTable:
    return ResultTable(
        title=f"{subset.capitalize()}, by class",
        columns=[
            f"Class ({subset})",
            "Images",
            unit_heading,
            "Sensitivity",
            *_BOUND_COLUMNS,
            "Precision",
            "F1",
            "AUC",
        ],
        rows=[
            [
                c.name,
                c.images,
                c.groups,
                c.recall,
                *_get_bounds(c.interval),
                c.precision,
                c.f1,
                c.auc,
            ]
            for c in score.per_class
        ],
    )


def _build_confusion_table(subset: str, classes: list[str], score: Score) -> ResultTable:
    rows: list[list[Any]] = [
        [name, *counts] for name, counts in zip(classes, score.confusion, strict=True)
    ]
    return ResultTable(
        title=f"{subset.capitalize()}, confusion matrix",
        columns=[f"True class ({subset})", *classes],
        rows=rows,
    )


def _build_binary_table(subset: str, binary: Binary) -> ResultTable:
    rows: list[list[Any]] = [["Prevalence", binary.prevalence, None, None]]
    rows.append(["AUC", *_format_estimate_cells(binary.auc)])
    for suffix, diagnostic in (("", binary.decision), (", at the target", binary.at_target)):
        for name, estimate in diagnostic or ():
            rows.append(
                [name.replace("_", " ").capitalize() + suffix, *_format_estimate_cells(estimate)]
            )
    title = f"{subset.capitalize()}, with {binary.positive_class} as positive"
    return ResultTable(
        title=title, columns=[f"Measure ({subset})", "Value", *_BOUND_COLUMNS], rows=rows
    )


def build_report_tables(report: Report) -> dict[str, ResultTable]:
    """Return the tables by file name. An interval bounds the column before it."""
    unit_heading = _get_unit_heading(report)
    scores = {
        "Validation": report.validation,
        f"Validation, one verdict per {wording.get_unit_noun(report)}": report.per_group,
        "Test set": report.test,
        "Paper protocol": report.paper_protocol,
    }
    tables = {
        "scores": ResultTable(
            title="Scores",
            columns=["Protocol", "Images", unit_heading, *_SCORE_COLUMNS[1:]],
            rows=[
                [name, *_count_scored(report, score), *_format_score_cells(score)[1:]]
                for name, score in scores.items()
                if score
            ],
        )
    }
    for name, score, binary in (
        ("validation", report.validation, report.binary),
        ("test", report.test, report.test_binary),
    ):
        if score:
            tables[f"{name}-classes"] = _build_class_table(name, score, unit_heading)
            tables[f"{name}-confusion"] = _build_confusion_table(name, report.classes, score)
        if binary:
            tables[f"{name}-diagnostic"] = _build_binary_table(name, binary)
    target_tables = build_target_tables(report)
    tables = target_tables | tables if report.findings else tables | target_tables
    return tables | _build_detail_tables(report)


def _build_decision_tables(report: Report) -> dict[str, ResultTable]:
    point = report.abstention.operating_point
    tables = {
        "unsure": ResultTable(
            title="Answers at the target error",
            columns=["Class", "Answered", "Wrong among those"],
            rows=[[row.name, row.answered, row.error] for row in point.per_class],
        )
    }
    if point.per_label and not report.screening:
        tables["thresholds"] = ResultTable(
            title="Each label's threshold, and its error on folds that did not set it",
            columns=["Label", "Threshold", "Given", "Wrong", "Error", *_BOUND_COLUMNS],
            rows=[
                [
                    *(row.name, row.threshold, row.answered_count, row.wrong_count, row.error),
                    *_get_bounds(row.error_interval),
                ]
                for row in point.per_label
            ],
        )
    if sets := report.prediction_sets:
        tables["prediction-sets"] = ResultTable(
            title="Prediction sets, on folds that did not set the cut-offs",
            columns=[
                "True class",
                _get_unit_heading(report),
                "Ruled out below",
                "Coverage",
                *_BOUND_COLUMNS,
            ],
            rows=[
                [row.name, row.group_count, row.cut_off, *_format_estimate_cells(row.coverage)]
                for row in sets.per_class
            ],
        )
    return tables


def _build_detail_tables(report: Report) -> dict[str, ResultTable]:
    tables = _build_decision_tables(report)
    if len(report.parts) > 1:
        tables["parts"] = ResultTable(
            title="Parts of the method",
            columns=["Part", *_SCORE_COLUMNS, "Paper accuracy"],
            rows=[
                [part.name, *_format_score_cells(part.validation), part.paper_protocol.accuracy]
                for part in report.parts
            ],
        )
    if fields := report.fields:
        detections = [("Any object", fields.finding), ("With its label", fields.labelled)]
        tables["fields"] = ResultTable(
            title="Whole fields: finder and classifier together",
            columns=["Object", "True", "Found", "Precision", "Recall", "F1"],
            rows=[
                [name, d.true, d.found, d.precision, d.recall, d.f1]
                for name, d in (*detections, *fields.per_class.items())
            ],
        )
    for table in report.tables:
        title = f"Validation: {table.title}"
        tables[format_file_name(title)] = table.model_copy(update={"title": title})
    return tables
