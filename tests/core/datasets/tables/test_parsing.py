import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifier_core.datasets.tables.parsing import read_tables
from classifier_core.errors import DatasetError

CLEAN = "file,label,patient\nx1.png,NA,007\nx2.png,bénin,7\nx3.png,NA,7\nx4.png,bénin,Müller\n"
EXPECTED = {
    "x1.png": ("NA", "7"),
    "x2.png": ("bénin", "7"),
    "x3.png": ("NA", "7"),
    "x4.png": ("bénin", "Müller"),
}


def describe_items(dataset):
    return {item.file: (item.label, item.group) for item in dataset.items}


VARIANTS = {
    "clean": CLEAN,
    "Excel in Europe": CLEAN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows code page": CLEAN.encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Study 4, spring\n\nMade by:,us\n" + CLEAN,
    "padded title": "Study 4,,\n,,\n" + CLEAN + ",,\n,,\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows and columns": "\n\n".join(f",{line}," for line in CLEAN.split()),
    "other headings": CLEAN.replace("file,label,patient", "File Name, CLASS ,Subject_ID"),
    "stray spaces": CLEAN.replace(",", " ,\u00a0"),
    "no extensions": CLEAN.replace(".png", ""),
    "other extension and case": CLEAN.replace("x", "X").replace(".png", ".JPG"),
    "Windows paths": CLEAN.replace("x", "C:\\Users\\me\\scans\\x"),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "guarded zeros": CLEAN.replace("007", '="007"'),
    "repeated header and row": CLEAN + CLEAN,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_people_save_it_gives_the_clean_result(factory, variant):
    files = factory.encode_images(*EXPECTED) | {"labels.csv": VARIANTS[variant]}
    dataset = factory.read_dataset(files)
    assert describe_items(dataset) == EXPECTED


def test_a_list_without_a_header_gives_labels(factory):
    files = factory.encode_images(*EXPECTED) | {
        "list.txt": "x1.png 0\nx2.png 1\nx3.png 0\nx4.png 1\n"
    }
    assert factory.read_dataset(files).class_counts == {"0": 2, "1": 2}


def test_rows_without_an_image_and_images_without_a_row_are_listed(factory, find_issue):
    table = CLEAN.replace("x4", "gone")
    dataset = factory.read_dataset(factory.encode_images(*EXPECTED) | {"labels.csv": table})
    assert find_issue(dataset, "rows-without-image").names == ["line 5: gone.png"]
    assert find_issue(dataset, "images-without-row").names == ["x4.png"]
    assert any(
        line.startswith("3 of 4 image files matched") for line in dataset.import_report.statements
    )


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (CLEAN.replace("Müller", "Müller, Eva"), "Line 5 has 4 values"),
        (CLEAN.replace("x2.png,", 'x2.png,"'), "Line 3 opens a quotation"),
        ("file\nx1.png\n", "two or more columns"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Save it as plain xlsx"),
        (b"PK\x03\x04 and no more", "damaged"),
        (bytes(range(256)), "not text"),
        (CLEAN.replace("x", "y"), "matches no image"),
    ],
)
def test_a_table_that_cannot_be_used_is_named_with_the_cause(factory, table, cause):
    files = factory.encode_images(*EXPECTED)
    with pytest.raises(DatasetError, match=cause):
        factory.read_dataset(files, labels=factory.write_tree({"labels.csv": table}) / "labels.csv")
    first = factory.read_dataset(files | {"labels.csv": table}).audit_issues[0]
    assert first.level == "warning"
    assert cause in first.title + first.message


def test_a_given_table_replaces_the_one_inside(factory):
    given_table = factory.write_tree({"mine.csv": CLEAN}) / "mine.csv"
    files = factory.encode_images(*EXPECTED) | {"labels.csv": CLEAN.replace("NA", "old")}
    assert describe_items(factory.read_dataset(files, labels=given_table)) == EXPECTED


