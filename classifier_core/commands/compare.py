"""``patchlens compare``: compare the results of runs on one dataset."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from classifier_core.commands.terminal import print_json, print_line, print_table
from classifier_core.reporting.wording import format_interval, format_percent
from classifier_core.runs.comparison import compare_results


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, nargs="+", metavar="RESULT_DIR", help="the --out of a training run")
    add("--json", action="store_true", help="print the comparison as JSON")


def run(arguments: Namespace) -> None:
    comparison = compare_results(arguments.results)
    if arguments.json:
        print_json(comparison.model_dump(mode="json"))
        return
    print_table(
        ["Run", "Images", "Balanced accuracy", "95% interval", "Accuracy", "F1"],
        [
            [
                row.name,
                f"{row.image_count:,}",
                format_percent(row.balanced_accuracy.value),
                format_interval(row.balanced_accuracy.interval),
                format_percent(row.accuracy.value),
                format_percent(row.macro_f1.value),
            ]
            for row in comparison.rows
        ],
    )
    if comparison.protocol_differences:
        print_line(f"Not ranked, because {' and '.join(comparison.protocol_differences)}.")
    elif not comparison.same_folds:
        print_line("These runs used different folds, which adds some noise of its own.")
    for difference in comparison.differences:
        print_line(difference.statement)
    if len(comparison.differences) > 1:
        print_line(f"The intervals are corrected for {len(comparison.differences)} comparisons.")
