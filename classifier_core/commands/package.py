"""``patchlens package``: build the submission package from a result directory."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from classifier_core.commands.terminal import print_line, show_progress
from classifier_core.reporting.submission.archive import write_package


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, metavar="RESULT_DIR", help="the --out of a training run")
    add("--out", type=Path, metavar="FILE", help="default: RESULT_DIR/submission.zip")


def run(arguments: Namespace) -> None:
    path = arguments.out or arguments.result / "submission.zip"
    with show_progress() as watch:
        write_package(arguments.result, path, partial(watch, "Building the package"))
    print_line(f"The submission package is {path}. Start with its README.txt.")