def test_a_contradiction_stays_unlabelled_until_the_researcher_decides(factory, find_issue):
    files = factory.encode_two_classes() | {
        "labels.csv": "file,label\na/1.png,B\na/2.png,A\nb/1.png,b\n"
    }
    dataset = factory.read_dataset(files)
    contradiction = find_issue(dataset, "table-contradicts-folders")
    assert contradiction.sets == [["a/1.png"]]
    assert dataset.class_counts == {"a": 5, "b": 6}
    assert (
        describe_items(factory.read_dataset(files, **contradiction.fix))["a/1.png"][0].lower()
        == "b"
    )
    assert factory.read_dataset(files, label_from="folder:1").class_counts == {"a": 6, "b": 6}


def test_a_table_that_swaps_or_renames_every_class_is_reported(factory, find_issue):
    for labels in ("ba", "01"):
        rows = [
            f"{c}/{n}.png,{x}\n" for c, x in zip("ab", labels, strict=True) for n in range(1, 7)
        ]
        dataset = factory.read_dataset(
            factory.encode_two_classes() | {"labels.csv": "file,label\n" + "".join(rows)}
        )
        assert find_issue(dataset, "table-contradicts-folders")


def test_a_patient_that_contradicts_its_directory_is_reported(factory, find_issue):
    files = factory.encode_images("a/p1/1.png", "a/p2/2.png", "b/p3/3.png")
    dataset = factory.read_dataset(
        files | {"t.csv": "file,patient\n1.png,p1\n2.png,p1\n3.png,P3\n"}
    )
    contradiction = find_issue(dataset, "table-contradicts-folders")
    assert contradiction.names == ["a/p2/2.png: “p2” by its folder, “p1” by the table"]


def test_files_of_one_name_are_disambiguated_by_the_label_or_else_reported(factory, find_issue):
    table = "file,label,patient\n1.png,a,p\n1.png,b,q\n"
    found = describe_items(
        factory.read_dataset(factory.encode_two_classes() | {"labels.csv": table})
    )
    assert (found["a/1.png"], found["b/1.png"]) == (("a", "p"), ("b", "q"))
    dataset = factory.read_dataset(
        factory.encode_two_classes() | {"labels.csv": "file,patient\n1.png,p\na/2.png,q\n"}
    )
    assert find_issue(dataset, "rows-ambiguous").names == ["line 2: 1.png"]
    assert describe_items(dataset)["a/1.png"] == ("a", None)


def test_a_row_for_a_missing_file_does_not_take_a_file_of_the_same_name(factory, find_issue):
    files = factory.encode_two_classes() | {"labels.csv": "file,patient\nb/1.png,q\nc/1.png,r\n"}
    del files["a/1.png"]
    dataset = factory.read_dataset(files)
    assert describe_items(dataset)["b/1.png"] == ("b", "q")
    assert find_issue(dataset, "rows-without-image").names == ["line 3: c/1.png"]


def test_rows_that_disagree_give_no_label(factory, find_issue):
    dataset = factory.read_dataset(
        factory.encode_images(*EXPECTED) | {"labels.csv": CLEAN + "x1.png,bénin,007\n"}
    )
    assert describe_items(dataset)["x1.png"] == (None, "7")
    assert find_issue(dataset, "rows-disagree").names == ["x1.png: “NA”, “bénin”"]


@pytest.mark.parametrize("pattern", ["{p}/{n}.png", "scan_{p}_{n}.png", "site/{p}/day{n}/1.png"])
def test_a_row_per_patient_is_matched_to_the_directory_or_the_name(factory, pattern):
    labels = {"1": "ill", "2": "well", "02": "ill"}
    expected = {
        pattern.format(p=p, n=n): (labels[p], p.lstrip("0")) for p in labels for n in (1, 2)
    }
    table = "patient,age,diagnosis\n1,2,ill\n2,50,well\n02,61,ill\n"
    dataset = factory.read_dataset(factory.encode_images(*expected) | {"patients.csv": table})
    assert describe_items(dataset) == expected


def test_patients_with_one_file_named_after_them_are_not_mistaken_for_files(factory):
    expected = {"P1.png": ("a", "P1"), "P1_2.png": ("a", "P1"), "P2.png": ("b", "P2")}
    files = factory.encode_images(*expected) | {"t.csv": "patient,label\nP1,a\nP2,b\n"}
    assert describe_items(factory.read_dataset(files)) == expected


