"""Each image gets the label of the table row or JSON record that refers to it."""

import json

import pytest

from classifier_core.datasets import Choices
from classifier_core.datasets.labels.resolution import resolve_choices
from classifier_core.datasets.tables.conventions import add_file_column
from classifier_core.datasets.tables.json_tables import read_json_table
from classifier_core.datasets.tables.parsing import read_tables
from tests.core.datasets.labels.scans import (
    INDICES,
    build_scan,
    get_class,
    get_flat_path,
    select_word,
)


def get_label_by_name(scan):
    labels = resolve_choices(scan, Choices(), b"").labels
    return {image.name: label for image, label in zip(scan.images, labels, strict=True)}


def test_rows_join_by_name_and_not_by_a_task_number():
    rows = ("id,image,choice", lambda i: f"{47 - i},/data/upload/3/0a1b2c3d-{i}.png,{get_class(i)}")
    scan = build_scan(lambda i: f"{i}.png", {"t.csv": rows})
    assert get_label_by_name(scan) == {f"{i}.png": get_class(i) for i in INDICES}


def test_each_side_of_a_row_gets_its_own_column():
    header = "ID,left_image,right_image,left_grade,right_grade"
    rows = (header, lambda i: f"{i},{i}a.png,{i}b.png,{i % 2},{i % 3}" if i < 24 else "")
    scan = build_scan(lambda i: f"{i // 2}{select_word('a b', i)}.png", {"t.csv": rows})
    expected = {f"{i}{side}.png": str(i % n) for i in range(24) for side, n in (("a", 2), ("b", 3))}
    assert get_label_by_name(scan) == expected


def build_two_sided_scan(header):
    """Return a scan whose two label columns are complementary, so they also parse as one-hot."""
    rows = (header, lambda i: f"{i}a.png,{i}b.png,{i % 2},{1 - i % 2},{i}.5" if i < 24 else "")
    return build_scan(lambda i: f"{i // 2}{select_word('a b', i)}.png", {"t.csv": rows})


@pytest.mark.parametrize(
    "header",
    [
        "image_left,image_right,label_L,label_R",
        "image_left,image_R,label_left,label_R",
        "OS image,OD image,left grade,right grade",
        "image_left,image_right,Lt diagnosis,Rt diagnosis",
    ],
)
def test_side_words_can_differ_between_columns(header):
    scan = build_two_sided_scan(f"{header},CRP mg/L")
    expected = {
        f"{i}{side}.png": str((i + n) % 2) for i in range(24) for n, side in enumerate("ab")
    }
    assert get_label_by_name(scan) == expected
    resolution = resolve_choices(scan, Choices(), b"")
    assert not resolution.ambiguities
    assert all(resolution.sources.columns["CRP mg/L"])


@pytest.mark.parametrize(
    "header",
    [
        "image_left,image_right,label_1,label_2",
        "image_left,image_right,label_a,label_b",
        "image_1,image_2,label_L,label_R",
    ],
)
def test_label_columns_of_unknown_sides_raise_an_ambiguity(header):
    resolution = resolve_choices(build_two_sided_scan(f"{header},age"), Choices(), b"")
    assert [ambiguity.kind for ambiguity in resolution.ambiguities] == ["label"]


def test_side_synonyms_survive_an_import(factory):
    expected = {f"{i}{side}.png": str((i + n) % 2) for i in range(6) for n, side in enumerate("ab")}
    files = {name: factory.encode_image(factory.generate_noise()) for name in expected}
    rows = (f"{i}a.png,{i}b.png,{i % 2},{1 - i % 2}" for i in range(6))
    table = "\n".join(["image_left,image_right,label_L,label_R", *rows])
    dataset = factory.read_dataset(files | {"t.csv": table})
    assert {item.file: item.label for item in dataset.items} == expected


def test_a_row_can_name_a_directory():
    rows = ("path,label", lambda i: f"release/p{i // 4}/study{i % 2}/,{select_word('a b', i)}")
    scan = build_scan(lambda i: f"p{i // 4}/study{i % 2}/{i}.png", {"t.csv": rows})
    assert all(label == "ab"["study1" in name] for name, label in get_label_by_name(scan).items())


def test_a_table_describes_the_directory_that_its_name_mentions():
    tables = {
        f"Labels of set {n}.csv": ("image,label", lambda i, n=n: f"{i // 2},{(i // 2 + n) % 2}")
        for n in (1, 2)
    }
    scan = build_scan(lambda i: f"set {i % 2 + 1}/{i // 2:03}.png", tables)
    expected = {f"set {n}/{i:03}.png": str((i + n) % 2) for i in range(24) for n in (1, 2)}
    assert get_label_by_name(scan) == expected


@pytest.mark.parametrize(
    "documents",
    [
        {"t.json": [{"image": f"x{i}.png", "label": get_class(i)} for i in INDICES]},
        {"t.json": {f"x{i}.png": get_class(i) for i in INDICES}},
        {"t.json": {"version": 1, "rows": [{"id": f"x{i}", "dx": get_class(i)} for i in INDICES]}},
        {f"x{i}.json": {"meta": {"clinical": {"diagnosis": get_class(i)}}} for i in INDICES},
        {
            "t.json": [
                {
                    "id": i,
                    "data": {"image": f"/data/upload/1/0a1b2c3d-x{i}.png"},
                    "annotations": [{"result": [{"value": {"choices": [get_class(i)]}}]}],
                }
                for i in INDICES
            ]
        },
    ],
)
def test_json_files_give_labels(documents):
    scan = build_scan(get_flat_path, {})
    scan.tables.extend(read_json_table(f, json.dumps(d).encode()) for f, d in documents.items())
    assert get_label_by_name(scan) == {get_flat_path(i): get_class(i) for i in INDICES}


def test_a_table_for_each_image_is_joined_by_its_name():
    scan = build_scan(get_flat_path, {})
    for i in INDICES:
        [table] = read_tables(f"x{i}.csv", f"label,age\n{get_class(i)},{i}".encode())
        scan.tables.append(add_file_column(table))
    assert get_label_by_name(scan) == {get_flat_path(i): get_class(i) for i in INDICES}
