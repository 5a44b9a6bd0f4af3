"""Stored dataset files state their version and columns, and those of format 1 open whole.

Release 0.1.0 wrote revisions.zip: one upload (``source``), with a revision of whole images and one
of boxes, each after a relabelling and an exclusion.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from classifier_core.datasets import Choices, PixelStore, read_dataset
from classifier_core.datasets.pixels.packs import read_index
from classifier_core.errors import DatasetError
from classifier_core.runs.config import RunConfig
from webapp.datasets.presentation import build_preview_context
from webapp.datasets.revisions import Revision

RELEASE = Path(__file__).parent / "releases" / "format-1" / "revisions.zip"
READERS = {
    "dataset.json": Revision.read_contents,
    "choices.json": Revision.read_choices,
    "overview.json": Revision.read_overview,
    "summary.json": Revision.read_summary,
}


@pytest.fixture
def open_released(tmp_path):
    shutil.unpack_archive(RELEASE, tmp_path)
    return lambda name: Revision(tmp_path / name, PixelStore(tmp_path / "pixels"))


@pytest.fixture
def revision(open_released):
    """A revision in the current format."""
    current = open_released("current")
    current.write(*open_released("whole").read_inputs(), keep_table=True)
    return current


def map_ids(dataset):
    return {item.file: item.id for item in dataset.items + dataset.excluded_items}


def update_json(path, update):
    document = json.loads(path.read_bytes())
    update(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "relabelled", "label", "excluded"),
    [("whole", "a/stack.tif#2", "b", "b/3.png"), ("boxes", "a/2.png#box2", "x", "a/2.png#box3")],
)
def test_format_1_files_agree_on_ids_and_keep_their_edits(
    open_released, tmp_path, name, relabelled, label, excluded
):
    released, current = open_released(name), open_released("current")
    contents = released.read_contents()
    choices = Choices(use_boxes=name == "boxes")
    imported = read_dataset(tmp_path / "source", PixelStore(tmp_path / "new"), choices=choices)
    ids = map_ids(imported)
    assert map_ids(contents) == ids
    assert {e.file: e.image_id for e in released.catalogue[:] if e.digest} == ids
    assert released.catalogue.filter_by_image_ids([ids[excluded]])[:][0].file == excluded
    assert released.catalogue.sample_entries(4, 2) == released.catalogue[:][:3:2]

    scan, choices = released.read_inputs()
    assert choices.labels_by_image_id == {ids[relabelled]: label}
    assert choices.excluded_image_ids == [ids[excluded]]
    assert released.read_queued_choices(released.directory / "choices.json").excluded_image_ids
    current.write(scan, choices, keep_table=True)
    assert [replace(item, metadata={}) for item in current.read_contents().items] == contents.items
    assert current.read_contents().fields == contents.fields
    assert current.read_summary()["classes"] == released.read_summary()["classes"]

    config = RunConfig.decode((released.directory / "settings.json").read_bytes())
    assert RunConfig.decode(config.encode()) == config
    repeated = config.apply_to_dataset(imported)
    assert (repeated.items, repeated.fields) == (current.read_contents().items, contents.fields)


def test_format_1_audit_examples_have_ids(open_released):
    released = open_released("whole")
    issues = released.read_overview()["audit_issues"]
    ids = {e["file"]: e["image_id"] for issue in issues for each in issue["sets"] for e in each}
    assert "b/copy.png" in ids
    assert ids.items() <= map_ids(released.read_contents()).items()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format": 3}, "version 3.*Upgrade"), ({"extra": 0}, "unknown keys: extra")],
)
def test_newer_or_undeclared_document_is_refused(revision, name, changes, message):
    update_json(revision.directory / name, lambda document: document.update(changes))
    with pytest.raises(DatasetError, match=message):
        READERS[name](revision)


def test_newer_scan_catalogue_pack_and_settings_are_refused(revision):
    with (revision.directory / "scan").open("wb") as file:
        np.savez(file, document=np.frombuffer(b'{"format": 3}', np.uint8))
    with closing(sqlite3.connect(revision.catalogue.path)) as database:
        database.execute("PRAGMA user_version=3")
    (pack := revision.directory / "1.pack").write_bytes(bytes(40) + b"PLPACK03")
    for read in (
        revision.read_scan,
        lambda: len(revision.catalogue),
        lambda: read_index(pack),
        lambda: RunConfig.decode(b'{"format": 3}'),
    ):
        with pytest.raises(DatasetError, match=r"version 3.*Upgrade"):
            read()


def test_columns_are_read_by_name(revision):
    expected, path = revision.read_contents().items, revision.directory / "dataset.json"
    update_json(
        path, lambda document: document.update(items=dict(sorted(document["items"].items())))
    )
    assert revision.read_contents().items == expected
    update_json(path, lambda document: document["items"]["label"].pop())
    with pytest.raises(DatasetError, match="differ in length"):
        revision.read_contents()
    update_json(path, lambda document: document["items"].pop("label"))
    with pytest.raises(DatasetError, match="columns of “items”: label"):
        revision.read_contents()


def test_catalogue_without_a_declared_column_is_refused(revision):
    with closing(sqlite3.connect(revision.catalogue.path)) as database:
        database.execute("ALTER TABLE entries RENAME COLUMN label TO class")
    with pytest.raises(DatasetError, match="class, label"):
        revision.catalogue[:]


@pytest.mark.parametrize("name", ["whole", "boxes"])
def test_format_1_revision_has_a_preview_and_no_history(open_released, name):
    released = open_released(name)
    context = build_preview_context(released.read_overview())
    assert [entry["name"] for entry in context["preview_classes"] if entry["samples"]] == list(
        released.read_summary()["classes"]
    )
    assert (context["ambiguity"], released.read_history().edits) == (None, [])