def test_a_table_of_patients_reaches_images_through_another_table(factory):
    tables = {
        "files.csv": "file,patient\nx1.png,007\nx2.png,7\n",
        "clinic.csv": "Patient ID,label\n007,a\n7,b\n",
    }
    dataset = factory.read_dataset(factory.encode_images("x1.png", "x2.png") | tables)
    assert describe_items(dataset) == {"x1.png": ("a", "7"), "x2.png": ("b", "7")}


def test_splits_come_from_a_column_or_from_the_tables_names(factory):
    images = factory.encode_images("x1.png", "x2.png")
    for tables in (
        {"labels.csv": "file,label,split\nx1.png,a,Training\nx2.png,b,TEST\n"},
        {"labels.csv": "file,label,phase\nx1.png,a,train\nx2.png,b,holdout\n"},
        {"labels_train.csv": "id,label\nx1,a\n", "labels_test.csv": "id,label\nx2,b\n"},
        {"train.csv": "file,label\nx1.png,a\n", "test.csv": "file,label\nx2.png,b\n"},
    ):
        splits = {item.file: item.split for item in factory.read_dataset(images | tables).items}
        assert splits == {"x1.png": "train", "x2.png": "test"}


def test_the_researcher_chooses_among_unknown_columns(factory, find_issue):
    table = "bild,befund,wer,ort\nx1.png,a,p,n\nx2.png,b,q,s\n"
    files = factory.encode_images("x1.png", "x2.png") | {"t.csv": table}
    assert "“befund”" in find_issue(factory.read_dataset(files), "unlabelled").message
    chosen = {"label_from": "column:befund", "group_from": "column:WER", "keep_columns": ["ort"]}
    items = {item.file: item for item in factory.read_dataset(files, **chosen).items}
    assert (items["x2.png"].label, items["x2.png"].group) == ("b", "q")
    assert items["x2.png"].columns == {"ort": "s"}
    with pytest.raises(DatasetError, match="has a column “site”"):
        factory.read_dataset(files, keep_columns=["site"])


