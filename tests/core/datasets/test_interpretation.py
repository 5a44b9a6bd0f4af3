from dataclasses import replace

import pytest
from PIL import Image

from classifier_core.datasets import (
    AuditIssue,
    Choices,
    Dataset,
    PixelStore,
    Scan,
    apply_choices,
    drop_unused_columns,
    interpret_scan,
    pin_choices,
    read_dataset,
    scan_source,
)
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins

KEY = b"secret"


@pytest.fixture
def store(tmp_path):
    return PixelStore(tmp_path / "kept" / "pixels")


@pytest.fixture
def scan(factory, store):
    def add_upload(files, previous=None):
        return scan_source(factory.write_zip(files), store, key=KEY, previous=previous)

    return add_upload


@pytest.fixture
def view(store):
    return lambda scanned, choices=None: interpret_scan(
        scanned, store, choices or Choices(), key=KEY
    )


def test_edits_build_on_each_other_and_survive_as_json(factory, scan, view):
    scanned = scan(factory.encode_two_classes() | factory.encode_images("c/1.png", "d/1.png"))
    ids = scanned.map_files_to_ids()
    choices = Choices().rename_class("a", " first ").relabel_images([ids["b/1.png"]], "first")
    choices = choices.rename_class("c", "b").rename_class("first", "one")
    choices = (
        choices.exclude_class("d")
        .exclude_images([ids["a/2.png"]])
        .replace_fields(margins={"top": 0.1})
    )
    choices = Choices.model_validate_json(choices.model_dump_json())
    dataset = view(scanned, choices)
    assert dataset.class_counts == {"b": 6, "one": 6}
    assert {item.file for item in dataset.excluded_items} == {"a/2.png", "d/1.png"}
    assert dataset.margins == Margins(top=0.1)
    restored = view(scanned, choices.restore_class("d").restore_images([ids["a/2.png"]]))
    assert restored.class_counts == {"b": 6, "d": 1, "one": 7}


def test_two_classes_can_swap_names(factory, scan, view):
    choices = Choices().rename_class("a", "x").rename_class("b", "a").rename_class("x", "b")
    dataset = view(scan(factory.encode_two_classes() | factory.encode_images("a/7.png")), choices)
    assert dataset.class_counts == {"a": 6, "b": 7}


def test_impossible_edits_are_refused():
    with pytest.raises(DatasetError, match="name"):
        Choices().rename_class("a", "  ")
    with pytest.raises(DatasetError, match="group_from"):
        Choices().replace_fields(group_from="folder:x")


def test_the_audit_follows_edits(factory, scan, view, find_issue):
    files = factory.encode_two_classes()
    scanned = scan(files | {"b/9.png": files["a/1.png"]})
    assert find_issue(view(scanned), "copies-labelled-differently")
    copy_id = scanned.map_files_to_ids()["b/9.png"]
    for choices in (
        Choices().relabel_images([copy_id], "a"),
        Choices().exclude_images([copy_id]),
    ):
        assert find_issue(view(scanned, choices), "copies-labelled-differently") is None


def test_later_uploads_add_images_classes_and_tables(factory, scan, view):
    files = factory.encode_two_classes("export/")
    scanned = scan(files)
    scanned = scan(factory.encode_images("more/a/7.png"), scanned)
    scanned = scan(factory.encode_images("c/1.png"), scanned)
    scanned = scan(
        {"export/a/1.png": files["export/a/1.png"]} | factory.encode_images("export/b/1.png"),
        scanned,
    )
    scanned = scan({"t.csv": "file,patient\n7.png,typo\n"}, scanned)
    dataset = view(scan({"t.csv": "file,patient\n7.png,p\n"}, scanned))
    assert dataset.class_counts == {"a": 7, "b": 7, "c": 1}
    assert len({item.file for item in dataset.items}) == 15
    assert {item.file: item.group for item in dataset.items}["more/a/7.png"] == "p"
    assert [skipped.reason for skipped in dataset.ignored] == ["It is already in the dataset."]
    assert dataset.import_report.files_seen == 18


def test_each_upload_keeps_its_own_table_for_files_of_one_name(factory, scan, view):
    scanned = None
    for label in "ab":
        scanned = scan(
            factory.encode_images("1.png") | {"t.csv": f"file,label\n1.png,{label}\n"}, scanned
        )
    assert view(scanned).class_counts == {"a": 1, "b": 1}


def test_a_test_split_can_be_added_later(factory, scan, view):
    dataset = view(
        scan(factory.encode_two_classes("test/"), scan(factory.encode_two_classes("train/")))
    )
    assert dataset.class_counts == {"a": 12, "b": 12}
    assert dataset.build_summary()["splits"]["test"] == 12


