"""``patchlens train``: validate a method on a dataset and store its model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from classifier_core.commands.analysis_arguments import print_analyses
from classifier_core.commands.dataset_arguments import add_dataset_arguments, print_dataset_warnings
from classifier_core.commands.flags import get_supplied_values
from classifier_core.commands.settings_arguments import (
    add_settings_arguments,
    get_supplied_settings,
    translate_setting_errors,
)
from classifier_core.commands.terminal import print_line, print_table, show_progress
from classifier_core.reporting import targets, wording
from classifier_core.reporting.label_provenance import is_test_headline
from classifier_core.reporting.report import Report
from classifier_core.reporting.tables import format_rows
from classifier_core.runs.dataset_options import DATASET_OPTION_NAMES
from classifier_core.runs.library import train

_KEYWORDS = ("out", "labels", "settings", "cache", "png", "features", "name", *DATASET_OPTION_NAMES)


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser)
    add = parser.add_argument
    add("other_datasets", type=Path, nargs="*", metavar="DATASET", help="more, each as a site")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--name", default="", help="a name for the run, which `patchlens compare` shows")
    add("--settings", type=Path, metavar="FILE", help="repeat the run of this settings.json")
    add("--cache", type=Path, metavar="DIR", help="keep extracted features here, for later runs")
    add("--png", action="store_true", help="also write the figures as 300 dpi PNG")
    add("--features", action="store_true", help="also write the selected features as CSV")
    add_settings_arguments(parser)


def run(arguments: Namespace) -> None:
    with translate_setting_errors(arguments):
        report = train(
            [arguments.dataset, *arguments.other_datasets],
            **get_supplied_values(arguments, _KEYWORDS),
            **get_supplied_settings(arguments),
            show_progress=show_progress,
            on_dataset=print_dataset_warnings,
        )
    _print_summary(report, arguments.out)


def _print_target_results(report: Report) -> None:
    for sentence in targets.describe_target_results(report):
        print_line(sentence)
    for table in targets.build_target_tables(report).values():
        print_line(f"{table.title}:")
        print_table(table.columns, format_rows(table))


def _print_summary(report: Report, output_directory: Path) -> None:
    if report.target and report.findings:
        _print_target_results(report)
        print_line(
            "The other scores are for “{}” against “{}”.".format(*report.target.finding_classes)
        )
    print_line(f"{report.title}. {wording.build_headline(report)}")
    scores = [("Validation", report.validation), ("Test set", report.test)]
    for title, score in reversed(scores) if is_test_headline(report) else scores:
        if score:
            print_line(f"  {title:<16}balanced accuracy {wording.format_balanced_accuracy(score)}")
    if report.fields:
        print_line(
            f"  Whole fields    F1 {wording.format_percent(report.fields.labelled.f1)}, with labels"
        )
    print_line(
        f"  Paper protocol  accuracy {wording.format_percent(report.paper_protocol.accuracy)}"
    )
    for sentence in targets.describe_exclusions(report):
        print_line(sentence)
    if not report.findings:
        _print_target_results(report)
    if unconverged := wording.describe_unconverged(report):
        print_line(unconverged)
    for sentence in wording.describe_target_sensitivity(report):
        print_line(sentence)
    print_line(wording.describe_abstention(report))
    if sets := wording.describe_prediction_sets(report.prediction_sets):
        print_line(sets)
    if report.fallback_notice:
        print_line(report.fallback_notice)
    print_analyses(report)
    report_path, model_path = output_directory / "report.html", output_directory / "model.zip"
    if report.no_model_reason:
        print_line(f"The report is {report_path}. {report.no_model_reason}")
    else:
        print_line(f"The report is {report_path} and the model is {model_path}.")
