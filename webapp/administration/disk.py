"""Disk usage of the data directory."""

from collections import Counter
from pathlib import Path

from webapp.storage import measure_size

_CATEGORY_BY_DIRECTORY = {
    "datasets": "Datasets and runs",
    "cases": "Cases",
    "models": "Models",
    "cache": "Cached features",
    "uploads": "Uploads in progress",
}


def measure_disk_usage(data_directory: Path) -> list[tuple[str, int]]:
    """Return (category, bytes) pairs, largest first. It stats every file, so it can be slow."""
    sizes = Counter(dict.fromkeys(_CATEGORY_BY_DIRECTORY.values(), 0))
    for entry in data_directory.iterdir():
        default_category = "Database" if ".sqlite3" in entry.name else "Other"
        sizes[_CATEGORY_BY_DIRECTORY.get(entry.name, default_category)] += measure_size(entry)
    return sizes.most_common()
