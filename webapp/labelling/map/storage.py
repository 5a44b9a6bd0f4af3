"""The cache files of a map. An erasure deletes them, and a backup omits them."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, ValidationError

from classifier_core.arrays import Array
from classifier_core.labelling.review import SeparationSummary
from webapp.datasets.models import Dataset
from webapp.datasets.services.labels import LabelState
from webapp.labelling.services.features import get_matrix_path

#: The names of the job's steps, and of the directories that they write.
LAYOUT, REVIEW = "layout", "review"
_LAYOUT_FILE, _REVIEW_FILE = "layout.npz", "review.json"


def get_map_directory(dataset: Dataset) -> Path:
    """Return the directory for the current margins, so that no sprite shows what they hide."""
    matrix_path = get_matrix_path(dataset)
    return matrix_path.with_name(f"map-{matrix_path.stem}")


@dataclass(frozen=True)
class Layout:
    """The page refers to an image by its index here, which is also its tile in the sprites."""

    #: Never reused, so that the indices of an outdated page are refused.
    version: str
    image_ids: list[str]
    #: (n_images, 2), in the unit square.
    positions: Array
    #: The name of each image's upload.
    uploads: list[str]

    def get_sheet_name(self, sheet_index: int) -> str:
        return f"{self.version}-{sheet_index}.jpg"

    def save(self, directory: Path) -> None:
        np.savez(directory / _LAYOUT_FILE, **vars(self))


def load_layout(dataset: Dataset) -> Layout | None:
    """Return the stored layout, or None if it is missing or corrupt."""
    path = get_map_directory(dataset) / LAYOUT / _LAYOUT_FILE
    try:
        return _read_layout(path, path.stat().st_mtime_ns)
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        return None


@lru_cache(maxsize=2)
def _read_layout(path: Path, modified_at_ns: int) -> Layout:
    """``modified_at_ns`` is only a memoization key."""
    with np.load(path) as arrays:
        image_ids, uploads = arrays["image_ids"].tolist(), arrays["uploads"].tolist()
        return Layout(str(arrays["version"]), image_ids, arrays["positions"], uploads)


def is_layout_current(layout: Layout | None, state: LabelState) -> bool:
    return layout is not None and state.indices.keys() <= set(layout.image_ids)


class StoredLabelError(BaseModel):
    image_id: str
    label: str
    suggested_label: str
    probability: float


class Review(BaseModel):
    #: ``compute_review_key`` of the labels that it describes.
    key: str
    separation: SeparationSummary
    #: The most probable is first.
    label_errors: list[StoredLabelError]

    def save(self, directory: Path) -> None:
        (directory / _REVIEW_FILE).write_text(self.model_dump_json(), "utf-8")


def load_review(dataset: Dataset) -> Review | None:
    """Return the stored review, which may predate an edit, or None if it is missing or corrupt."""
    try:
        data = (get_map_directory(dataset) / REVIEW / _REVIEW_FILE).read_bytes()
        return Review.model_validate_json(data)
    except (FileNotFoundError, ValidationError):
        return None


def compute_review_key(state: LabelState) -> str:
    """Hash everything that a review depends on, other than the features."""
    rows = [(i.id, i.label, i.provenance, i.group, i.copy_set, i.split) for i in state.items]
    metadata = [list(item.metadata.values()) for item in state.items]
    return hashlib.sha256(json.dumps([rows, state.contents.columns, metadata]).encode()).hexdigest()
