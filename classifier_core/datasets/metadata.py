"""Type the columns of label tables, and recognise those that identify a person."""

import re
from collections.abc import Collection, Sequence
from datetime import date

from classifier_core.datasets.audit_issues import ColumnKind
from classifier_core.datasets.tables import columns

_MAX_CATEGORIES = 50
#: A decimal comma is accepted, except where it may separate thousands. "007" is a code.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d+|,(?!\d{3}$)\d+)?|\.\d+)(e[+-]?\d\d?)?", re.I)
#: "1,234.5", "1.234,5" and "1 234".
_GROUPED_NUMBER = re.compile(
    r"([+-]?[1-9]\d{0,2}(?P<separator>[,. '\u2019])\d{3}(?:(?P=separator)\d{3})*)"
    r"(?:(?!(?P=separator))[.,](?P<fraction>\d+))?"
)
#: Its one comma or point may be either separator.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?\d+[,.]\d{3}")
#: Full-width signs, separators and digits, and no-break spaces. NFKC would read "10²" as 102.
_TO_ASCII = {code + 0xFEE0: code for code in b"+,-.0123456789"} | {0xA0: 0x20, 0x202F: 0x20}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_NAMED_MONTH_DATES = (
    re.compile(rf"(?P<day>\d\d?)[ -]{_MONTH}[ -](?P<year>\d{{4}})", re.I),
    re.compile(rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})", re.I),
)
_ISO_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([ T].*)?")
_LOCAL_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})( .*)?")
_CONTACT = re.compile(r"\S+@\S+\.\w+|\+\d[\d ()-]{8,}|\d{3}-\d\d-\d{4}")
_PERSON_NAME = re.compile(r"[^\W\d_]{2,}(?:(?:, ?| |\^)[^\W\d_]+\.?){1,2}")
_RECORD_NUMBER = re.compile(r"[A-Z]{0,3}\d{6,}")
#: A numeric column may have this fraction of other values, such as "90+". They read as missing.
_MAX_STRAY_FRACTION = 0.05

Value = str | float | date | None


def infer_column_kind(heading: str, values: Sequence[str | None]) -> ColumnKind:
    """Return the type of the column with ``values``. Ids and 0/1 flags are not numbers."""
    present = list(filter(None, values))
    distinct = set(present)
    strays = distinct - _parse_numbers(distinct).keys()
    is_numeric = sum(value in strays for value in present) <= _MAX_STRAY_FRACTION * len(present)
    is_id = columns.rate_group_heading(heading) >= columns.GENERIC_ID_SCORE
    if is_numeric and not is_id and not distinct <= {"0", "1", "0.0", "1.0"}:
        return "number"
    if any(parse_values("date", list(distinct))):
        return "date"
    is_repeated = len(distinct) <= _MAX_CATEGORIES or 2 * len(distinct) <= len(present)
    return "category" if is_repeated else "text"


def parse_values(kind: ColumnKind, values: Sequence[str | None]) -> list[Value]:
    """Convert ``values`` to floats, dates or strings, with None for a missing value."""
    if kind == "number":
        numbers = _parse_numbers(set(filter(None, values)))
        return [numbers.get(value) for value in values]
    if kind != "date":
        return list(values)
    readings: list[list[Value]] = []
    for order in ((3, 2, 1), (3, 1, 2)):
        try:
            readings.append([_parse_date(value, order) if value else None for value in values])
        except ValueError:
            continue
    # A column that is valid both day first and month first is not read as dates.
    return readings[0] if readings and readings[0] == readings[-1] else [None] * len(values)


def is_identifying(heading: str, values: Collection[str | None]) -> bool:
    """Return whether a column seems to hold names, record numbers, contacts or free text."""
    if columns.is_identifying_heading(heading):
        return True
    distinct = set(filter(None, values))
    if not distinct or columns.rate_label_heading(heading) > columns.UNKNOWN_SCORE:
        return False
    is_varied = 4 * len(distinct) > sum(map(bool, values))
    has_names = is_varied and len(distinct) > 5 and not columns.is_covariate_heading(heading)
    # A "hospital id" with many values numbers the patients' records, not the sites.
    is_hospital = "hospital" in columns.split_words(heading)
    suspects = sum(
        bool(_CONTACT.fullmatch(value))
        or (is_varied and value.count(" ") >= 5)
        or (
            has_names
            and (value == value.title() or "^" in value)
            and bool(_PERSON_NAME.fullmatch(value))
        )
        or (is_varied and is_hospital and bool(_RECORD_NUMBER.fullmatch(value)))
        for value in distinct
    )
    return 2 * suspects > len(distinct)


def _parse_numbers(values: Collection[str]) -> dict[str | None, float]:
    """Map those of a column's distinct ``values`` that are numbers to floats.

    "1,234" and "1.234" are thousands if another value shows that separator between thousands.
    """
    texts = {value: value.translate(_TO_ASCII) for value in values}
    grouped = {v: match for v, text in texts.items() if (match := _GROUPED_NUMBER.fullmatch(text))}
    separators = {m["separator"] for m in grouped.values() if not _AMBIGUOUS_NUMBER.fullmatch(m[0])}
    numbers: dict[str | None, float] = {}
    for value, text in texts.items():
        if (match := grouped.get(value)) and match["separator"] in separators:
            digits = match[1].replace(match["separator"], "")
            numbers[value] = float(f"{digits}.{match['fraction'] or 0}")
        elif _NUMBER.fullmatch(text):
            numbers[value] = float(text.replace(",", "."))
    return numbers


def _parse_date(value: str, local_order: tuple[int, int, int]) -> date:
    if match := _ISO_DATE.fullmatch(value):
        return date(*map(int, match.group(1, 2, 3)))
    if match := _LOCAL_DATE.fullmatch(value):
        # Dates with full stops always have the day first.
        return date(*map(int, match.group(*((3, 2, 1) if "." in value else local_order))))
    for pattern in _NAMED_MONTH_DATES:
        if match := pattern.fullmatch(value):
            month = _MONTHS.index(match["month"].lower()) + 1
            return date(int(match["year"]), month, int(match["day"]))
    raise ValueError(value)
