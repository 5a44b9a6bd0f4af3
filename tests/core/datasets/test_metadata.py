"""Table columns are kept and typed, unless they look identifying."""

from datetime import date

import pytest

from classifier_core.datasets import Choices, Dataset, PixelStore, apply_choices, scan_source
from classifier_core.datasets.labels.resolution import resolve_choices
from classifier_core.datasets.metadata import infer_column_kind, is_identifying, parse_values
from classifier_core.errors import DatasetError
from tests.core.datasets.labels.scans import build_scan

TABLE = """file,label,patient,Age,Site,scanned,Full Name,DOB,findings
a/1.png,a,p1,41,Oslo,2021-03-01,Ada Ames,1980-01-01,Mass|Effusion
a/2.png,a,p1,NA,Rome,2021-03-02,Ada Ames,1980-01-01,Effusion|Mass
b/1.png,b,p2,7.5,?,,Bo Bell,2014-01-01,Mass
b/2.png,b,p3,#N/A,Rome,2021-12-31,Cy Cole,1950-01-01,
"""
FILES = ["a/1.png", "a/2.png", "b/1.png", "b/2.png"]


def test_columns_are_kept_typed_and_identifying_ones_are_deleted_and_named(factory):
    store = PixelStore(factory.allocate_path())
    source = factory.write_zip(factory.encode_images(*FILES) | {"t.csv": TABLE})
    scan, choices = scan_source(source, store, key=b"k"), Choices()
    for _ in range(2):
        scan, choices, dataset = apply_choices(scan, store, choices, key=b"k", keep_table=False)
    dataset.save(factory.directory / "dataset")
    dataset = Dataset.load(factory.directory / "dataset", store)

    def get_values(name):
        by_file = dict(zip((i.file for i in dataset.items), dataset.get_column(name), strict=True))
        return [by_file[file] for file in FILES]

    assert get_values("age") == [41, None, 7.5, None]
    assert get_values("Site") == ["Oslo", "Rome", None, "Rome"]
    assert get_values("scanned") == [date(2021, 3, 1), date(2021, 3, 2), None, date(2021, 12, 31)]
    assert get_values("Effusion") == ["yes", "yes", "no", None]
    assert get_values("findings") == ["Effusion|Mass", "Effusion|Mass", "Mass", None]
    assert dataset.import_report.dropped_columns == ["DOB", "Full Name"]
    assert "Ames" not in repr((scan, choices, dataset))
    assert "1980" not in repr((scan.tables, dataset.import_report))
    with pytest.raises(DatasetError, match="no column “DOB”"):
        dataset.get_column("DOB")


@pytest.mark.parametrize(
    ("heading", "values", "kind"),
    [
        ("dose", ["1,5", "2"], "number"),
        ("age", [*map(str, range(30)), "90+"], "number"),
        ("code", ["007", "010"], "category"),
        ("patient_id", ["1", "2"], "category"),
        ("relapse", ["0", "1"], "category"),
        ("seen", ["01/02/2021", "25/02/2021"], "date"),
        ("seen", ["01/02/2021", "03/02/2021"], "category"),
        ("key", [f"k{n}" for n in range(60)], "text"),
    ],
)
def test_column_kind(heading, values, kind):
    assert infer_column_kind(heading, values) == kind


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        *(("number", text, 1234.5) for text in ("1,234.5", "1.234,5", "1\xa0234,5", "1'234.5")),
        *(("number", text, -1234567) for text in ("-1,234,567", "-1.234.567", "-1 234 567")),
        ("number", "\uff11\uff12\uff0e\uff15", 12.5),
        ("number", "1.234", 1.234),
        *(("number", text, None) for text in ("1,234", "1,234,5", "1.2.3", "10²")),
        *(("date", text, date(2024, 9, 3)) for text in ("3 Sept 2024", "03-SEP-2024")),
        ("date", "September 3, 2024", date(2024, 9, 3)),
        ("date", "31 Feb 2024", None),
    ],
)
def test_a_value_is_parsed_only_if_it_is_unambiguous(kind, text, expected):
    assert parse_values(kind, [text]) == [expected]


@pytest.mark.parametrize("texts", [["1.060,5", "1.067", "980,5"], ["1,060.5", "1,067", "980.5"]])
def test_the_other_values_show_which_separator_groups_thousands(texts):
    assert parse_values("number", texts) == [1060.5, 1067, 980.5]


