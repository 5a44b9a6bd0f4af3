"""An addition never changes the label, group or split of an earlier image."""

import json
from dataclasses import replace

import pytest

from classifier_core.datasets import (
    Choices,
    PixelStore,
    Scan,
    drop_unused_columns,
    interpret_scan,
    pin_choices,
    scan_source,
)
from classifier_core.datasets.choices import CHOICES_FORMAT
from classifier_core.datasets.class_mapping import map_class_names
from classifier_core.datasets.erasure.patients import erase_patient, select_patient
from classifier_core.datasets.scanning.box_numbering import number_boxes

KEY = b"secret"


class Importer:
    """Adds uploads as the site does, deleting the unused columns after each."""

    def __init__(self, factory):
        self.factory, self.store = factory, PixelStore(factory.directory / "pixels")
        self.scan, self.choices = None, Choices()

    def add_files(self, files):
        scan = scan_source(self.factory.write_zip(files), self.store, key=KEY, previous=self.scan)
        self.choices = pin_choices(scan, self.choices, key=KEY)
        dataset = interpret_scan(scan, self.store, self.choices, key=KEY)
        drop_unused_columns(scan, self.choices, key=KEY).save(self.factory.directory / "scan")
        self.scan = Scan.load(self.factory.directory / "scan")
        assert self.apply_choices(self.choices).items == dataset.items
        return dataset

    def apply_choices(self, choices):
        choices = Choices.model_validate_json(choices.model_dump_json())
        self.choices = pin_choices(self.scan, choices, key=KEY)
        return interpret_scan(self.scan, self.store, self.choices, key=KEY)


@pytest.fixture
def importer(factory):
    return Importer(factory)


def build_table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def build_upload(factory, header, directory="export", stem="old", labels=("benign", "malignant")):
    """Return eight images and a table of their names, labels, patients and splits."""
    rows = [
        (f"{stem}{n}.png", labels[n % 2], f"{stem}-p{n // 2}", "test" if n < 2 else "train")
        for n in range(8)
    ]
    images = factory.encode_images(*(f"{directory}/{row[0]}" for row in rows))
    return images | {f"{stem}.csv": build_table(header, rows)}


def build_yolo(*boxes):
    """Return a YOLO file for a 32-pixel image from (class, x0, y0) of 10-pixel squares."""
    lines = (f"{n} {(x + 5) / 32} {(y + 5) / 32} {10 / 32} {10 / 32}" for n, x, y in boxes)
    return "\n".join(lines)


def describe_items(dataset):
    return {item.file: (item.label, item.group, item.split) for item in dataset.items}


EARLIER_UPLOADS = {
    "diagnosis column": lambda factory: build_upload(factory, "file,Diagnosis,specimen,usage"),
    "label column": lambda factory: build_upload(factory, "file,label,patient,split"),
    "unknown key column": lambda factory: (
        factory.encode_images(*(f"scans/{n}.png" for n in range(100, 108)))
        | {"t.csv": build_table("code,dx", [(n, "ab"[n % 2]) for n in range(100, 108)])}
    ),
    "class and patient directories": lambda factory: factory.encode_images(
        *(f"{label}/p{label[0]}{n}/old{n}.png" for label in ("benign", "other") for n in range(4))
    ),
    "boxes": lambda factory: (
        factory.encode_images("f/old0.png") | {"f/old0.txt": build_yolo((0, 0, 0), (1, 15, 15))}
    ),
}
ADDITIONS = {
    "one directory": lambda factory: factory.encode_images(
        *(f"more/new{n}.png" for n in range(20))
    ),
    "other directories": lambda factory: factory.encode_images("x/new0.png", "y/new1.png"),
    "class directories": lambda factory: factory.encode_images(
        "benign/new0.png", "malignant/new1.png"
    ),
    "equal file names": lambda factory: factory.encode_images(
        "benign/old0.png", "old1.png", "101.png"
    ),
    "patients above classes": lambda factory: factory.encode_images(
        *(f"p{n}/{label}/new.png" for n in range(10, 20) for label in ("benign", "other"))
    ),
    "other headings": lambda factory: build_upload(
        factory, "file,class,subject,phase", "more", "new"
    ),
    "other letter case": lambda factory: (
        factory.encode_images(*(f"more/new{n}.png" for n in range(9)))
        | {"n.csv": build_table("file,label", [(f"new{n}.png", "BENIGN") for n in range(9)])}
    ),
    "boxes": lambda factory: (
        factory.encode_images(*(f"g/new{n}.png" for n in range(3)))
        | {f"g/new{n}.txt": build_yolo((0, 0, 0), (1, 15, 15)) for n in range(3)}
    ),
}


