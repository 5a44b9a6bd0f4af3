"""Scans without pixels, whose paths and table rows are functions of an image's index."""

from classifier_core.datasets import Scan
from classifier_core.datasets.scan import Frame, ImageFile
from classifier_core.datasets.tables.conventions import decode_one_hot_labels
from classifier_core.datasets.tables.parsing import read_tables

INDICES = range(48)


def build_scan(path, tables):
    """Return a scan without pixels. ``path`` and each table's row are functions of an index."""
    images = [
        ImageFile(name, name, 0, "PNG", None, [Frame(name, 8, 8, "8-bit", 1)])
        for name in sorted({path(i) for i in INDICES})
    ]
    parsed = []
    for file, (header, row) in tables.items():
        text = "\n".join([header, *dict.fromkeys(filter(None, map(row, INDICES)))])
        parsed += map(decode_one_hot_labels, read_tables(file, text.encode()))
    return Scan(1, images, parsed)


def select_word(words, index):
    return words.split()[index % len(words.split())]


def get_class(i):
    return select_word("benign malignant", i // 4)


def get_cell(i):
    return select_word("basophil platelet monocyte", i // 4)


def get_flat_path(i):
    return f"images/x{i}.png"
