"""``patchlens adapt``: adapt a stored model to another site's images."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from pathlib import Path

from classifier_core.commands.dataset_arguments import add_dataset_arguments, print_dataset_warnings
from classifier_core.commands.flags import get_supplied_values
from classifier_core.commands.settings_arguments import translate_setting_errors
from classifier_core.commands.terminal import print_line, print_table, show_progress
from classifier_core.datasets.dataset import Dataset
from classifier_core.reporting import wording
from classifier_core.reporting.wording import format_percent
from classifier_core.runs.adaptation.library import adapt_model
from classifier_core.runs.dataset_options import DATASET_OPTION_NAMES

_KEYWORDS = ("out", "labels", "pretrained", "seed", "cache", "png", *DATASET_OPTION_NAMES)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.zip")
    add_dataset_arguments(parser)
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--pretrained", action=BooleanOptionalAction,
        help="also use a pretrained network; by default, if it is available")  # fmt: skip
    add("--seed", type=int, default=0, help="the same data and seed give the same result")
    add("--cache", type=Path, metavar="DIR", help="keep extracted features here, for later runs")
    add("--png", action="store_true", help="also write the figures as 300 dpi PNG")


def _print_warnings(dataset: Dataset) -> None:
    """Omit the warning that unlabelled images are not used, because here they are."""
    issues = [issue for issue in dataset.audit_issues if issue.kind != "unlabelled"]
    print_dataset_warnings(replace(dataset, audit_issues=issues))


def run(arguments: Namespace) -> None:
    with translate_setting_errors(arguments):
        report = adapt_model(
            arguments.model,
            arguments.dataset,
            **get_supplied_values(arguments, _KEYWORDS),
            show_progress=show_progress,
            on_dataset=_print_warnings,
        )
    adaptation = report.adaptation
    assert adaptation
    rows = [
        (row.name, row.image_count, row.base_recall, row.adapted_recall)
        for row in adaptation.per_class
    ]
    scores = adaptation.base_score.value, adaptation.adapted_score.value
    rows.append(("Balanced accuracy", report.validation.images, scores[0] or 0, scores[1] or 0))
    print_line(wording.build_headline(report))
    print_table(
        ["Class", "Labelled images", "Old model", "Adapted model"],
        [[name, f"{count:,}", *map(format_percent, recalls)] for name, count, *recalls in rows],
    )
    sentences = (
        adaptation.conclusion,
        wording.describe_abstention(report),
        wording.describe_prediction_sets(report.prediction_sets),
        report.fallback_notice,
        *adaptation.warnings,
        f"The report is {arguments.out / 'report.html'}.",
        report.no_model_reason or f"The model is {arguments.out / 'model.zip'}.",
    )
    for sentence in filter(None, sentences):
        print_line(sentence)
