"""``patchlens suggest-labels``: list the images to label next, each with a suggested label."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from classifier_core.arrays import Array
from classifier_core.atomic_write import write_atomically
from classifier_core.commands.dataset_arguments import (
    add_dataset_arguments,
    open_dataset_argument,
    print_dataset_warnings,
)
from classifier_core.commands.terminal import print_line, print_warning, show_progress
from classifier_core.datasets.ambiguities import reject_ambiguities
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.errors import PatchlensError
from classifier_core.labelling.embedding import embed_dataset
from classifier_core.labelling.review import export_label_errors
from classifier_core.labelling.sampling import is_test_item, select_test_sample
from classifier_core.labelling.suggestions import suggest_labels
from classifier_core.labelling.tables import (
    encode_suggestions,
    encode_test_sample,
    has_entered_labels,
)
from classifier_core.reporting.wording import format_balanced_accuracy
from classifier_core.text import format_count

#: Audit issues that every partly labelled dataset has.
_EXPECTED_ISSUES = ("unlabelled", "images-without-row", "one-class", "few-groups")


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE.csv", help="list the unlabelled images here")
    add("--errors", type=Path, metavar="FILE.csv", help="list the probable label errors here")
    add("--cache", type=Path, metavar="DIR", help="keep extracted features here, for later rounds")
    add("--test-sample", type=Path, metavar="FILE.csv",
        help="hold out a random sample to score on, and list it here")  # fmt: skip
    add("--pretrained", action=BooleanOptionalAction,
        help="use the pretrained network (default: if it is available)")  # fmt: skip


def run(arguments: Namespace) -> None:
    _check_output_paths(arguments)
    with open_dataset_argument(arguments) as dataset:
        is_sampled = bool(arguments.test_sample) or any(map(is_test_item, dataset.items))
        # Held-out images need the right groups. Otherwise groups only spread the requests.
        needs_groups = is_sampled or arguments.errors
        reject_ambiguities(a for a in dataset.ambiguities if needs_groups or a.kind != "group")
        issues = [issue for issue in dataset.audit_issues if issue.kind not in _EXPECTED_ISSUES]
        print_dataset_warnings(replace(dataset, audit_issues=issues))
        _print_label_counts(dataset)
        points = _compute_points(dataset, arguments)
    test_rows = select_test_sample(dataset) if is_sampled else np.empty(0, np.int64)
    if arguments.out:
        _write_suggestions(dataset, points, test_rows, arguments.out)
    if arguments.test_sample:
        write_atomically(arguments.test_sample, encode_test_sample(dataset, test_rows))
        print_line(f"Label the test sample in {arguments.test_sample}, from the top.")
    if arguments.errors:
        write_atomically(arguments.errors, export_label_errors(dataset, points))
        print_line(f"{arguments.errors} lists the labels to check, most doubtful first.")


def _print_label_counts(dataset: Dataset) -> None:
    """Print the classes that were read, so that a misread directory or column is evident."""
    counts = Counter(item.label for item in dataset.items if item.label)
    classes = ", ".join(f"{name} {counts[name]:,}" for name in sort_naturally(counts))
    print_line(f"Labels so far: {classes or 'none'}.")


def _check_output_paths(arguments: Namespace) -> None:
    outputs = list(filter(None, (arguments.out, arguments.test_sample, arguments.errors)))
    if not outputs:
        raise PatchlensError("Give --out FILE.csv for the suggestions, or --errors FILE.csv.")
    used = [path.resolve() for path in (arguments.dataset, arguments.labels) if path]
    for path in outputs:
        if path.is_dir():
            raise PatchlensError(f"{path} is a directory. Give the name of a CSV file.")
        if path.resolve() in used:
            raise PatchlensError(f"{path} is an input or another output. Give another file name.")
        if has_entered_labels(path):
            raise PatchlensError(
                f"{path} holds labels, which would be overwritten. Give another file name."
            )
        used.append(path.resolve())


def _compute_points(dataset: Dataset, arguments: Namespace) -> Array:
    with TemporaryDirectory(prefix="patchlens-") as directory, show_progress() as watch:
        embedding = embed_dataset(
            dataset,
            arguments.cache or Path(directory),
            pretrained=arguments.pretrained,
            progress=partial(watch, "Extracting features"),
        )
    if not embedding.has_backbone and arguments.pretrained is None:
        print_warning("The pretrained network is unavailable: see `patchlens backbone`.")
    return embedding.select_points([item.digest for item in dataset.items])


def _write_suggestions(
    dataset: Dataset, points: Array, test_rows: Array, output_path: Path
) -> None:
    items = dataset.items
    labels = [item.label for item in items]
    # Other labels in the sample's groups may have been requested before the sample was held out.
    for row in test_rows:
        if not is_test_item(items[row]):
            labels[row] = None
    suggestions = suggest_labels(
        points,
        labels,
        dataset.compute_linked_groups(),
        test_rows=test_rows,
        skipped_rows=[row for row, item in enumerate(items) if item.provenance == "undecided"],
        count=len(items),
    )
    write_atomically(output_path, encode_suggestions(dataset, suggestions, test_rows))
    unlabelled_count = sum(item.label is None for item in dataset.items)
    images = format_count(unlabelled_count, "unlabelled image")
    print_line(f"{output_path} lists {images}, in the order in which to label them.")
    if len(suggestions.classes) < 2:
        print_line("Suggestions begin once two classes have a label.")
    if score := suggestions.test_score:
        print_line(
            f"On {format_count(score.images, 'test image')}, the suggestions have a balanced "
            f"accuracy of {format_balanced_accuracy(score)}."
        )
    if unlabelled_count and not len(test_rows):
        print_line("Selected images give a biased score. Use --test-sample for a fair one.")
