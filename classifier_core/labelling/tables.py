"""The tables with which a dataset is labelled in a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.label_provenance import SAMPLE_HEADING, SUGGESTION_HEADINGS
from classifier_core.datasets.tables.columns import find_label_columns
from classifier_core.datasets.tables.parsing import read_tables
from classifier_core.errors import DatasetError
from classifier_core.labelling.suggestions import Suggestions
from classifier_core.reporting.spreadsheet import encode_csv


def encode_suggestions(dataset: Dataset, suggestions: Suggestions, test_rows: Array) -> bytes:
    """Return a CSV row for each unlabelled image, starting with the requested ones.

    Copies and undecided images follow, and then ``test_rows``, which have no suggestion.
    """
    others = np.setdiff1d(np.arange(len(dataset.items)), test_rows).tolist()
    rows = dict.fromkeys([*suggestions.requested_rows.tolist(), *others, *test_rows.tolist()])

    def format_row(row: int) -> Sequence[str]:
        label = suggestions.get_label(row)
        probability = f"{suggestions.probabilities[row]:.3f}" if label else ""
        return dataset.items[row].file, label or "", probability

    unlabelled = (row for row in rows if dataset.items[row].label is None)
    return encode_csv(("file", *SUGGESTION_HEADINGS), map(format_row, unlabelled))


def encode_test_sample(dataset: Dataset, test_rows: Array) -> bytes:
    """Return a label table for the images of ``test_rows`` that have not been seen yet."""
    items = (dataset.items[row] for row in test_rows)
    return encode_csv(
        ("file", "label", SAMPLE_HEADING),
        ((item.file, "", "random") for item in items if not (item.label or item.provenance)),
    )


def has_entered_labels(path: Path) -> bool:
    """Return whether ``path`` is a table with a label column that is not empty."""
    try:
        tables = read_tables(path.name, path.read_bytes())
    except (FileNotFoundError, DatasetError):
        return False
    return any(any(t.get_column(name)) for t in tables for name in find_label_columns(t.header))
