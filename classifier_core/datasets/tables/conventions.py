"""Convert the split lists and one-hot labels of public datasets to ordinary columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from classifier_core import limits
from classifier_core.datasets.name_patterns import classify_names
from classifier_core.datasets.paths import (
    IMAGE_EXTENSION,
    get_document_title,
    get_stem,
    parse_split_name,
    parse_table_split,
)
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.text import decode_text, normalize_text, parse_boolean

_LIST_HEADER = ["file", "split"]
_TABLE_HEADING = "table name"
_MAX_BAD_ROW_FRACTION = 0.1
_ONE_WORD = re.compile(r"[^\s,;|]+")
#: As in "scans/left eye.png" and "benign (1).png", but not "benign 1.png": a label and a file.
_SPACED_NAME = re.compile(r"[^\s,;|/]*/[^,;|]+|[^\s,;|]+ \(\d+\)\.\w+")


def read_split_list(file: str, data: bytes) -> LabelTable | None:
    """Parse a file such as ``train.txt``, with one image per line. Return None otherwise."""
    split = parse_table_split(file) if file.lower().endswith(".txt") else None
    if split is None or len(data) > limits.MAX_TEXT_BYTES:
        return None
    lines = decode_text(data).splitlines()
    if len(lines) > limits.MAX_TABLE_ROWS:
        return None
    names = {number: name for number, name in enumerate(map(normalize_text, lines), 1) if name}
    if not names or not all(map(_is_single_name, names.values())):
        return None
    return LabelTable(
        file, list(_LIST_HEADER), [[name, split] for name in names.values()], list(names)
    )


def read_single_column(file: str, data: bytes) -> LabelTable | None:
    """Parse a CSV file with one label per line and perhaps a heading. Return None otherwise."""
    if not file.lower().endswith(".csv") or len(data) > limits.MAX_TEXT_BYTES:
        return None
    cells = data.decode("utf-8-sig", errors="replace").splitlines()[: limits.MAX_TABLE_ROWS]
    if not cells or any(re.search("[,;\t\ufffd]", cell) for cell in cells):
        return None
    is_file_list = bool(IMAGE_EXTENSION.search(cells[0].strip('" ')))
    start = int(cells.count(cells[0]) == 1 and not (cells[0].isdigit() or is_file_list))
    rows = [[normalize_text(cell).strip('"')] for cell in cells[start:]]
    heading = normalize_text(cells[0]).strip('"') if start else "file" * is_file_list
    return LabelTable(file, [heading or "label"], rows, list(range(start + 1, len(cells) + 1)))


def is_split_list(table: LabelTable) -> bool:
    return table.header == _LIST_HEADER


def decode_one_hot_labels(table: LabelTable) -> LabelTable:
    """Add a label column if the table has binary columns with one 1 in nearly every row.

    A row with several is repeated for each, so that it is reported as a conflict.
    """
    if columns.find_label_columns(table.header):
        return table
    classes = [
        name
        for index, name in enumerate(table.header)
        if not (parse_split_name(name) or columns.is_training_flag_heading(name))
        and not columns.is_covariate_heading(name)
        and all(parse_boolean(row[index]) is not None for row in table.rows)
    ]
    if len(classes) < 2:
        return table
    marks = [
        [name for name, cell in zip(classes, cells, strict=True) if parse_boolean(cell)]
        for cells in table.select_columns(set(classes)).rows
    ]
    if sum(len(names) != 1 for names in marks) > _MAX_BAD_ROW_FRACTION * len(marks):
        return table
    pairs = [(index, name) for index, names in enumerate(marks) for name in names or [""]]
    table = replace(
        table,
        header=[*table.header, columns.ONE_HOT_HEADING],
        rows=[[*table.rows[index], name] for index, name in pairs],
        lines=[table.lines[index] for index, _ in pairs],
    )
    # A class called "case" or "lesion" must not be inferred as a group column.
    return table.select_columns(set(table.header) - set(columns.find_group_columns(classes)))


def add_file_column(table: LabelTable) -> LabelTable:
    """Give a table of one row that names no file the key under which it was saved: "x1.csv"."""
    has_key = any(map(columns.is_file_heading, table.header))
    if len(table.rows) != 1 or has_key or any(map(IMAGE_EXTENSION.search, table.rows[0])):
        return table
    stem = get_document_title(table.file)
    return replace(table, header=[*table.header, "file"], rows=[[*table.rows[0], stem]])


def name_directories(tables: Sequence[LabelTable], paths: Sequence[str]) -> list[LabelTable]:
    """Let tables such as "p1/info.json" and "p2/info.json" describe their directories.

    They have one row and a common name, which none of the images at ``paths`` has.
    """
    keys = [
        table.rows[0][-1] if len(table.rows) == 1 and table.header[-1] == "file" else None
        for table in tables
    ]
    common = {key for key, count in Counter(keys).items() if key and count > 1}
    common -= set(map(get_stem, paths)) if common else set()
    result = []
    for table, key in zip(tables, keys, strict=True):
        directory, _, name = table.file.rpartition("/")
        if key in common and name.startswith(f"{key}.") and "folder" not in table.header:
            rows = [[*table.rows[0][:-1], directory]]
            table = replace(table, header=[*table.header[:-1], "folder"], rows=rows)
        result.append(table)
    return result


def name_classes(tables: Sequence[LabelTable]) -> list[LabelTable]:
    """Give tables such as "benign.csv" and "malignant.csv" their names as a column.

    They have one header without a label column, and their names differ in a diagnosis.
    """
    titles = [get_document_title(table.file) for table in tables]
    siblings = defaultdict(set)
    for table, title in zip(tables, titles, strict=True):
        if len(table.rows) > 1 and not parse_table_split(table.file):
            siblings[tuple(table.header)].add(title)
    classes = {
        (header, title)
        for header, names in siblings.items()
        if not columns.find_label_columns(header) and _are_class_names(names)
        for title in names
    }
    return [
        replace(t, header=[*t.header, _TABLE_HEADING], rows=[[*row, title] for row in t.rows])
        if (tuple(t.header), title) in classes
        else t
        for t, title in zip(tables, titles, strict=True)
    ]


def _are_class_names(titles: set[str]) -> bool:
    """Disregard the words that all ``titles`` have: "cancer_oslo" and "cancer_lund" are sites."""
    words = list(map(columns.split_words, titles))
    common = set(words[0]).intersection(*words)
    rests = {" ".join(word for word in each if word not in common) for each in words}
    return len(titles) > 1 and classify_names(rests) == "class"


def _is_single_name(line: str) -> bool:
    if _ONE_WORD.fullmatch(line):
        return True
    has_extension = [bool(IMAGE_EXTENSION.search(word)) for word in line.split()]
    return has_extension[-1] and sum(has_extension) == 1 and bool(_SPACED_NAME.fullmatch(line))