def test_scans_and_datasets_are_the_same_after_saving(factory, scan, view, store):
    files = factory.encode_images("1.png", "2.png") | {
        "1.txt": "0 .5 .5 .5 .5\n1 .2 .2 .2 .2",
        "x.png": b"",
    }
    scanned = scan(files | {"t.csv": "file,sample,intensity\n1.png,s,low\n"})
    dataset = view(scanned)
    scanned.save(factory.directory / "scan")
    dataset.save(factory.directory / "dataset")
    assert view(Scan.load(factory.directory / "scan")) == dataset
    assert Dataset.load(factory.directory / "dataset", store) == dataset


def build_dicom_files(factory, ids):
    return {
        f"{'ab'[n % 2]}/{n}.dcm": factory.encode_dicom(factory.generate_noise(), PatientID=patient)
        for n, patient in enumerate(ids)
    }


def test_dicom_ids_group_the_images_alike_under_any_key_or_path(factory, store):
    files = build_dicom_files(factory, ["x", "y", "x", "z", ""])
    moved = {f"wrapper/{name[:2]}{9 - int(name[2])}.dcm": data for name, data in files.items()}
    first = read_dataset(factory.write_zip(files), store, key=b"one")
    second = read_dataset(factory.write_tree(moved), store, key=b"two")
    assert [(i.digest, i.group) for i in first.items] == [(i.digest, i.group) for i in second.items]
    assert list(first.compute_linked_groups()) == list(second.compute_linked_groups())
    groups = {item.file: item.group for item in first.items}
    assert groups["a/0.dcm"] == groups["a/2.dcm"] != groups["b/1.dcm"]
    assert groups["a/4.dcm"] is None


@pytest.mark.parametrize("ids", [["same"] * 3, [""] * 3, ["Anonymous", "0000", "ANON"]])
def test_blank_or_constant_dicom_ids_mean_no_groups(factory, ids):
    assert factory.read_dataset(build_dicom_files(factory, ids)).build_summary()["groups"] == 0


def test_no_planted_name_is_kept(factory, scan, view, store, caplog):
    exif = Image.Exif()
    exif[0x013B] = "Zebedee"
    files = {
        f"{n}.dcm": factory.encode_dicom(
            factory.generate_noise(), PatientID=f"Zebedee{n % 2}", PatientName="Zebedee"
        )
        for n in range(4)
    }
    files["photo.jpg"] = factory.encode_image(kind="JPEG", exif=exif)
    files["t.csv"] = (
        "Zebedee's list\npatient,label,name\nZebedee0,a,Zebedee\nZebedee1,b,x\nZebedee2,b,x"
    )
    files["unrelated.csv"] = "who,phone\nZebedee,1\n"
    scanned = scan(files)
    dataset = view(scanned)
    assert {"name", "patient", "who"} <= set(dataset.import_report.unused_columns)

    trimmed = drop_unused_columns(scanned, Choices(), key=KEY)
    assert view(trimmed).items == dataset.items
    assert view(trimmed).import_report.unused_columns == []
    assert (dataset.class_counts, dataset.build_summary()["groups"]) == ({"a": 2, "b": 2}, 2)
    trimmed.save(store.directory.parent / "scan")
    dataset.save(store.directory.parent / "dataset")
    retained = b"".join(
        path.read_bytes() for path in store.directory.parent.rglob("*") if path.is_file()
    )
    assert b"zebedee" not in retained.lower() + caplog.text.lower().encode()


def test_a_stored_scan_keeps_an_audit_issue_of_a_retired_kind(factory, store, tmp_path):
    issue = AuditIssue("guessed-code-page", "note", "Some text is not in UTF-8", "t.csv: cp1252")
    scan = scan_source(factory.write_zip(factory.encode_two_classes()), store, key=KEY)
    replace(scan, audit_issues=[issue]).save(tmp_path / "scan.npz")
    loaded = Scan.load(tmp_path / "scan.npz")
    assert issue in interpret_scan(loaded, store, Choices(), key=KEY).audit_issues


@pytest.mark.parametrize("keep_table", [False, True])
def test_apply_choices_equals_the_three_separate_steps(factory, store, keep_table):
    rows = "".join(f"{c}/{n}.png,{c}{n // 2},{40 + n}\n" for c in "ab" for n in range(1, 7))
    files = factory.encode_two_classes() | {"t.csv": f"file,patient,address\n{rows}"}
    scan = scan_source(factory.write_zip(files), store, key=KEY)
    choices = Choices().rename_class("a", "c")
    # The second pass starts from pinned choices and a reduced scan.
    for _ in range(2):
        pinned = pin_choices(scan, choices, key=KEY)
        reduced = scan if keep_table else drop_unused_columns(scan, pinned, key=KEY)
        expected = reduced.tables, pinned, interpret_scan(reduced, store, pinned, key=KEY)
        scan, choices, dataset = apply_choices(scan, store, choices, key=KEY, keep_table=keep_table)
        assert (scan.tables, choices, dataset) == expected
    assert ("address" in scan.tables[0].header) == keep_table
