"""The arguments that name a dataset and override how it is read."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from classifier_core.commands.flags import get_supplied_values
from classifier_core.commands.terminal import print_warning, show_progress
from classifier_core.datasets.dataset import Dataset
from classifier_core.runs.dataset_options import DATASET_OPTION_NAMES, DatasetOptions
from classifier_core.runs.library import open_dataset

_MAX_LISTED_FILES = 10


def add_dataset_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a folder, zip or tar")
    add = parser.add_argument_group("reading the dataset").add_argument
    add("--labels", type=Path, metavar="TABLE", help="a label table, if it is not in the dataset")
    for noun in ("label", "group"):
        help_text = f"where the {noun} comes from; `patchlens inspect` lists the choices"
        add(f"--{noun}-from", default="auto", metavar="SOURCE", help=help_text)
    add("--match-column", default="auto", metavar="COLUMN",
        help="the table's column that names the images or their patients, or none")  # fmt: skip
    add("--split-from", default="auto", metavar="SOURCE",
        help="where the test split comes from: folder, column:NAME or none")  # fmt: skip
    add("--channels", default="auto", choices=("auto", "merge", "separate"),
        help="whether files that differ only in a channel's name are one image")  # fmt: skip
    add("--derived", default="auto", choices=("auto", "ignore", "keep"),
        help="what to do with images derived from another, such as masks")  # fmt: skip
    add("--by", action="append", default=[], metavar="COLUMN", help="break scores down by it")
    add("--leave-out", action="append", default=[], metavar="CLASS", help="do not use this class")
    add("--rename", action="append", default=[], nargs=2, metavar=("OLD", "NEW"),
        help="rename a class, or merge it into another")  # fmt: skip
    add("--margins", type=float, nargs=4, default=(), metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"),
        help="shares of each side to crop, such as 0 0.1 0 0")  # fmt: skip


@contextmanager
def open_dataset_argument(
    arguments: Namespace, extra_column: str | None = None
) -> Iterator[Dataset]:
    options = DatasetOptions(**get_supplied_values(arguments, DATASET_OPTION_NAMES))
    choices = options.build_choices(extra_column)
    with ExitStack() as stack:
        with show_progress() as watch:
            dataset = stack.enter_context(
                open_dataset(arguments.dataset, arguments.labels, choices, watch)
            )
        yield dataset


def print_dataset_warnings(dataset: Dataset) -> None:
    for skipped in dataset.rejected[:_MAX_LISTED_FILES]:
        print_warning(f"Skipped {skipped.file}: {skipped.reason}")
    if (remaining_count := len(dataset.rejected) - _MAX_LISTED_FILES) > 0:
        print_warning(f"Skipped {remaining_count:,} more files; `patchlens inspect` lists them.")
    for issue in dataset.audit_issues:
        if issue.level == "warning":
            print_warning(f"Warning: {issue.title}. {issue.message}")
