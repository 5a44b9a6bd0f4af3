"""Parse label tables from CSV, TSV and xlsx files. Every value remains a string."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from classifier_core import limits
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.tables import columns
from classifier_core.errors import DatasetError
from classifier_core.identifiers import is_spreadsheet_error
from classifier_core.text import decode_text, normalize_text

TABLE_EXTENSIONS = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xls", ".ods")

_GUARDED_FORMULAS = ("'=", "'+", "'-", "'@")
#: In order of preference, which breaks ties.
_DELIMITERS = ",;\t| "
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_HEADER_SEARCH_ROWS = 30
_DIALECT_SAMPLE_LENGTH = 4_000

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class LabelTable:
    """A header and rows of equal length."""

    file: str
    header: list[str]
    rows: list[list[str]]
    #: The line number of each row in the file, from 1, for messages.
    lines: list[int]
    #: The index of its upload, from 0.
    upload_index: int = 0

    def get_column(self, heading: str) -> list[str]:
        index = self.header.index(heading)
        return [row[index] for row in self.rows]

    def select_columns(self, headings: Collection[str]) -> "LabelTable":
        indices = [index for index, heading in enumerate(self.header) if heading in headings]
        rows = [[row[index] for index in indices] for row in self.rows]
        return replace(self, header=[self.header[index] for index in indices], rows=rows)


def read_tables(file: str, data: bytes) -> list[LabelTable]:
    """Return the table of a CSV or TSV file, or one table per sheet of an xlsx file.

    Raises
    ------
    DatasetError
        If there is none, or if a row could be read in two ways.
    """
    if len(data) > limits.MAX_TEXT_BYTES:
        raise _build_size_error()
    if data.startswith(b"\xd0\xcf\x11\xe0") or file.lower().endswith(".ods"):
        raise DatasetError(
            "It is an .xls, .ods or password-protected workbook. Save it as plain xlsx or CSV."
        )
    is_workbook = data.startswith(b"PK\x03\x04")
    sheets = _read_workbook(data) if is_workbook else [_parse_delimited(decode_text(data))]
    tables = [table for lines in sheets if (table := _build_table(file, lines))]
    if not tables:
        raise DatasetError(
            "It has no rows of two or more columns. Give a column of file names or patients, "
            "and columns such as “label” and “patient”."
        )
    return tables


def _detect_dialect(text: str) -> tuple[str, str]:
    """Return the (delimiter, quote character) with the highest CleverCSV consistency score."""
    sample = re.sub(r"\n\s*\n", "\n", text[:_DIALECT_SAMPLE_LENGTH])
    # Scoring takes milliseconds, which adds up where every image has a table of its own.
    marks = [mark for mark in _DELIMITERS[:-1] if mark in sample]
    if len(marks) == 1 and "'" not in sample and marks[0] in sample.partition("\n")[0]:
        return marks[0], '"'
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # Otherwise single quotes would outscore, and so hide, an unclosed double quote.
    quotes = '"' if '"' in sample else "\"'"
    dialects = [SimpleDialect(mark, quote, "") for mark in _DELIMITERS for quote in quotes]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    best = max(dialects, key=lambda dialect: scores[dialect].Q or 0)
    return str(best.delimiter), str(best.quotechar)


def _parse_delimited(text: str) -> list[Line]:
    text = re.sub(r"\r+\n?", "\n", text.replace("\0", ""))
    delimiter, quote = _detect_dialect(text)
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, quotechar=quote, skipinitialspace=True
    )
    lines: list[Line] = []
    start = 1
    try:
        for cells in reader:
            # An unclosed quote swallows the rows after it.
            has_unclosed_quote = reader.line_num > start and any(
                cell.count(delimiter) >= max(1, len(cells) - 1)
                and (text.count('"') % 2 or re.search(r"\n.*\.(png|jpe?g|tiff?|dcm)", cell, re.I))
                for cell in cells
                if "\n" in cell
            )
            if has_unclosed_quote:
                raise csv.Error
            _add_line(lines, start, cells)
            start = reader.line_num + 1
    except csv.Error:
        raise DatasetError(
            f"Line {start} opens a quotation mark that does not close. Close or remove it."
        ) from None
    return lines


def _read_workbook(data: bytes) -> Iterator[list[Line]]:
    from classifier_core.datasets.tables.workbooks import read_sheets

    for rows in read_sheets(data):
        lines: list[Line] = []
        for number, cells in rows:
            _add_line(lines, number, cells)
        width = max((len(cells) for _, cells in lines), default=0)
        yield [(number, cells + [""] * (width - len(cells))) for number, cells in lines]


def _add_line(lines: list[Line], number: int, raw: Iterable[str]) -> None:
    # Spreadsheets guard leading zeros by writing ="007".
    cells = [normalize_text(cell[2:-1] if cell.startswith('="') else cell) for cell in raw]
    # Exported tables guard text that looks like a formula with an apostrophe.
    cells = [cell[1:] if cell.startswith(_GUARDED_FORMULAS) else cell for cell in cells]
    # A failed lookup is a missing value, not a class.
    cells = ["" if is_spreadsheet_error(cell) else cell for cell in cells]
    if number > limits.MAX_TABLE_ROWS or any(cells[limits.MAX_TABLE_COLUMNS :]):
        raise _build_size_error()
    if any(cells):
        lines.append((number, cells[: limits.MAX_TABLE_COLUMNS]))


def _build_table(file: str, lines: list[Line]) -> LabelTable | None:
    start = _find_header_row(lines)
    if start is None:
        return None
    first = lines[start][1]
    has_header = not _is_data_row(
        first, [cells for _, cells in lines[start + 1 :][:_HEADER_SEARCH_ROWS]]
    )
    header = list(first) if has_header else [""] * len(first)
    body = [line for line in lines[start + has_header :] if line[1] != header]
    # R writes row names without a heading above them.
    if body and all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header.insert(0, "")
    for number, cells in body:
        if any(cells[len(header) :]) and not cells[0].startswith("#"):
            raise DatasetError(
                f"Line {number} has {len(cells)} values but the header has {len(header)}. "
                "Put quotation marks around any value that holds the separator."
            )
    body = [(number, cells) for number, cells in body if not _is_comment(cells)]
    if len(body) * len(header) > limits.MAX_TABLE_CELLS:
        raise _build_size_error()
    rows = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    header = _deduplicate_headings(header)
    used = [name for index, name in enumerate(header) if any(row[index] for row in rows)]
    # A table that is still to be filled in has file names at most.
    file_headings = list(filter(columns.is_file_heading, header))
    template = file_headings[:1] + columns.find_label_columns(header)[:1]
    if len(template) == 2 and set(used) <= {template[0]}:
        used = template
    table = LabelTable(file, header, rows, [number for number, _ in body]).select_columns(used)
    return table if len(used) > 1 else None


def _find_header_row(lines: list[Line]) -> int | None:
    """Return the index of the row with most known headings, else of the first full row."""
    top = [cells for _, cells in lines[:_HEADER_SEARCH_ROWS]]
    filled = [sum(map(bool, cells)) for cells in top]
    rows = [index for index, count in enumerate(filled) if count > 1]
    if not rows:
        return None
    typical_count = Counter(filled[index] for index in reversed(rows)).most_common(1)[0][0]
    full = next(index for index in rows if filled[index] >= typical_count)
    known = {index: sum(map(columns.is_known_heading, top[index])) for index in rows}
    best = max(rows, key=lambda index: (known[index], -index))
    return best if known[best] > 1 or (known[best] and best <= full + 1) else full


def _is_data_row(cells: list[str], below: list[list[str]]) -> bool:
    """Return whether ``cells`` resembles the rows ``below`` it, where a header would not."""
    if any(IMAGE_EXTENSION.search(cell) for cell in cells):
        return True
    numbered = any(re.search(r"\d", cell) for cell in cells[:2])
    if not numbered or any(map(columns.is_known_heading, cells)):
        return False
    votes = 0
    for index, cell in enumerate(cells):
        values = [row[index] for row in below if index < len(row) and row[index]]
        if not (cell and values):
            continue
        if all(map(_NUMBER.fullmatch, values)):
            votes += 1 if _NUMBER.fullmatch(cell) else -1
        elif 2 * len(set(values)) <= len(values):
            votes += 1 if cell in values else -1
        elif len(shapes := set(map(_get_shape, values))) == 1:
            votes += 1 if _get_shape(cell) in shapes else -1
    return votes >= 0


def _get_shape(cell: str) -> str:
    """Return ``cell`` with each run of letters as "a", and each run of digits as "0"."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))


def _deduplicate_headings(header: list[str]) -> list[str]:
    names, seen = [], set()
    for index, heading in enumerate(header, 1):
        name = heading.lstrip("# ") or f"column {index}"
        while columns.canonicalize_heading(name) in seen:
            name = f"{name} ({index})"
        seen.add(columns.canonicalize_heading(name))
        names.append(name)
    return names


def _build_size_error() -> DatasetError:
    return DatasetError(
        f"It is over the limit of {limits.MAX_TABLE_ROWS:,} rows, {limits.MAX_TABLE_COLUMNS:,} "
        f"columns, {limits.MAX_TABLE_CELLS:,} cells or {limits.MAX_TEXT_BYTES // limits.MEGABYTE} "
        "MB for a table. Remove the columns that are not needed."
    )
