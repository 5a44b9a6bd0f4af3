"""Read bounding boxes from the columns of a table."""

import re
from dataclasses import replace

from classifier_core.annotations.formats import Annotation, BoxEncoding, Corners, parse_corners
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.errors import DatasetError
from classifier_core.text import quote_names

_BOX_COLUMN_PATTERNS: list[tuple[BoxEncoding, str]] = [
    # ImageJ's X and Y are the centroid.
    ("corner and size", "bx by W H"),
    ("corners", "xmin ymin xmax ymax"),
    ("corners", "minx miny maxx maxy"),
    ("corners", "x0 y0 x1 y1"),
    ("corners", "x1 y1 x2 y2"),
    ("corners", "left top right bottom"),
    ("centre and size", "(xcent(er|re)|cent(er|re)x|cx|xc) (ycent(er|re)|cent(er|re)y|cy|yc) W H"),
    ("corner and size", "(x|xmin|left) (y|ymin|top) W H"),
]
#: ImageJ labels a row "image.tif:roi name".
_ROI_SUFFIX = re.compile(r":[^\\/]*$")
_MEASUREMENT = re.compile(r"column 1|[XY]M?|Area|Mean|StdDev|Min|Max|Perim\.|Circ\.|(Raw)?IntDen")


def split_box_table(table: LabelTable) -> tuple[list[Annotation], LabelTable] | None:
    """Return a table's boxes and its other columns, a row per image; None if it has no boxes."""
    found = _find_box_columns(table.header)
    files = next((name for name in table.header if columns.is_file_heading(name)), None)
    files = next((name for name in table.header if _contains_image_names(table, name)), files)
    if found is None or files is None:
        return None
    encoding, edges = found
    if columns.normalize_heading(edges[0]) == "bx":
        table = _read_imagej_results(table, files, edges)
    others = [name for name in table.header if name not in (*edges, files)]
    labels = columns.find_label_columns(others) or [
        n for n in others if columns.normalize_heading(n) == "name"
    ]
    row_labels = table.get_column(labels[0]) if labels else [""] * len(table.rows)
    boxes: dict[str, list[tuple[str | None, Corners]]] = {}
    for line, image, label, *values in zip(
        table.lines, table.get_column(files), row_labels, *map(table.get_column, edges), strict=True
    ):
        boxes.setdefault(image, [])
        if any(value.lower() not in ("", "na", "nan") for value in values):
            boxes[image].append((label or None, parse_corners(values, encoding, f"Line {line}")))
    largest = max((max(box) for found in boxes.values() for _, box in found), default=0)
    size = (1, 1) if largest < 2 else None
    annotations = [Annotation(table.file, [image], found, size) for image, found in boxes.items()]
    rest = table.select_columns({files, *others} - set(labels[:1]))
    lines = {tuple(row): line for row, line in zip(rest.rows[::-1], rest.lines[::-1], strict=True)}
    rows = sorted(lines, key=lines.__getitem__)
    return annotations, replace(rest, rows=list(map(list, rows)), lines=sorted(lines.values()))


def _contains_image_names(table: LabelTable, heading: str) -> bool:
    return bool(IMAGE_EXTENSION.search(_ROI_SUFFIX.sub("", table.get_column(heading)[0])))


def _read_imagej_results(table: LabelTable, files: str, edges: list[str]) -> LabelTable:
    """Return the boxes and classes of ImageJ's Results table, without its other measurements."""
    if any(re.search(r"[.,]\d*[1-9]", cell) for edge in edges for cell in table.get_column(edge)):
        raise DatasetError(
            "Its BX, BY, Width and Height are in calibrated units, not pixels. In ImageJ, choose "
            "Analyze › Set Scale › Click to Remove Scale, and measure again."
        )
    table = table.select_columns({n for n in table.header if not _MEASUREMENT.fullmatch(n)})
    index = table.header.index(files)
    rows = [[*r[:index], _ROI_SUFFIX.sub("", r[index]), *r[index + 1 :]] for r in table.rows]
    return replace(table, rows=rows)


def _find_box_columns(header: list[str]) -> tuple[BoxEncoding, list[str]] | None:
    incomplete = None
    for encoding, patterns in _BOX_COLUMN_PATTERNS:
        found = []
        for pattern in patterns.replace("W", "(w|width)").replace("H", "(h|height)").split():
            matches = re.compile(f"(b?box)?{pattern}").fullmatch
            names = [name for name in header if matches(columns.normalize_heading(name))]
            # Beside "bbox_width" or "w", a plain "width" is the image's.
            found += sorted(
                names, key=lambda name: columns.normalize_heading(name) in ("width", "height")
            )[:1]
        if len(found) == 4:
            return encoding, found
        if len(found) == 3 and encoding == "corners":
            incomplete = found
    if incomplete:
        raise DatasetError(
            f"It has the box columns {quote_names(incomplete)}, but the fourth is missing or "
            "empty. Add it."
        )
    return None
