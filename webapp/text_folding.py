"""Normalise text for searching, since databases and their locales fold different characters."""

import unicodedata


def fold_text(text: str) -> str:
    """Remove the letter case and the accents of ``text``."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(each for each in decomposed if not unicodedata.combining(each)).lower()
