"""Read the cells of an xlsx workbook as the text that a spreadsheet displays."""

import datetime
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import column_index_from_string

from classifier_core import limits
from classifier_core.errors import DatasetError

#: Each row's number, from 1, and its cells.
Rows = Iterator[tuple[int, list[str]]]

#: The precision of a number in a spreadsheet.
_SIGNIFICANT_DIGITS = 15

# openpyxl's streaming mode reports neither merged ranges nor which values come from formulas.
_MERGED_RANGE = re.compile(rb"""[<:]mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_FORMULA_CELL = re.compile(rb"""\sr=["']([A-Z]+\d+)["'][^<>]*>\s*<(?:\w+:)?f[\s>/]""")
_NEEDS_CALCULATION = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


def read_sheets(data: bytes) -> Iterator[Rows]:
    """Yield the rows of each visible sheet.

    Raises
    ------
    DatasetError
        If the workbook is damaged or too large, or holds a formula without a result.
    """
    with _report_damage():
        reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
        if sum(info.file_size for info in reader.archive.infolist()) > limits.MAX_TEXT_BYTES:
            raise DatasetError(
                f"It unpacks to over the limit of {limits.MAX_TEXT_BYTES // limits.MEGABYTE} MB "
                "for a table. Remove the sheets and columns that are not needed."
            )
        with warnings.catch_warnings(action="ignore"):
            reader.read()
        paths = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
        settings = reader.archive.read(reader.parser.workbook_part_name)
        is_calculated = not _NEEDS_CALCULATION.search(settings)
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state == "visible":
                yield _read_rows(sheet, reader.archive.read(paths[sheet.title]), is_calculated)


@contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except DatasetError:
        raise
    except Exception:
        raise DatasetError("The workbook is damaged. Save it again, as xlsx or CSV.") from None


def _read_rows(sheet: Any, xml: bytes, is_calculated: bool) -> Rows:
    formula_cells = {name.decode() for name in _FORMULA_CELL.findall(xml)}
    ranges_by_row = defaultdict(list)
    for column, first_row, last_row in _MERGED_RANGE.findall(xml):
        ranges_by_row[int(first_row)].append((column.decode(), int(last_row)))
    # By column index: the last row of a merged range, and its value.
    merged: dict[int, tuple[int, str]] = {}
    # The recorded size is often wrong, or counts formatted empty cells.
    sheet.reset_dimensions()
    with _report_damage():
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = row[: limits.MAX_TABLE_COLUMNS + 1]
            for cell in cells if formula_cells else ():
                if getattr(cell, "coordinate", None) in formula_cells:
                    _check_formula_result(cell, is_calculated)
            texts = [_format_cell(cell) for cell in cells]
            # A merged cell is copied down its rows. Copied across, a title would be a header.
            for index, (last_row, value) in merged.items() if any(texts) else ():
                if number <= last_row:
                    texts += [""] * (index + 1 - len(texts))
                    texts[index] = value
            for column, last_row in ranges_by_row.get(number, ()):
                if (index := column_index_from_string(column) - 1) < len(texts):
                    merged[index] = last_row, texts[index]
            yield number, texts


def _check_formula_result(cell: Any, is_calculated: bool) -> None:
    """Refuse a formula that a script wrote: openpyxl stores no result, and XlsxWriter stores 0."""
    is_missing = cell.value is None and cell.data_type != "str"
    if is_missing or (cell.value == 0 and not is_calculated):
        raise DatasetError(
            f"Cell {cell.coordinate} holds a formula whose result was not saved. Open the "
            "workbook in a spreadsheet program, and save it again."
        )


def _format_cell(cell: Any) -> str:
    """Return the displayed text: 7 in the number format 000 is patient 007."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and abs(value) >= 10**_SIGNIFICANT_DIGITS:
        # The later digits are lost. This notation lets reject_rounded_ids detect it.
        return f"{value:.{_SIGNIFICANT_DIGITS - 1}E}"
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
