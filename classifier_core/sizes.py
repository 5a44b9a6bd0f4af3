"""Format byte counts for messages and pages."""


def format_size(byte_count: float) -> str:
    """Format a size in decimal units, which the settings use: 1 GB is 10**9 bytes."""
    for unit, unit_bytes in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if byte_count >= unit_bytes:
            return f"{_format_decimal(byte_count / unit_bytes, 1)} {unit}"
    return f"{byte_count:.0f} bytes"


def format_distinct_gigabytes(byte_count: float, limit_bytes: float) -> tuple[str, str]:
    """Format a size and its limit in GB, with as many decimals as tell them apart."""
    for decimals in range(1, 10):
        size, limit = (_format_decimal(each / 1e9, decimals) for each in (byte_count, limit_bytes))
        if size != limit:
            break
    return f"{size} GB", f"{limit} GB"


def _format_decimal(value: float, max_decimals: int) -> str:
    return f"{value:,.{max_decimals}f}".rstrip("0").removesuffix(".")
