"""The tables of the MSCS paper, made from held-out predictions."""

from collections.abc import Mapping

from classifier_core.arrays import Array
from classifier_core.classifiers.base import ClassifierOutput
from classifier_core.evaluation.metrics import compute_balanced_accuracy
from classifier_core.methods.base import ResultTable


def _group_by_intensity(bright: Array) -> dict[str, Array]:
    return {
        "Intermediate (dim) cells": ~bright,
        "Positive (bright) cells": bright,
        "All cells": bright | ~bright,
    }


def build_intensity_table(bright: Array) -> ResultTable:
    return ResultTable(
        title="Images by intensity",
        columns=["Intensity group", "Images"],
        rows=[[name, int(rows.sum())] for name, rows in _group_by_intensity(bright).items()],
    )


def build_accuracy_table(
    labels: Array, parts: Mapping[str, ClassifierOutput], bright: Array
) -> ResultTable:
    """Tabulate each part's balanced accuracy on dim, bright and all images."""

    def score_rows(output: ClassifierOutput, rows: Array) -> float | None:
        return compute_balanced_accuracy(labels[rows], output.labels[rows]) if rows.any() else None

    groups = _group_by_intensity(bright)
    return ResultTable(
        title="Mean class accuracy by learner and intensity",
        columns=["Learner", *groups],
        rows=[
            [name, *(score_rows(output, rows) for rows in groups.values())]
            for name, output in parts.items()
        ],
    )


def build_agreement_table(
    voters: str, labels: Array, tree: Array, network: Array, svm: Array
) -> ResultTable:
    """Tabulate how often each majority of ``voters`` formed, and how often it was correct."""
    unanimous = (tree == network) & (tree == svm)
    cases = {
        "All three": (unanimous, tree),
        "Only network and SVM": ((network == svm) & ~unanimous, network),
        "Only tree and network": ((tree == network) & ~unanimous, tree),
        "Only tree and SVM": ((tree == svm) & ~unanimous, tree),
        "None, so the tree decides": ((tree != network) & (tree != svm) & (network != svm), tree),
    }
    rows: list[list[str | int | float | None]] = []
    for name, (mask, predicted) in cases.items():
        count, correct = int(mask.sum()), int((predicted == labels)[mask].sum())
        rows.append([name, count, correct, count - correct, correct / count if count else None])
    return ResultTable(
        title=f"Agreement of the {voters}",
        columns=[f"{voters.capitalize()} that agree", "Images", "Right", "Wrong", "Accuracy"],
        rows=rows,
    )
