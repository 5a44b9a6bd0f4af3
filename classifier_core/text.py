"""Decode and normalise input text, and format counts and lists for messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from classifier_core.errors import DatasetError

_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
_FIELD_SEPARATOR = re.compile(rb"[,;\t\r\n/]")
_MIXED_SCRIPTS = re.compile(r"[\uac00-\ud7a3][\u4e00-\u9fff]")
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ASIAN_CODE_PAGES = ("cp874", "cp932", "gb18030", "cp949", "big5")
#: What Excel writes as plain CSV, and what Windows writes as the names in a zip.
_WINDOWS_CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1258)), *_ASIAN_CODE_PAGES)
OEM_CODE_PAGES = ("cp437", "cp737", "cp850", "cp852", "cp857", "cp866", *_ASIAN_CODE_PAGES)
_BOOLEANS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def decode_text(data: bytes, code_pages: Sequence[str] = _WINDOWS_CODE_PAGES) -> str:
    """Decode ``data`` as Unicode or one of ``code_pages``, or raise ``DatasetError``."""
    import chardet

    sample = data
    # Repeated values and ASCII outweigh the few letters that tell code pages apart.
    if not data.isascii() and b"\0" not in data:
        fields = dict.fromkeys(_FIELD_SEPARATOR.split(data))
        sample = b" ".join(field for field in fields if not field.isascii())
    encodings = (*_UNICODE_ENCODINGS, *code_pages)
    result = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=encodings)
    if result["encoding"] is None:
        raise DatasetError("It is not text. Save it again as plain text, in UTF-8.")
    text = data.decode(result["encoding"], errors="backslashreplace")
    # Short Chinese text is valid in the Korean code page too, but there it mixes scripts in a word.
    if "cp949" in code_pages and not is_unicode(data) and _MIXED_SCRIPTS.search(text):
        return decode_text(data, [page for page in code_pages if page != "cp949"])
    return text


def is_unicode(data: bytes) -> bool:
    """Return whether ``data`` is UTF-8 or has a byte order mark, so that decoding is no guess."""
    return (
        data.startswith((b"\xff\xfe", b"\xfe\xff")) or data.decode(errors="ignore").encode() == data
    )


def normalize_text(text: str) -> str:
    """Collapse whitespace, remove invisible characters, and normalise to NFC."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def parse_boolean(value: str | None) -> bool | None:
    """Parse 0, 1, true or false in any letter case. Return None for any other ``value``."""
    return _BOOLEANS.get((value or "").casefold())


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return ``count`` with ``noun`` or its plural: ``1 image``, ``1,200 images``."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def quote_names(names: Iterable[str], max_items: int = 5) -> str:
    """Return the first ``max_items`` of ``names``, quoted and separated by commas."""
    head = list(islice(names, max_items + 1))
    suffix = ", …" if len(head) > max_items else ""
    return ", ".join(f"“{name}”" for name in head[:max_items]) + suffix