@pytest.mark.parametrize("addition", ADDITIONS)
@pytest.mark.parametrize("earlier", EARLIER_UPLOADS)
def test_addition_preserves_earlier_images(factory, importer, earlier, addition):
    expected = describe_items(importer.add_files(EARLIER_UPLOADS[earlier](factory)))
    assert all(label for label, _, _ in expected.values())
    actual = describe_items(importer.add_files(ADDITIONS[addition](factory)))
    assert {file: actual.get(file) for file in expected} == expected


def test_later_image_does_not_take_row_of_separately_uploaded_table(factory, importer):
    importer.add_files(factory.encode_images("first/1.png", "first/2.png"))
    importer.add_files({"t.csv": "file,label\n1.png,a\n2.png,b\n3.png,b\n"})
    dataset = importer.add_files(factory.encode_images("second/1.png", "second/3.png"))
    assert {item.file: item.label for item in dataset.items} == {
        "first/1.png": "a",
        "first/2.png": "b",
        "second/1.png": None,
        "second/3.png": "b",
    }


def test_added_class_directories_label_images_without_rows(factory, importer):
    importer.add_files(build_upload(factory, "file,Diagnosis,patient,split"))
    dataset = importer.add_files(factory.encode_images("benign/new0.png", "cyst/new1.png"))
    assert dataset.class_counts == {"benign": 5, "cyst": 1, "malignant": 4}


def test_added_label_column_is_offered(factory, importer, find_issue):
    files = factory.encode_two_classes()
    importer.add_files(files)
    table = build_table("file,label", [(file, "xy"["1" in file]) for file in files])
    dataset = importer.add_files({"t.csv": table})
    assert dataset.classes == ["a", "b"]
    assert find_issue(dataset, "label-column-unused").fix == {"label_from": "column:label"}


def test_added_boxes_are_used_only_if_images_had_no_labels(factory, find_issue):
    boxes = {"a/1.txt": build_yolo((0, 0, 0), (1, 15, 15))}
    unlabelled, labelled = Importer(factory), Importer(factory)
    unlabelled.add_files(factory.encode_images("a/1.png"))
    assert unlabelled.add_files(boxes).import_report.label_from == "boxes"
    labelled.add_files(factory.encode_images("a/1.png", "b/2.png"))
    dataset = labelled.add_files(boxes)
    assert dataset.classes == ["a", "b"]
    fix = find_issue(dataset, "boxes-unused").fix
    assert (
        labelled.apply_choices(labelled.choices.replace_fields(**fix)).import_report.label_from
        == "boxes"
    )


def test_group_source_is_suspended_while_it_is_the_label_source(factory, importer):
    expected = importer.add_files(EARLIER_UPLOADS["class and patient directories"](factory)).items
    dataset = importer.apply_choices(importer.choices.select_label_source("folder:2"))
    assert dataset.import_report.group_from == "none"
    assert (
        importer.apply_choices(importer.choices.select_label_source("folder:1")).items == expected
    )


def test_pinned_column_is_released_once_its_table_is_gone(factory, importer):
    importer.add_files(factory.encode_two_classes() | {"t.csv": "file,patient\na/1.png,p1\n"})
    assert importer.choices.inferred.group_from == "column:patient"
    importer.scan = replace(importer.scan, tables=[])
    assert importer.apply_choices(importer.choices).import_report.group_from == "none"


def test_box_edits_follow_geometry(factory, importer):
    def get_labels(dataset):
        return {item.box[:2]: item.label for item in dataset.items}

    corrected, excluded, added = (0, 0, 10), (1, 20, 20), (1, 12, 0)
    importer.add_files(factory.encode_images("f.png") | {"f.txt": build_yolo(corrected, excluded)})
    ids = importer.scan.map_files_to_ids()
    importer.apply_choices(
        importer.choices.relabel_images([ids["f.png#box1"]], "x").exclude_images(
            [ids["f.png#box2"]]
        )
    )
    for boxes, expected in [
        ([added, excluded, corrected], {(12, 0): "1", (0, 10): "x"}),
        ([(0, 20, 10), (0, 0, 21)], {(20, 10): "0", (0, 21): "0"}),
        ([corrected, excluded, added], {(12, 0): "1", (0, 10): "x"}),
        ([(0, 1, 10), excluded], {(1, 10): "x"}),
    ]:
        assert get_labels(importer.add_files({"f.txt": build_yolo(*boxes)})) == expected


