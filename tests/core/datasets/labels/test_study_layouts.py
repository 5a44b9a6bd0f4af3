"""Each layout gives the cohort's labels, groups and split, directly or by an offered option."""

import pytest

from classifier_core.datasets import Choices, Scan
from classifier_core.datasets.labels.resolution import resolve_choices
from classifier_core.datasets.scan import Frame, ImageFile
from classifier_core.datasets.scanning.documents import DocumentCollector
from classifier_core.datasets.tables.conventions import name_directories
from tests.core.datasets.labels.directory_layouts import DIRECTORY_LAYOUTS
from tests.core.datasets.labels.study_layouts import build_cohort, format_tables
from tests.core.datasets.labels.table_layouts import TABLE_LAYOUTS

LAYOUTS = DIRECTORY_LAYOUTS | TABLE_LAYOUTS


def build_scan(layout, paths):
    """Return a scan without pixels."""
    documents = DocumentCollector(0, {})
    for name, text in format_tables(layout).items():
        documents.add_file(name, text.encode())
    documents.accept_linked_columns()
    images = [ImageFile(p, p, 0, "PNG", None, [Frame(p, 8, 8, "8-bit", 1)]) for p in paths]
    return Scan(1, images, name_directories(documents.tables, paths))


def number_values(values):
    numbers = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return [None if value is None else numbers[value] for value in values]


def iterate_readings(scan, choices):
    """Yield the labels, groups and test flags for every combination of the offered options."""
    resolution = resolve_choices(scan, Choices(**choices), b"")
    if not resolution.ambiguities:
        is_test = [split == "test" for split in resolution.splitting.splits]
        yield number_values(resolution.labels), number_values(resolution.groups), is_test
    for ambiguity in resolution.ambiguities[:1]:
        for option in ambiguity.options:
            yield from iterate_readings(scan, choices | option.choices)


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_gives_the_cohort(name):
    layout = LAYOUTS[name]
    by_path = {layout.path.format(**row): row for row in build_cohort(layout)}
    paths = sorted(by_path)
    rows, scan = [by_path[path] for path in paths], build_scan(layout, paths)
    has_split = "{split}" in repr(layout) or "{is_test}" in repr(layout)
    expected = (
        number_values([row["y"] if layout.has_labels else None for row in rows]),
        number_values([row["p"] if layout.has_groups else None for row in rows]),
        [has_split and bool(row["is_test"]) for row in rows],
    )
    kinds = {ambiguity.kind for ambiguity in resolve_choices(scan, Choices(), b"").ambiguities}
    assert kinds <= set(layout.questions.split())
    assert expected in iterate_readings(scan, {})


def test_a_flag_headed_test_is_never_taken_without_a_question():
    layout = LAYOUTS["flag_headed_test"]
    scan = build_scan(layout, sorted(layout.path.format(**row) for row in build_cohort(layout)))
    pinned = resolve_choices(scan, Choices(), b"").choices
    (ambiguity,) = resolve_choices(scan, pinned, b"").ambiguities
    assert [option.flags[1] for option in ambiguity.options] == ["column:test", "none"]
    assert not any(resolve_choices(scan, Choices(is_legacy=True), b"").splitting.splits)


def test_earlier_datasets_keep_their_directory_levels():
    layout = LAYOUTS["lettered_splits"]
    scan = build_scan(layout, sorted(layout.path.format(**row) for row in build_cohort(layout)))
    resolution = resolve_choices(scan, Choices(is_legacy=True, label_from="folder:2"), b"")
    assert set(resolution.labels) == set(layout.classes)
    assert not any(resolution.splitting.splits)
