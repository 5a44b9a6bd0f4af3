import csv
import io
from zipfile import ZipFile

import pytest

from classifier_core.reporting.archives import write_result_archive
from classifier_core.reporting.spreadsheet import write_wide_row


@pytest.mark.parametrize("name", ["plain.png", 'a,"b".png', "two\r\nlines\r\n", "größe.png"])
def test_a_wide_row_reads_back_as_it_was_given(name):
    numbers, stream = [0.0, -1.5, 1e-07, 123456.789], io.StringIO(newline="")
    write_wide_row(stream, [name, "=1+1", None], numbers)
    [row] = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert row[:3] == [name, "'=1+1", ""]
    assert list(map(float, row[3:])) == numbers


def test_an_archived_table_with_accents_has_a_byte_order_mark(tmp_path):
    (tmp_path / "result").mkdir()
    for name in ("names.csv", "notes.txt"):
        (tmp_path / "result" / name).write_text("Müller", encoding="utf-8")
    write_result_archive(tmp_path / "result.zip", tmp_path / "result")
    with ZipFile(tmp_path / "result.zip") as archive:
        assert archive.read("names.csv") == "Müller".encode("utf-8-sig")
        assert archive.read("notes.txt") == "Müller".encode()
