"""``patchlens analyse``: subgroups, readers and baselines for a finished result."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from classifier_core.commands.analysis_arguments import (
    add_analysis_arguments,
    get_supplied_analyses,
    print_analyses,
)
from classifier_core.commands.settings_arguments import translate_setting_errors
from classifier_core.commands.terminal import print_line
from classifier_core.runs.analysis.results import analyse_result


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="RESULT", help="the output of train or evaluate")
    add("--out", type=Path, required=True, metavar="DIR", help="for the tables and figures")
    add("--test", action="store_true", help="analyse the run's test set")
    add("--png", action="store_true", help="also write the figures as 300 dpi PNG")
    add_analysis_arguments(parser)


def run(arguments: Namespace) -> None:
    with translate_setting_errors(arguments):
        analyses = analyse_result(
            arguments.result,
            arguments.out,
            test=arguments.test,
            png=arguments.png,
            **get_supplied_analyses(arguments),
        )
    print_analyses(analyses)
    print_line(f"The tables and figures are in {arguments.out / 'analyses.html'}.")
