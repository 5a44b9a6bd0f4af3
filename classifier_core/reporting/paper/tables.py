"""The paper protocol's tables. Their titles, and so their file names, are distinct."""

from collections.abc import Mapping, Sequence
from typing import Any

from classifier_core.classifiers.base import Tuning
from classifier_core.evaluation.scores import RocCurve, Score
from classifier_core.methods.base import IncaCurve, ResultTable, format_settings
from classifier_core.reporting.paper.results import PaperTable
from classifier_core.reporting.report import PartResult
from classifier_core.reporting.wording import format_fact_heading

_METRIC_COLUMNS = ["Accuracy", "Mean precision", "Mean recall", "Mean F1"]
_VALIDATION_COLUMN = "Validation balanced accuracy"


def _list_metrics(score: Score) -> list[Any]:
    return [score.accuracy, score.macro_precision, score.balanced_accuracy, score.macro_f1]


def _compute_f1_of_means(score: Score) -> float:
    total = score.macro_precision + score.balanced_accuracy
    return 2 * score.macro_precision * score.balanced_accuracy / total if total else 0.0


def build_overall_table(paper: Score, validation: Score) -> PaperTable:
    scores = {"Validation (the headline)": validation, "Paper protocol": paper}
    return PaperTable(
        title="Overall scores by protocol",
        columns=["Protocol", *_METRIC_COLUMNS, "Images"],
        rows=[[name, *_list_metrics(score), score.images] for name, score in scores.items()],
    )


def build_class_table(paper: Score, validation: Score) -> PaperTable:
    return PaperTable(
        title="Scores by class",
        columns=["Class", "Images", "Precision", "Recall", "F1", "Validation recall"],
        rows=[
            [row.name, row.images, row.precision, row.recall, row.f1, validated.recall]
            for row, validated in zip(paper.per_class, validation.per_class, strict=True)
        ],
    )


def build_confusion_table(subject: str | None, score: Score) -> PaperTable:
    """Tabulate the confusion matrix of the part ``subject``, or of the method if that is None."""
    classes = [row.name for row in score.per_class]
    return PaperTable(
        title=f"Confusion matrix, {subject}" if subject else "Confusion matrix",
        columns=[f"True class ({subject or 'paper protocol'})", *classes],
        rows=[[name, *counts] for name, counts in zip(classes, score.confusion, strict=True)],
        is_confusion_matrix=True,
    )


def build_part_table(kind: str, parts: Sequence[PartResult], has_f1_of_means: bool) -> PaperTable:
    """Tabulate the scores of ``parts``, which are all of one ``kind``, such as "layer"."""
    scores = [part.paper_protocol for part in parts]
    columns: dict[str, Sequence[Any]] = {
        kind.capitalize(): [part.name for part in parts],
        **dict(zip(_METRIC_COLUMNS, zip(*map(_list_metrics, scores), strict=True), strict=True)),
    }
    if has_f1_of_means:
        columns["F1 of the means"] = list(map(_compute_f1_of_means, scores))
    if any(score.macro_auc is not None for score in scores):
        columns["Mean AUC"] = [score.macro_auc for score in scores]
    columns[_VALIDATION_COLUMN] = [part.validation.balanced_accuracy for part in parts]
    return PaperTable(
        title=f"Scores by {kind}",
        columns=list(columns),
        rows=list(map(list, zip(*columns.values(), strict=True))),
    )


def add_validation_column(table: ResultTable, parts: Mapping[str, PartResult]) -> PaperTable:
    """Copy a method's own table. If each row is one of ``parts``, add its validation score."""
    if not all(row[0] in parts for row in table.rows):
        return PaperTable(**dict(table))
    return PaperTable(
        title=table.title,
        columns=[*table.columns, _VALIDATION_COLUMN],
        rows=[[*row, parts[str(row[0])].validation.balanced_accuracy] for row in table.rows],
    )


def build_hyperparameter_table(tunings: Mapping[str, Tuning]) -> PaperTable:
    return PaperTable(
        title="Hyperparameters",
        columns=["Classifier", "Tuning evaluations", "Hyperparameters"],
        rows=[
            [name, len(tuning.trace), format_settings(tuning.settings)]
            for name, tuning in tunings.items()
        ],
    )


def build_fact_table(facts: Mapping[str, str]) -> PaperTable:
    rows: list[list[Any]] = [
        [format_fact_heading(heading), text] for heading, text in facts.items()
    ]
    return PaperTable(title="Details of the fit", columns=["Detail", "Value"], rows=rows)


def build_roc_table(title: str, subject: str, curves: Sequence[RocCurve]) -> PaperTable:
    return PaperTable(
        title=title,
        columns=[f"Class ({subject})", "False positive rate", "True positive rate", "AUC"],
        rows=[
            [curve.name, *point, curve.auc]
            for curve in curves
            for point in zip(curve.false_positive_rates, curve.true_positive_rates, strict=True)
        ],
    )


def build_inca_table(title: str, curve: IncaCurve) -> PaperTable:
    return PaperTable(
        title=title,
        columns=["Feature count", "Nearest-neighbour error", "Selected"],
        rows=[
            [size, error, int(size == curve.chosen)]
            for size, error in zip(curve.sizes, curve.errors, strict=True)
        ],
    )


def build_tuning_table(title: str, traces: Mapping[str, Sequence[float]]) -> PaperTable:
    return PaperTable(
        title=title,
        columns=["Classifier", "Evaluation", "Lowest error so far"],
        rows=[
            [name, evaluation, error]
            for name, trace in traces.items()
            for evaluation, error in enumerate(trace, start=1)
        ],
    )