def test_damaged_box_file_preserves_earlier_boxes(factory, importer):
    before = importer.add_files(factory.encode_images("f.png") | {"f.txt": build_yolo((0, 0, 0))})
    after = importer.add_files({"f.xml": "<annotation><object><bndbox>"})
    assert (after.items, len(after.rejected)) == (before.items, 1)


def test_ambiguous_overlap_gets_unused_box_numbers():
    boxes = [(1, 0, 41, 40), (0, 1, 40, 41)]
    assert number_boxes(boxes, {3: (0, 0, 40, 40)}) == [4, 5]


def test_class_mapping_follows_swaps_and_merges_but_not_relabelling(factory, importer):
    earlier = importer.add_files(factory.encode_two_classes() | factory.encode_images("c/1.png"))
    choices = importer.choices.rename_class("a", "x").rename_class("b", "a").rename_class("x", "b")
    choices = choices.rename_class("c", "a").relabel_images(
        [importer.scan.map_files_to_ids()[f"a/{n}.png"] for n in range(1, 6)], "a"
    )
    later = importer.apply_choices(choices)
    assert map_class_names(earlier, later, choices.labels_by_image_id) == {
        "a": "b",
        "b": "a",
        "c": "a",
    }
    assert later.import_report.class_sources == {"a": ["b", "c"], "b": ["a"]}
    assert later.import_report.relabelled_count == 5


def erase_patients(importer, *patients):
    for patient in patients:
        dataset = importer.apply_choices(importer.choices)
        arguments = importer.scan, importer.choices, dataset
        selection = select_patient(*arguments, patient, key=KEY)
        importer.scan, importer.choices, _ = erase_patient(*arguments, selection, key=KEY)


def test_erasing_a_whole_class_preserves_the_directory_levels(factory, importer):
    patients = ["a/P1", "a/P2", "b/P3", "b/P4"]
    importer.add_files(
        factory.encode_images(*(f"{path}/{n}.png" for path in patients for n in (1, 2)))
    )
    erase_patients(importer, "P3", "P4")
    dataset = importer.add_files(factory.encode_images("b/P9/1.png"))
    expected = {("a", "P1"), ("a", "P2"), ("b", "P9")}
    assert {(item.label, item.group) for item in dataset.items} == expected


def test_an_erased_patient_directory_is_not_pinned(factory, importer):
    importer.add_files(
        factory.encode_images(*(f"patient{p}/{n}.png" for p in (1, 2, 3) for n in (1, 2)))
    )
    erase_patients(importer, "patient3", "patient2")
    assert importer.choices.inferred.top_directories == ["patient1"]
    assert {item.group for item in importer.apply_choices(importer.choices).items} == {"patient1"}


def map_ids(dataset):
    return {item.file: item.id for item in dataset.items + dataset.excluded_items}


def test_image_ids_survive_additions_edits_and_erasure_of_others(factory, importer):
    files = factory.encode_images(*(f"{c}/P{c}{p}/1.png" for c in "ab" for p in (1, 2, 3)))
    expected = map_ids(importer.add_files(files | {"b/Pb3/copy.png": files["b/Pb3/1.png"]}))
    # An identical copy that sorts first, and other pixels under an existing name.
    importer.add_files({"a/Pa2/0.png": files["a/Pa2/1.png"]} | factory.encode_images("b/Pb1/1.png"))
    erased_id = expected.pop("a/Pa1/1.png")
    choices = importer.choices.relabel_images([erased_id, expected["b/Pb3/copy.png"]], "c")
    importer.apply_choices(choices.exclude_images([erased_id]).rename_class("a", "x"))
    erase_patients(importer, "Pa1")
    dataset = importer.apply_choices(importer.choices)
    ids = map_ids(dataset)
    assert expected.items() < ids.items()
    assert len(set(ids.values())) == 8
    assert [item.file for item in dataset.items if item.label == "c"] == ["b/Pb3/copy.png"]
    assert erased_id.encode() not in importer.choices.encode()
    assert b".png" not in importer.choices.encode()


def test_box_id_survives_a_move_and_a_removal_and_is_never_reused(factory, importer):
    def import_boxes(*boxes):
        return [item.id for item in importer.add_files({"f.txt": build_yolo(*boxes)}).items]

    importer.add_files(factory.encode_images("f.png"))
    original = import_boxes((0, 0, 10))
    assert import_boxes((0, 1, 10)) == original
    assert import_boxes((0, 20, 20)) != original
    assert import_boxes((0, 1, 10)) == original


def test_added_directories_join_their_class_in_any_letter_case(factory, importer):
    importer.add_files(factory.encode_two_classes())
    dataset = importer.add_files(factory.encode_images("A/7.png", "B/7.png"))
    assert dataset.class_counts == {"a": 7, "b": 7}


