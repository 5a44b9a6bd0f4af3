"""Tables as a journal prints them, with each interval in the cell of its value."""

from collections.abc import Iterator, Sequence

from classifier_core.evaluation.scores import Binary, Score
from classifier_core.formatting import format_exact_percent
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.analyses.exhibits import format_estimate
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import ScoredSubset
from classifier_core.reporting.tables import format_rows
from classifier_core.reporting.wording import format_percent

_LOWER, _UPPER = "95% CI lower", "95% CI upper"


def merge_interval_columns(table: ResultTable) -> ResultTable:
    """Return ``table`` as text, with each pair of bound columns merged into the one before it."""
    columns, rows = list(table.columns), format_rows(table)
    for index in reversed(range(1, len(columns) - 1)):
        if columns[index].endswith(_LOWER) and columns[index + 1].endswith(_UPPER):
            columns[index - 1 : index + 2] = [f"{columns[index - 1]} (95% CI)"]
            for row in rows:
                value, low, high = row[index - 1 : index + 2]
                bounds = f" ({low}–{high})".replace("%", "")
                row[index - 1 : index + 2] = [value if low == "–" else value + bounds]
    return ResultTable(title=table.title, columns=columns, rows=[list(row) for row in rows])


def build_performance_table(report: Report, subsets: Sequence[ScoredSubset]) -> ResultTable:
    """Return the main measures in rows, with a column for cross-validation and the test set."""
    results = [(report.validation, report.binary), (report.test, report.test_binary)]
    columns = [
        dict(_list_measures(score, binary, subset))
        for (score, binary), subset in zip(results, subsets, strict=False)
        if score
    ]
    positive = f" for {report.binary.positive_class}" if report.binary else ""
    return ResultTable(
        title=f"Performance{positive}, by image, with 95% confidence intervals",
        columns=["Measure", *(subset.title for subset in subsets)],
        rows=[[name, *(column.get(name, "–") for column in columns)] for name in columns[0]],
    )


def _list_measures(
    score: Score, binary: Binary | None, subset: ScoredSubset
) -> Iterator[tuple[str, str]]:
    yield "Images", f"{score.images:,}"
    if binary:
        yield "Prevalence", format_percent(binary.prevalence)
    yield "Balanced accuracy", format_estimate(score.get_estimate("balanced_accuracy"))
    yield "Accuracy", format_estimate(score.get_estimate("accuracy"))
    if binary is None:
        yield "AUC, mean of the classes", f"{score.macro_auc:.3f}" if score.macro_auc else "–"
        for row in score.per_class:
            yield f"Sensitivity for {row.name}", format_estimate(row.sensitivity)
        return
    yield "AUC", format_estimate(binary.auc, "decimal")
    positive = [row.name for row in score.per_class].index(binary.positive_class)
    for title, index in (("positives", positive), ("negatives", 1 - positive)):
        counts = score.confusion[index]
        yield f"True {title} / all {title}", f"{counts[index]:,} / {sum(counts):,}"
    target = format_exact_percent(binary.target_sensitivity or 0)
    at_target = f", at the cut-off for {target} sensitivity"
    for suffix, diagnostic in (("", binary.decision), (at_target, binary.at_target)):
        for name, estimate in diagnostic or ():
            yield name.replace("_", " ").capitalize() + suffix, format_estimate(estimate)
    if calibration := subset.calibration:
        yield (
            "Calibration intercept (ideal 0)",
            format_estimate(calibration.fit.intercept, "decimal"),
        )
        yield "Calibration slope (ideal 1)", format_estimate(calibration.fit.slope, "decimal")
        yield "Brier score of the positive class", f"{calibration.brier:.3f}"
