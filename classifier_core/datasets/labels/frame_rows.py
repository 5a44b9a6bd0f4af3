"""Read each frame's label and provenance. A table row may name one frame, as "a.tif#3" does."""

from collections import defaultdict

from classifier_core.datasets.label_provenance import (
    Provenance,
    find_provenance_columns,
    parse_provenance,
)
from classifier_core.datasets.labels.matching import split_frame_suffix
from classifier_core.datasets.labels.merging import JoinResult
from classifier_core.datasets.labels.resolution import Resolution
from classifier_core.datasets.name_patterns import UNLABELLED
from classifier_core.datasets.scan import Frame
from classifier_core.datasets.tables import columns
from classifier_core.identifiers import find_missing_markers


class FrameLabelReader:
    def __init__(self, resolution: Resolution) -> None:
        self._resolution = resolution
        self._provenance_headings = find_provenance_columns(resolution.sources.columns)
        self._frame_cells = _read_frame_cells(resolution.joined)
        kind, _, heading = resolution.label_from.partition(":")
        # Beside the boxes' own labels, only a column that is plainly the label overrides them.
        overriding = columns.find_label_columns(resolution.sources.columns, unambiguous_only=True)
        self._is_column_source = kind == "column"
        self._label_heading = heading if kind == "column" else next(iter(overriding), "")
        rows = (row for frames in self._frame_cells.values() for row in frames.values())
        names = {row.get(self._label_heading, "") for row in rows}
        self._missing = {"", *find_missing_markers(names), *filter(UNLABELLED.match, names)}
        known = [*resolution.labels, *(resolution.choices.source_labels or [])]
        self._spellings = {label.casefold(): label for label in known if label}

    def read_label(self, index: int, frame: Frame) -> tuple[str | None, Provenance | None]:
        """Return the label and provenance of a ``frame`` of the image file at ``index``."""
        resolution = self._resolution
        label = frame.label if resolution.label_from == "boxes" else resolution.labels[index]
        if index in self._frame_cells:
            name = resolution.scan.images[index].format_frame_name(frame)
            row = self._frame_cells[index].get(split_frame_suffix(name)[1], {})
            if (cell := row.get(self._label_heading, "")) not in self._missing:
                label = self._spellings.setdefault(cell.casefold(), cell)
            elif self._is_column_source:
                label = None
            cells = {key: row.get(name) for name, key in self._provenance_headings.items()}
        else:
            merged = resolution.sources.columns
            cells = {key: merged[name][index] for name, key in self._provenance_headings.items()}
        return label, parse_provenance(cells, label) if cells else None


def _read_frame_cells(joined: JoinResult) -> dict[int, dict[str, dict[str, str]]]:
    """Return the non-empty cells of the rows that name a frame, by image, suffix and heading."""
    cells: dict[int, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for match in joined.matches:
        table = match.table
        headings = [joined.headings.get(columns.canonicalize_heading(h)) for h in table.header]
        key_index = table.header.index(match.column)
        for index in match.framed_images:
            for row in map(table.rows.__getitem__, match.rows_by_image[index]):
                pairs = zip(headings, row, strict=True)
                suffix = split_frame_suffix(row[key_index])[1]
                cells[index][suffix].update((name, cell) for name, cell in pairs if name and cell)
    return dict(cells)
