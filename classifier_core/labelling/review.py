"""Review a dataset in feature space: what separates its images, and which labels look wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.label_provenance import CURRENT_LABEL_HEADING, SUGGESTION_HEADINGS
from classifier_core.datasets.metadata import Value
from classifier_core.datasets.scan import Scan
from classifier_core.formatting import format_list
from classifier_core.labelling.label_errors import LabelError, find_label_errors
from classifier_core.labelling.sampling import is_test_item
from classifier_core.labelling.separation import (
    MAX_VALUES,
    Agreement,
    Separation,
    analyse_separation,
)
from classifier_core.reporting.spreadsheet import encode_csv

#: Keys of ``collect_columns``. Those of metadata columns are ``METADATA_PREFIX`` and a heading.
UPLOAD_COLUMN, SPLIT_COLUMN, METADATA_PREFIX = "upload", "split", "column:"
_MAX_LISTED_NAMES = 6
_QUARTILE_NAMES = ("lowest quarter", "second quarter", "third quarter", "highest quarter")


@dataclass(frozen=True)
class Observation:
    """What the feature space shows about one column, in words."""

    column: str
    title: str
    text: str
    is_warning: bool
    #: The values that lie apart.
    values: list[str]


@dataclass(frozen=True)
class SeparationSummary:
    #: A sentence on the classes, and one on the columns without an observation.
    text: str
    observations: list[Observation]


def list_label_errors(dataset: Dataset, points: Array) -> list[LabelError]:
    """Rank the probable errors among the labels of ``dataset.items``, whose rows ``points`` has.

    Test labels are neither listed nor fitted: a correction to them or from them inflates the score.
    """
    labels = [None if is_test_item(item) else item.label for item in dataset.items]
    return find_label_errors(points, labels, dataset.compute_linked_groups())


def export_label_errors(dataset: Dataset, points: Array) -> bytes:
    """Return ``list_label_errors`` as a CSV file."""
    errors = list_label_errors(dataset, points)
    return encode_label_errors(
        (dataset.items[error.row], error.suggested_label, error.probability) for error in errors
    )


def encode_label_errors(errors: Iterable[tuple[Item, str, float]]) -> bytes:
    """Return a CSV file with a row for each (item, suggested label, probability)."""
    return encode_csv(
        ("file", CURRENT_LABEL_HEADING, *SUGGESTION_HEADINGS),
        (
            (item.file, item.label, label, f"{probability:.3f}")
            for item, label, probability in errors
        ),
    )


def number_uploads(dataset: Dataset, scan: Scan) -> list[str]:
    """Name the upload of each of ``dataset.items``. Uploads without images do not count."""
    indices = {image.name: image.upload_index for image in scan.images}
    numbers = {index: n for n, index in enumerate(sorted(set(indices.values())), 1)}
    return [f"Upload {numbers[indices[item.source]]}" for item in dataset.items]


def collect_columns(dataset: Dataset, uploads: Sequence[Value]) -> dict[str, Sequence[Value]]:
    """Return the columns that have more than one value, with an entry for each of the items."""
    columns: dict[str, Sequence[Value]] = {
        METADATA_PREFIX + heading: dataset.get_column(heading)
        for heading, kind in dataset.columns.items()
        if kind != "text"
    }
    columns |= {UPLOAD_COLUMN: uploads, SPLIT_COLUMN: [item.split for item in dataset.items]}
    return {key: values for key, values in columns.items() if len(set(values) - {None}) > 1}


def summarize_separation(
    dataset: Dataset, points: Array, uploads: Sequence[str]
) -> SeparationSummary:
    """Describe the columns and uploads that separate ``points``, the rows of ``dataset.items``."""
    columns = {
        key: _discretize_values(each) for key, each in collect_columns(dataset, uploads).items()
    }
    labels, groups = [item.label for item in dataset.items], dataset.compute_linked_groups()
    report = analyse_separation(points, labels, groups, columns, batch_column=UPLOAD_COLUMN)
    observations = [
        _describe_column(list(separations), columns[column])
        for column, separations in groupby(report.separations, lambda each: each.column)
    ]
    sentences = []
    if report.class_agreement:
        neighbours = "most similar images" + (" of other patients" * bool(dataset.patient_count))
        agreement = _format_agreement(report.class_agreement)
        sentences.append(f"An image's {neighbours} share its class {agreement}.")
    reported = {observation.column for observation in observations}
    if others := [_format_column(key) for key in report.tested_columns if key not in reported]:
        sentences.append(
            f"No clear separation, beyond that of the classes, by {_format_shortened_list(others)}."
        )
    observations.sort(key=lambda observation: not observation.is_warning)
    return SeparationSummary(" ".join(sentences), observations)


def format_value(value: Value) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _discretize_values(values: Sequence[Value]) -> list[str | None]:
    """Reduce ``values`` to ``MAX_VALUES``: quartiles if ordered, or else the most frequent."""
    counts = Counter(value for value in values if value is not None)
    if len(counts) <= MAX_VALUES or isinstance(next(iter(counts)), str):
        names = {value: format_value(value) for value, _ in counts.most_common(MAX_VALUES)}
    else:
        ordered = sorted(counts)
        sizes = np.array([counts[value] for value in ordered])
        quartiles = (4 * (sizes.cumsum() - sizes / 2) / sizes.sum()).astype(int)
        names = {value: _QUARTILE_NAMES[q] for value, q in zip(ordered, quartiles, strict=True)}
    return [None if value is None else names.get(value) for value in values]


def _format_shortened_list(names: list[str]) -> str:
    shown, hidden = names[:_MAX_LISTED_NAMES], names[_MAX_LISTED_NAMES:]
    return format_list([*shown, f"{len(hidden)} more"] if hidden else shown) if names else ""


def _format_column(key: str) -> str:
    is_metadata = key.startswith(METADATA_PREFIX)
    return f"“{key.removeprefix(METADATA_PREFIX)}”" if is_metadata else f"the {key}"


def _format_agreement(agreement: Agreement) -> str:
    return f"{agreement.observed:.0%} of the time (chance: {agreement.chance:.0%})"


def _describe_column(separations: list[Separation], values: list[str | None]) -> Observation:
    first, name = separations[0], _format_column(separations[0].column)
    is_metadata = first.column.startswith(METADATA_PREFIX)
    outlying = [each.value for each in separations if each.value is not None]
    outlying_count = sum(value in outlying for value in values)
    subject = _format_shortened_list([f"“{v}”" if is_metadata else v for v in outlying])
    if outlying and (first.value is not None or 3 * outlying_count < len(values)):
        first = next(each for each in separations if each.value is not None)
        title = f"{subject} {'lies' if len(outlying) == 1 else 'lie'} apart"
        title = f"In {name}, {title}" if is_metadata else title
        evidence = f"These {outlying_count:,} images are unusually far from all the others."
        if first.agreement:
            agreement = _format_agreement(first.agreement)
            evidence = (
                f"These {outlying_count:,} images resemble each other more than the rest of their "
                f"class: their most similar images share {name} {agreement}."
            )
        advice = "Check how they were prepared and taken, or leave them out."
    else:
        assert first.agreement is not None
        extent = "better than the classes do" if first.kind == "dominant" else "clearly"
        title = f"{name[0].upper()}{name[1:]} separates the images {extent}"
        evidence = f"Similar images share {name} {_format_agreement(first.agreement)}."
        advice = "A model can learn that in place of the class."
        if is_metadata:
            advice += f" Validate by leaving out one value of {name} at a time."
    is_warning = first.kind != "clear"
    return Observation(first.column, title, f"{evidence} {advice}", is_warning, outlying)
