"""Parse request parameters."""

#: Any 18-digit number fits in a signed 64-bit database integer.
_MAX_DIGITS = 18


def parse_whole_number(text: str) -> int | None:
    """Return ``text`` as a non-negative integer, or None if it is not one or is too long."""
    return int(text) if text.isdecimal() and len(text) <= _MAX_DIGITS else None
