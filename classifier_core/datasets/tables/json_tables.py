"""Read label tables from JSON: lists of records, mappings by file name, and per-image files."""

import json
from typing import Any

from classifier_core import limits
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.text import decode_text, normalize_text

_MAX_DEPTH = 3


def read_json_table(file: str, data: bytes) -> LabelTable | None:
    """Return the table in a .json or .jsonl file, or None if it holds none."""
    stem, _, extension = file.rpartition("/")[2].rpartition(".")
    if extension.lower() not in ("json", "jsonl") or len(data) > limits.MAX_TEXT_BYTES:
        return None
    text = decode_text(data)
    try:
        if extension.lower() == "jsonl":
            document = [json.loads(line) for line in text.splitlines() if line.strip()]
        else:
            document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    records = [_flatten_record(record) for record in _list_records(document, stem)]
    header = list(dict.fromkeys(heading for record in records for heading in record))
    if not 1 < len(header) <= limits.MAX_TABLE_COLUMNS:
        return None
    if len(records) > min(limits.MAX_TABLE_ROWS, limits.MAX_TABLE_CELLS // len(header)):
        return None
    rows = [[record.get(heading, "") for heading in header] for record in records]
    return LabelTable(file, header, rows, list(range(1, len(rows) + 1)))


def _list_records(document: Any, stem: str) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return [record for record in document if isinstance(record, dict)]
    if not isinstance(document, dict) or not document:
        return []
    if all(IMAGE_EXTENSION.search(name) or any(map(str.isdigit, name)) for name in document):
        return [
            {"file": name, **(value if isinstance(value, dict) else {"label": value})}
            for name, value in document.items()
        ]
    record = _flatten_record(document)
    if any(columns.rate_label_heading(heading) > columns.UNKNOWN_SCORE for heading in record):
        # One file for each image, named after it.
        return [{**record, "file": record.get("file", stem)}]
    lists = {name: _list_records(v, stem) for name, v in document.items() if isinstance(v, list)}
    if len(lists) > 1 and "train" in "".join(lists).lower():
        return [record | {"split": name} for name, records in lists.items() for record in records]
    return max(lists.values(), key=len, default=[])


def _flatten_record(record: dict[str, Any], depth: int = 1) -> dict[str, str]:
    """Return the scalar values by their innermost key. A list of scalars is joined by "|"."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if key == "annotations" and isinstance(value, list):
            value = _list_label_studio_choices(value)
        if isinstance(value, dict):
            cells = (_flatten_record(value, depth + 1) if depth < _MAX_DEPTH else {}) | cells
            continue
        items = value if isinstance(value, list) else [value]
        if items and all(isinstance(item, str | int | float) for item in items):
            heading = "label" if key == "annotations" else normalize_text(key) or "column"
            cells[heading] = normalize_text("|".join(dict.fromkeys(map(str, items))))
    return cells


def _list_label_studio_choices(annotations: list[Any]) -> list[Any]:
    try:
        results = (result for each in annotations for result in each["result"])
        return [choice for result in results for choice in result["value"].get("choices", ())]
    except (AttributeError, LookupError, TypeError):
        return []