@pytest.mark.parametrize(("path", "label"), [("pb9/1.png", None), ("pb9/benign/1.png", "benign")])
def test_an_added_patient_directory_is_no_class(factory, importer, path, label):
    importer.add_files(EARLIER_UPLOADS["class and patient directories"](factory))
    dataset = importer.add_files(factory.encode_images(path))
    assert dataset.classes == ["benign", "other"]
    assert describe_items(dataset)[path][0] == label
    assert label or describe_items(dataset)[path][1] == "pb9"


def test_a_later_table_can_empty_a_cell_and_can_be_removed(factory, importer):
    before = importer.add_files(build_upload(factory, "file,label,patient,split"))
    after = importer.add_files({"fix.csv": "file,label\nold0.png,\nold1.png,benign\n"})
    assert after.class_counts == {"benign": 4, "malignant": 3}
    choices = importer.choices.remove_table(after.import_report.tables[-1].key)
    assert importer.apply_choices(choices).items == before.items


def test_only_corrected_cells_override_the_class_directory(factory, importer, find_issue):
    labels = {f"{name}/{name}{n}.png": name for name in ("cyst", "mass") for n in range(6)}
    labels["cyst/cyst0.png"] = "mass"
    table = {"labels.csv": build_table("file,label", labels.items())}
    before = importer.add_files(factory.encode_images(*labels) | table)
    assert before.class_counts == {"cyst": 5, "mass": 6}
    labels["cyst/cyst1.png"] = "mass"
    for name in ("corrected.csv", "repeated.csv"):
        after = importer.add_files({name: build_table("file,label", labels.items())})
        assert after.class_counts == {"cyst": 4, "mass": 7}
        assert find_issue(after, "table-contradicts-folders").count == 1
    cleared = importer.add_files({"cleared.csv": "file,label\ncyst1.png,\ncyst2.png,cyst\n"})
    assert cleared.class_counts == before.class_counts


def test_partial_table_that_contradicts_directory_labels_is_reported(factory, importer, find_issue):
    names = [f"{name}/{name}{n}.png" for name in ("cyst", "mass") for n in range(6)]
    before = importer.add_files(factory.encode_images(*names))
    after = importer.add_files({"fix.csv": "file,label\ncyst0.png,mass\ncyst1.png,cyst\n"})
    assert after.class_counts == before.class_counts
    assert find_issue(after, "label-column-unused").count == 1


def test_a_resolution_applies_to_added_files(factory, importer):
    def add_eyes(numbers):
        names = (f"{'ab'[n % 2]}/{n}_{side}.png" for n in numbers for side in ("left", "right"))
        return importer.add_files(factory.encode_images(*names))

    [ambiguity] = add_eyes(range(4)).ambiguities
    importer.apply_choices(importer.choices.replace_fields(**ambiguity.options[0].choices))
    dataset = add_eyes(range(4, 6))
    assert (dataset.ambiguities, dataset.patient_count) == ([], 6)


def test_choices_of_an_earlier_release_keep_their_reading_and_raise_no_question(factory, importer):
    rows = [(f"{n}_{s}.png", "a?"[n % 2]) for n in range(6) for s in ("left", "right")]
    table = {"t.csv": build_table("file,label", rows)}
    assert importer.add_files(factory.encode_images(*dict(rows)) | table).ambiguities
    stored = {"format": 2, **Choices().model_dump(mode="json", exclude=set(CHOICES_FORMAT.added))}
    dataset = importer.apply_choices(Choices(**CHOICES_FORMAT.decode(json.dumps(stored))))
    assert (dataset.classes, dataset.patient_count, dataset.ambiguities) == (["?", "a"], 0, [])


def test_an_image_that_is_marked_distinct_leaves_its_set_of_copies(factory, importer):
    importer.add_files(factory.encode_two_classes())
    digests = importer.scan.digests[:3]
    importer.scan = replace(importer.scan, near_duplicates=dict.fromkeys(digests, digests[0]))
    [copies] = importer.apply_choices(importer.choices).copies
    dataset = importer.apply_choices(importer.choices.mark_distinct([copies[0].id]))
    assert dataset.copies == [copies[1:]]


def test_one_directory_of_images_gets_advice_on_the_other_classes(factory, importer, find_issue):
    dataset = importer.add_files(factory.encode_images("cats/1.png", "cats/2.png"))
    assert "one folder, “cats”" in find_issue(dataset, "unlabelled").message
    assert importer.add_files(factory.encode_images("dogs/1.png")).classes == ["cats", "dogs"]
