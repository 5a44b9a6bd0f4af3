import io
import re
from zipfile import ZipFile

import openpyxl
import pytest

from classifier_core.datasets.tables.parsing import read_tables
from classifier_core.errors import DatasetError


def describe_items(dataset):
    return {item.file: (item.label, item.group) for item in dataset.items}


def build_workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        sheet["C4"].number_format = "000"
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def test_cells_are_read_as_a_spreadsheet_displays_them():
    rows = [["file", "label", "patient"], ["x1.png", "NA", 7], ["x2.png", "bénin", 7.0]]
    [table] = read_tables("t.xlsx", build_workbook([["About this file"]], [["Study"], [], *rows]))
    assert table.header == rows[0]
    assert table.rows == [["x1.png", "NA", "007"], ["x2.png", "bénin", "7"]]


def test_a_merged_cell_holds_for_all_its_rows(factory):
    book = openpyxl.Workbook()
    rows = [["Study"], ["patient", "label", "file"], ["p", "a", "1.png"], [None, None, "2.png"]]
    for row in [*rows, [None, "b", "3.png"], [None, "b", "4.png"]]:
        book.active.append(row)
    for cells in ("A1:C1", "A3:A5", "B3:B4"):
        book.active.merge_cells(cells)
    book.save(buffer := io.BytesIO())
    expected = {"1.png": ("a", "p"), "2.png": ("a", "p"), "3.png": ("b", "p"), "4.png": ("b", None)}
    assert (
        describe_items(
            factory.read_dataset(factory.encode_images(*expected) | {"t.xlsx": buffer.getvalue()})
        )
        == expected
    )


def write_formula_workbook(cell_xml, *, calculated):
    """Return a workbook whose cell B2 is `cell_xml`, as other programs write formulas."""
    rows = [["file", "label"], ["x1.png", 777], ["x2.png", "b"]]
    output = io.BytesIO()
    with ZipFile(io.BytesIO(build_workbook(rows))) as source, ZipFile(output, "w") as target:
        for name in source.namelist():
            xml = re.sub(rb'<c r="B2".*?</c>', cell_xml, source.read(name))
            target.writestr(name, xml.replace(b'fullCalcOnLoad="1"', b"") if calculated else xml)
    return output.getvalue()


@pytest.mark.parametrize("result", [b"", b"<v/>", b"<v>0</v>"])
def test_a_formula_without_a_saved_result_is_refused(result):
    data = write_formula_workbook(b'<c r="B2"><f>A2</f>%b</c>' % result, calculated=False)
    with pytest.raises(DatasetError, match="Cell B2 holds a formula"):
        read_tables("t.xlsx", data)


@pytest.mark.parametrize(("kind", "result"), [("str", "a"), ("str", ""), ("n", "0")])
def test_a_formula_gives_its_saved_result(kind, result):
    cell_xml = f'<c r="B2" t="{kind}"><f>A2</f><v>{result}</v></c>'.encode()
    [table] = read_tables("t.xlsx", write_formula_workbook(cell_xml, calculated=True))
    assert table.get_column("label") == [result, "b"]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_formula_error_is_not_a_class(factory, name):
    rows = [["file", "label"], ["x1.png", "#N/A"], ["x2.png", "a"], ["x3.png", "#REF!"]]
    table = build_workbook(rows) if name == "t.xlsx" else "\n".join(map(",".join, rows))
    dataset = factory.read_dataset(
        factory.encode_images("x1.png", "x2.png", "x3.png") | {name: table}
    )
    assert dataset.class_counts == {"a": 1}


@pytest.mark.parametrize("patient", [1234567890123456789, 2026060000000120, "2.0260E11"])
def test_workbook_ids_beyond_the_stored_precision_are_refused(factory, patient):
    table = build_workbook([["file", "label", "patient"], ["x1.png", "a", patient]])
    with pytest.raises(DatasetError, match="shortened by Excel"):
        factory.read_dataset(factory.encode_images("x1.png") | {"t.xlsx": table})


@pytest.mark.parametrize("patient", [999999999999999, "1234567890123456789", "2E11"])
def test_exact_workbook_ids_are_preserved(factory, patient):
    table = build_workbook([["file", "label", "patient"], ["x1.png", "a", patient]])
    assert factory.read_dataset(factory.encode_images("x1.png") | {"t.xlsx": table}).items[
        0
    ].group == str(patient)


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (["Crohn’s", "bénin"], "cp1252"),
        (["łagodny", "złośliwy"], "cp1250"),
        (["норма", "опухоль"], "cp1251"),
        (["良性", "悪性"], "cp932"),
        (["良性", "恶性"], "gbk"),
        (["양성", "악성"], "cp949"),
    ],
)
def test_a_workbook_saved_as_plain_csv_keeps_its_letters(labels, encoding):
    text = "file,label\r\n" + "".join(f"x{n}.png,{labels[n % 2]}\r\n" for n in range(24))
    [table] = read_tables("t.csv", text.encode(encoding))
    assert table.get_column("label")[:2] == labels