def test_a_table_given_beside_the_images_may_be_json(factory):
    source = factory.write_tree(factory.encode_images("1.png", "2.png"))
    tables = {
        "t.json": '[{"file": "1.png", "label": "a"}, {"file": "2.png", "label": "b"}]',
        "cut.json": '[{"file": "1.png", "label": "a"},',
    }
    directory = factory.write_tree(tables)
    dataset = factory.read_dataset(source, labels=directory / "t.json")
    assert {item.file: item.label for item in dataset.items} == {"1.png": "a", "2.png": "b"}
    with pytest.raises(DatasetError, match="holds no label table"):
        factory.read_dataset(source, labels=directory / "cut.json")


@pytest.mark.parametrize(
    ("heading", "values", "expected"),
    [
        ("PatientBirthDate", ["19800101"], True),
        ("Accession No.", ["1"], True),
        ("contact", ["a@example.org"], True),
        ("wer", [f"Ada {name}son" for name in "ABCDEF"], True),
        ("text", [f"seen on ward {n} by her sister" for n in range(4)], True),
        ("class name", ["a"], False),
        ("birth weight", ["3200"], False),
        ("family history", ["yes", "no"], False),
        ("hospital", [f"Saint {name}nne" for name in "ABCDEF"], False),
        ("diagnosis", [f"Lung {name}denoma" for name in "ABCDEF"], False),
    ],
)
def test_identifying_columns(heading, values, expected):
    assert is_identifying(heading, values) == expected


def resolve_cells(cells):
    """Resolve a table whose label column cycles through ``cells``."""
    table = ("file,label", lambda index: f'{index:02}.png,"{cells[index % len(cells)]}"')
    return resolve_choices(build_scan("{:02}.png".format, {"t.csv": table}), Choices(), b"")


def test_error_cells_of_any_language_are_no_class():
    errors = ["#SPILL!", "#NV", "#WERT!", "#¡VALOR!", "#NOM?", "#Н/Д", "Err:502", "####", "NaT"]
    classes = ["NAT", "#1", "#red"]
    assert resolve_cells(errors + classes).labels[:12] == [None] * len(errors) + classes


@pytest.mark.parametrize(
    "cells",
    [
        ["Effusion; mass", "Mass", "effusion", "none"],
        ["['Effusion', 'Mass']", "['Mass']", "['Effusion']", "[]"],
        ["Effusion + Mass", "Mass", "Effusion", "Normal"],
        ["Effusion/Mass", "Mass", "Effusion", "Normal"],
        ["Effusion|Mass", "Mass", "Effusion|Nodule/Mass", "Nodule/Mass"],
    ],
)
def test_findings_become_binary_columns_in_any_notation(cells):
    columns = resolve_cells(cells).sources.columns
    assert columns["Mass"][:4] == ["yes", "yes", "no", "no"]
    assert columns["Effusion"][:4] == ["yes", "no", "yes", "no"]


@pytest.mark.parametrize(
    "cells", [["3+4", "4+3", "3"], ["CIN2/3", "CIN2"], ["Nodule/Mass", "Cyst"]]
)
def test_compound_class_names_are_no_findings(cells):
    resolution = resolve_cells(cells)
    assert set(resolution.labels) == set(cells)
    assert not resolution.ambiguities


@pytest.mark.parametrize(
    ("heading", "template", "expected"),
    [
        ("D.O.B.", "1980-01-1{}", True),
        ("Medical Record #", "881{}", True),
        ("Social Security Number", "12345678{}", True),
        ("contact number", "0170123456{}", True),
        ("Prénom", "x{}", True),
        ("Hospital ID", "881230{}", True),
        ("Hospital ID", "{}", False),
        ("contact lens", "type {}", False),
    ],
)
def test_record_numbers_and_translated_headings_are_identifying(heading, template, expected):
    assert is_identifying(heading, list(map(template.format, range(9)))) == expected


def test_names_in_dicom_notation_are_identifying():
    assert is_identifying("who", [f"AME{letter}^ADA" for letter in "ABCDEFGH"])


def test_each_eye_takes_its_own_label():
    table = (
        "id,LE image,RE image,LE label,RE label",
        lambda i: f"{i},{i}a.png,{i}b.png,x,y" * (i < 24),
    )
    scan = build_scan(lambda index: f"{index // 2}{'ab'[index % 2]}.png", {"t.csv": table})
    assert resolve_choices(scan, Choices(), b"").labels == ["x", "y"] * 24
