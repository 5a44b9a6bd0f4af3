"""Validation of patient and specimen ids from tables, paths and DICOM headers."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from classifier_core.errors import DatasetError

#: Matched against the value without its punctuation and spaces, so "N/A" is "na" and "-" is "".
_PLACEHOLDER = re.compile(
    r"(patient)?(id)?"
    r"(anon(ymous|ymi[sz]ed)?|deidentified|redacted|removed|unk(nown)?|unidentified|missing"
    r"|un(available|defined|specified|assigned)|no(ne|id|data|name|value)|null|nil|nan?|nd|nk"
    r"|not(available|applicable|known|recorded|given|provided|specified|assigned|found|stated)"
    r"|blank|empty|tbd|tbc|xx+|)"
    r"(patient)?(id)?"
)
_TRANSLATED_PLACEHOLDER = re.compile(
    r"unbekannt|keine angabe|inconnue?|desconocid[oa]|desconhecid[oa]|sconosciut[oa]|onbekend"
    r"|ukjent|okänd|ukendt|nieznany|bilinmiyor|anonyme?|неизвестно|不明|未知|不详|미상",
    re.IGNORECASE,
)
#: Statistics packages code a missing number as one that is out of range.
_SENTINEL = re.compile(r"(-1|-9+|9{3,10}|0{4,})(\.0)?")
_MISSING_MARKER = re.compile(
    r"\?+|\.|--+|[\u2013\u2014]|n[/.]a\.?|nan|(?-i:NaT)|null|<na>|-9{2,}(\.0)?"
    # The error cells of spreadsheets in any language, such as "#SPILL!", "#NV" and "Err:502".
    r"|#\D[^#]*[!?]|#(nv|nd|n/[bd]|н/д|yok|getting_data)|##+|err:5\d\d",
    re.I,
)
#: These may also be a class: "-" beside "+", or "NA" for "no abnormality".
_DOUBTFUL_MARKER = re.compile(
    r"-|na|unk(nown)?|missing|unbekannt|inconnu|not (available|recorded|reported)", re.I
)
_SPREADSHEET_ERROR = re.compile(r"#(n/a|value!|ref!|name\?|num!|null!|div/0!)", re.IGNORECASE)
#: Without a sign, a fraction and a two-digit exponent are required: "2E11" may be a plate well.
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,](\d+)e(?:\+|(?=\d\d$))|e\+)(\d+)", re.IGNORECASE)


def is_spreadsheet_error(value: str) -> bool:
    """Return whether ``value`` is the result of a failed formula, such as ``#N/A``."""
    return _SPREADSHEET_ERROR.fullmatch(value) is not None


def is_placeholder(value: str, is_legacy: bool = False) -> bool:
    """Return whether ``value`` denotes a missing id, as "unknown", "N/A" and "-" do.

    With ``is_legacy``, only English counts, as it did for the datasets of earlier releases.
    """
    text = value.strip().casefold()
    if not is_legacy and _TRANSLATED_PLACEHOLDER.fullmatch(text):
        return True
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]+", "", text))) or is_spreadsheet_error(text)


def remove_placeholders(values: list[str | None], is_legacy: bool = False) -> list[str | None]:
    """Return ``values`` with None for each placeholder, and each number that codes "missing"."""
    distinct = set(filter(None, values))
    placeholders = {value for value in distinct if is_placeholder(value, is_legacy)}
    if not is_legacy and (sentinels := set(filter(_SENTINEL.fullmatch, distinct))):
        # Patient 999 is real beside patient 998, and so is 0000 beside 0001.
        ids = set(map(normalize_id, distinct))
        neighbours = {v: str(abs(int(float(v)) - 1)) for v in sentinels}
        placeholders |= {v for v in sentinels if v.startswith("-") or neighbours[v] not in ids}
    return [None if value in placeholders else value for value in values]


def find_missing_markers(values: Collection[str]) -> set[str]:
    """Return those of a column's distinct ``values`` that stand for an empty cell."""
    markers = set(filter(_MISSING_MARKER.fullmatch, values))
    doubtful = set(filter(_DOUBTFUL_MARKER.fullmatch, values))
    others = set(filter(None, values)) - markers - doubtful
    if "+" in others:
        doubtful.discard("-")
    # A column is not left with one class.
    return markers if len(others) == 1 else markers | doubtful


def normalize_id(value: str) -> str:
    """Return a key that is equal for "P7", "p-007", "P 7.0" and their full-width forms."""
    text = unicodedata.normalize("NFKC", value).casefold().strip()
    text = re.sub(r"(?<=[^\W\d_])[ _-](?=\d)", "", text)
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"(?<=\d)\.0+$", "", text))


def reject_rounded_ids(values: Iterable[str | None], source_title: str) -> None:
    """Raise DatasetError if an id is in scientific notation and has lost digits."""
    for value in dict.fromkeys(values):
        match = _SCIENTIFIC_NOTATION.fullmatch(value.strip()) if value else None
        if match and len(match[1] or "") < int(match[2]):
            raise DatasetError(
                f"The ids in {source_title} were shortened by Excel, to values such as “{value}”, "
                "so different patients now have the same id. The lost digits cannot be recovered "
                "from this file. Export the table again from its source, with that column "
                "formatted as Text."
            )
