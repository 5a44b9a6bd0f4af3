"""Text formatting that the methods and the reports share. It imports no numerical library."""

from collections.abc import Iterable


def format_list(items: Iterable[object], conjunction: str = "and") -> str:
    """Join one or more items as "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_exact_percent(fraction: float) -> str:
    """Format a setting, which must not be rounded: 0.975 is "97.5%"."""
    return f"{100 * fraction:.10g}%"
