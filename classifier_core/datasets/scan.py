"""The result of scanning uploads: metadata of every file, with the pixels in the store."""

from __future__ import annotations

import hmac
import io
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from classifier_core.arrays import Array
from classifier_core.atomic_write import write_atomically
from classifier_core.datasets.audit_issues import AuditIssue, SkippedFile
from classifier_core.datasets.dataset import Box
from classifier_core.datasets.records import DocumentFormat, from_table, restore_boxes, to_table
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.format_migrations.datasets import migrate_scan, rename_keys
from classifier_core.identifiers import normalize_id

_HASH_PREFIX = "hmac:"
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


# Frame and ImageFile are immutable once scanned. frozen=True would slow down every load.
@dataclass(slots=True)
class Frame:
    """A stored image: one frame of a file, or the crop of one of its boxes."""

    digest: str
    width: int
    height: int
    depth: str
    #: Its position among the file's frames, or its permanent number among the boxes, from 1.
    number: int
    box: Box | None = None
    label: str | None = None
    #: Becomes ``Item.id``. The scanner assigns it once the file has its unique name.
    id: str = ""


@dataclass(slots=True)
class ImageFile:
    """One uploaded image file."""

    #: Its path, made unique among all uploads.
    name: str
    path: str
    #: The index of its upload, from 0.
    upload_index: int
    file_type: str
    #: The keyed hash of a DICOM patient id.
    patient: str | None
    frames: list[Frame]
    #: None unless a box file describes the image.
    crops: list[Frame] | None = None
    #: Its annotation file is invalid, so it must not count as a field without objects.
    has_invalid_boxes: bool = False
    #: Keyed hashes of the DICOM study and series UIDs.
    uid_hashes: list[str] = field(default_factory=list)
    #: The boxes that a later box file removed. One that returns gets its number and id back.
    removed_crops: list[Frame] = field(default_factory=list)
    #: The EXIF orientation that was applied, 1..8. Some box files use the coordinates before it.
    orientation: int = 1
    #: How it relates to ``sources``. ``variants.select_images`` decides which of them are used.
    relation: Literal["channels", "possible channels", "possibly derived"] | None = None
    #: The names of its channel files, or of the image from which it may be derived.
    sources: list[str] | None = None
    #: It came from a case and not from a file; ``patient`` is then its group. See contributed.py.
    is_contributed: bool = False
    #: For a contributed image, ``hash_patient_id`` of its case's reference.
    reference_hashes: list[str] | None = None

    def format_frame_name(self, frame: Frame) -> str:
        """Return the ``Item.file`` of one of the frames or crops."""
        if frame.box:
            return f"{self.name}#box{frame.number}"
        return self.name if len(self.frames) == 1 else f"{self.name}#{frame.number}"

    def list_all_frames(self) -> list[Frame]:
        return [*self.frames, *(self.crops or ()), *self.removed_crops]


#: These columns of "images" hold counts of consecutive rows of "frames", a column at a time.
_FRAME_LISTS = ("frames", "crops", "removed_crops")

#: The array "document" of an npz file, beside the arrays "sketches" and "fingerprints".
SCAN_FORMAT = DocumentFormat(
    "dataset scan",
    keys={
        "upload_count": int,
        "tables": list[LabelTable],
        "box_files": list[str],
        "class_lists": dict[str, list[str]],
        "audit_issues": list[AuditIssue],
        "digests": list[str],
        "near_duplicates": dict[str, str],
    },
    tables={"images": ImageFile, "frames": Frame, "ignored": SkippedFile, "rejected": SkippedFile},
    added={
        "images.orientation": 1,
        "images.relation": None,
        "images.sources": None,
        "images.is_contributed": False,
        "images.reference_hashes": None,
    },
)


@dataclass(frozen=True, eq=False)
class Scan:
    """The files of all uploads, before labels and groups are assigned."""

    upload_count: int = 0
    images: list[ImageFile] = field(default_factory=list)
    tables: list[LabelTable] = field(default_factory=list)
    box_files: list[str] = field(default_factory=list)
    #: YOLO class names by the file that listed them. Later uploads may need them.
    class_lists: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[SkippedFile] = field(default_factory=list)
    rejected: list[SkippedFile] = field(default_factory=list)
    audit_issues: list[AuditIssue] = field(default_factory=list)
    #: The sorted digests of all stored images. They index the rows of the next two arrays.
    digests: list[str] = field(default_factory=list)
    sketches: Array = field(default_factory=lambda: np.empty(0))
    fingerprints: Array = field(default_factory=lambda: np.empty(0))
    #: For each image that has a near duplicate, the first digest of its set.
    near_duplicates: dict[str, str] = field(default_factory=dict)

    @cached_property
    def row_by_digest(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self.digests)}

    def map_files_to_ids(self) -> dict[str, str]:
        """Map the ``Item.file`` of every frame and crop to its id."""
        return {i.format_frame_name(f): f.id for i in self.images for f in i.list_all_frames()}

    def save(self, path: Path | str) -> None:
        images = to_table(self.images, ImageFile)
        frames = [frame for name in _FRAME_LISTS for each in images[name] for frame in each or ()]
        for name in _FRAME_LISTS:
            images[name] = [None if each is None else len(each) for each in images[name]]
        document = {
            **{key: getattr(self, key) for key in SCAN_FORMAT.keys},
            "tables": list(map(vars, self.tables)),
            "audit_issues": [asdict(issue) for issue in self.audit_issues],
            "images": images,
            "frames": to_table(frames, Frame),
            "ignored": to_table(self.ignored, SkippedFile),
            "rejected": to_table(self.rejected, SkippedFile),
        }
        text = np.frombuffer(SCAN_FORMAT.encode(document), np.uint8)
        buffer = io.BytesIO()
        np.savez(buffer, document=text, sketches=self.sketches, fingerprints=self.fingerprints)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path | str) -> Scan:
        """Read a file that ``save`` wrote, in format 1 or 2."""
        with SCAN_FORMAT.report_damage(), np.load(path) as archive:
            arrays = rename_keys(archive)
            data = arrays.pop("document").tobytes()
        document = SCAN_FORMAT.decode(data, migrate_scan)
        frames = iter(from_table(restore_boxes(document.pop("frames")), Frame))
        images = document["images"]
        for name in _FRAME_LISTS:
            images[name] = [None if n is None else list(islice(frames, n)) for n in images[name]]
        document |= {
            "images": from_table(images, ImageFile),
            "tables": [LabelTable(**values) for values in document["tables"]],
            "ignored": from_table(document["ignored"], SkippedFile),
            "rejected": from_table(document["rejected"], SkippedFile),
            "audit_issues": [AuditIssue(**values) for values in document["audit_issues"]],
        }
        return cls(**document, **arrays)


def hash_identifier(identifier: str, key: bytes) -> str:
    """Return the case-insensitive HMAC of a DICOM id or UID. A hash is returned unchanged."""
    if is_hashed(identifier):
        return identifier
    return _HASH_PREFIX + hmac.digest(key, identifier.casefold().encode(), "sha256").hex()[:24]


def hash_patient_id(patient_id: str, key: bytes) -> set[str]:
    """Return the hashes of the spellings of ``patient_id``. Two ids match if these intersect.

    A DICOM id is stored only as the hash of its own spelling, so normalising is not enough.
    """
    text = patient_id.strip()
    spellings = {text, _LEADING_ZEROS.sub("", text), normalize_id(text)}
    return {hash_identifier(spelling, key) for spelling in spellings}


def is_hashed(identifier: str) -> bool:
    return identifier.startswith(_HASH_PREFIX)