values = st.from_regex(r"[A-Za-z0-9é红][A-Za-z0-9,;'\"|.-]{0,6}", fullmatch=True)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(
    cells=st.lists(st.tuples(values, values), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["My study"], []]]),
)
def test_whatever_the_csv_module_writes_is_read_back(cells, delimiter, encoding, quoting, title):
    rows = [[f"{number}.png", *pair] for number, pair in enumerate(cells)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([*title, ["file", "label", "patient"], *rows])
    (table,) = read_tables("labels.csv", text.getvalue().encode(encoding))
    assert (table.header, table.rows) == (["file", "label", "patient"], rows)


@pytest.mark.parametrize("heading", ["PatientUID", "pid", "subj", "Animal ID", "study_id", "WSI"])
def test_patients_have_many_headings(factory, heading):
    files = factory.encode_images(*EXPECTED) | {"t.csv": CLEAN.replace("patient", heading)}
    assert describe_items(factory.read_dataset(files)) == EXPECTED


def test_numbered_patients_are_not_taken_for_numbered_files(factory):
    expected = {f"{n}.png": ("ab"[n // 2], str(n // 2)) for n in range(4)}
    table = "patient,shot,label\n0,0,a\n0,1,a\n1,2,b\n1,3,b\n"
    assert (
        describe_items(factory.read_dataset(factory.encode_images(*expected) | {"t.csv": table}))
        == expected
    )


@pytest.mark.parametrize(("directory", "are_patients"), [("K", True), ("part_", False)])
def test_numbered_directories_are_patients_when_the_table_has_the_classes(
    factory, directory, are_patients
):
    expected = {
        f"{directory}{n // 2}/x{n}.png": (
            "ab"[n % 2],
            f"{directory}{n // 2}" if are_patients else None,
        )
        for n in range(6)
    }
    table = "file,label\n" + "".join(f"x{n}.png,{'ab'[n % 2]}\n" for n in range(6))
    assert (
        describe_items(factory.read_dataset(factory.encode_images(*expected) | {"t.csv": table}))
        == expected
    )


def test_the_placeholder_labels_of_a_sample_submission_are_not_read(factory):
    tables = {"train.csv": "id,label\nx1,a\n", "sample_submission.csv": "id,label\nx2,a\n"}
    dataset = factory.read_dataset(factory.encode_images("x1.png", "x2.png") | tables)
    assert describe_items(dataset) == {"x1.png": ("a", None), "x2.png": (None, None)}


@pytest.mark.parametrize(("heading", "is_ambiguous"), [("sample_id", False), ("patient", True)])
def test_patient_directories_outrank_a_column_of_their_samples(factory, heading, is_ambiguous):
    names = [f"{'ab'[n // 4]}/p{n // 2}/x{n}.png" for n in range(8)]
    table = f"file,{heading}\n" + "".join(f"x{n}.png,s{n}\n" for n in range(8))
    dataset = factory.read_dataset(factory.encode_images(*names) | {"t.csv": table})
    assert bool(dataset.ambiguities) == is_ambiguous
    assert is_ambiguous or dataset.patient_count == 4


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["红细胞", "白细胞"], "gbk"),
        (["5 µm", "naïve"], "cp1252"),
        (["红细胞", "naïve"], "utf-8"),
        (["红细胞", "naïve"], "utf-16"),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_labels_stay_distinct_in_any_encoding_and_exact_in_unicode(factory, labels, encoding, name):
    rows = "".join(f"{n}.png,{labels[n % 2]},p{n}°\n" for n in range(12))
    table = f"file,label,patient\n{rows}".encode(encoding)
    dataset = factory.read_dataset(
        factory.encode_images(*(f"{n}.png" for n in range(12))) | {name: table}
    )
    assert list(dataset.class_counts.values()) == [6, 6]
    assert set(dataset.classes) == set(labels) or not encoding.startswith("utf")


@pytest.mark.parametrize(
    ("cell", "split"), [("Test.", "test"), ("\uff54\uff45\uff53\uff54", "test"), ("tset", None)]
)
def test_a_typed_split_is_understood_or_reported(factory, find_issue, cell, split):
    table = f"file,label,split\n1.png,a,train\n2.png,b,{cell}\n3.png,b,\n"
    dataset = factory.read_dataset(
        factory.encode_images("1.png", "2.png", "3.png") | {"t.csv": table}
    )
    assert {item.file: item.split for item in dataset.items}["2.png"] == split
    unknown = find_issue(dataset, "split-not-understood")
    assert (unknown and unknown.names) == (None if split else ["2.png"])


@pytest.mark.parametrize("label", ["DR+DME", "ER+AOk-", "HER2+ER-", "a+b/c+d", "~{Ve~}"])
def test_ascii_labels_are_never_decoded_as_escape_sequences(label):
    [table] = read_tables("t.csv", f"file,label\nx1.png,{label}\nx2.png,{label}\n".encode())
    assert table.get_column("label") == [label, label]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('file;label;patient\n0.png;a;"b"",|c"\n', ["0.png", "a", 'b",|c']),
        ("file name,true label\nscan 0.png,grade 2\n", ["scan 0.png", "grade 2"]),
        ("'file','label'\n'0.png','a,b'\n", ["0.png", "a,b"]),
        ("file,label\n0.png,Crohn's\n1.png,Crohn's\n", ["0.png", "Crohn's"]),
        ("file\tlabel\n0.png\tMass|Nodule\n", ["0.png", "Mass|Nodule"]),
    ],
)
def test_other_delimiters_and_quotes_inside_values_are_preserved(text, expected):
    [table] = read_tables("t.csv", text.encode())
    assert table.rows[0] == expected


@pytest.mark.parametrize(
    ("text", "has_header"),
    [
        ("ID1,Side,Age\nD1-01,L,51\nD1-02,L,52\n", True),
        ("T1,grade\nA-1,low\nA-2,low\nA-3,high\nA-4,high\n", True),
        ("set/patient01/study1_positive/,1\nset/patient02/study1_negative/,0\n", False),
        ("17,rare\n18,common\n19,common\n", False),
    ],
)
def test_a_first_row_is_a_header_if_it_differs_from_the_rows_below(text, has_header):
    [table] = read_tables("t.csv", text.encode())
    assert len(table.rows) == text.count("\n") - has_header
