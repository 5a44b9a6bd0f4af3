"""The pack file: compressed images in sequence, then an index sorted by digest, then a trailer.

Format 2 has a CRC-32 for each image and one for the index. Format 1 has no checksums and its
trailer is the row count alone, so its images are verified by recomputing their digests.
"""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from classifier_core import memory_budget
from classifier_core.arrays import Array
from classifier_core.datasets.records import DocumentFormat
from classifier_core.errors import DatasetError
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.images.picture import Picture

_FORMAT_1_ROW = np.dtype([("digest", "S32"), ("start", "<u8"), ("size", "<u8")])
_ROW = np.dtype([*_FORMAT_1_ROW.descr, ("checksum", "<u4")])
#: Row count, CRC-32 of the index, magic number. Every later format must also end in the last.
_TRAILER = struct.Struct("<QI8s")
_MAGIC_PATTERN = re.compile(rb"PLPACK(\d\d)\Z")
PACK_FORMAT = DocumentFormat("image pack", keys={"index": _ROW, "trailer": _TRAILER.format})
_MAGIC = b"PLPACK%02d" % FORMAT_VERSION


class DamagedPackError(DatasetError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"The image file {'/'.join(path.parts[-3:])} is damaged: {cause}. "
            "Restore it from a backup, or import the images as a new dataset."
        )


class PackRecord(NamedTuple):
    """The location of one image in a pack."""

    digest: str
    start: int
    size: int
    #: CRC-32 of the stored bytes; None in a format-1 pack.
    checksum: int | None = None

    @classmethod
    def from_row(cls, row: np.void) -> PackRecord:
        values: Any = row.item()
        return cls(values[0].decode("latin-1"), *values[1:])


def assign_digest(image: Picture, digest: str) -> Picture:
    """Set `image.digest`. An image keeps the digest of its import when margins are erased."""
    vars(image)["digest"] = digest
    return image


@memory_budget.restart_when_available
def read_image(path: Path, record: PackRecord, *, reduced: bool = False) -> Picture:
    """Decode the image at `record`, or raise `DamagedPackError` if it fails verification.

    With `reduced`, return its `Picture.reduced`.
    """
    memory_budget.reserve_memory(record.size)
    data = _read_bytes(path, record)
    if record.checksum is not None:
        return assign_digest(Picture.from_bytes(data, reduced=reduced), record.digest)
    try:
        image = Picture.from_bytes(data)
    except Exception as error:  # An unverified header can fail in numpy, struct or zstd.
        raise DamagedPackError(path, f"image {record.digest} does not decode") from error
    if image.digest != record.digest:
        raise DamagedPackError(path, f"image {record.digest} does not match its digest")
    return image.reduced if reduced else image


def read_index(path: Path) -> Array:
    """Return the index rows of the pack at `path`, or raise `DamagedPackError`."""
    with path.open("rb") as file:
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(0, file_size - _TRAILER.size))
        trailer = file.read()
        if magic := _MAGIC_PATTERN.search(trailer):
            PACK_FORMAT.check_version(int(magic[1]), path.name)
        if len(trailer) == _TRAILER.size and trailer.endswith(_MAGIC):
            row_type, (row_count, checksum, _) = _ROW, _TRAILER.unpack(trailer)
        else:
            trailer = trailer[-8:]
            row_type, row_count, checksum = _FORMAT_1_ROW, int.from_bytes(trailer, "little"), None
        index_start = file_size - len(trailer) - row_count * row_type.itemsize
        if len(trailer) < 8 or index_start < 0:
            raise DamagedPackError(path, "it is truncated")
        file.seek(index_start)
        data = file.read(row_count * row_type.itemsize)
    index = np.frombuffer(data, row_type)
    is_intact = (
        _is_consistent(index, index_start) if checksum is None else zlib.crc32(data) == checksum
    )
    if not is_intact:
        raise DamagedPackError(path, "its index is corrupt")
    return index


def iterate_records(path: Path) -> Iterator[PackRecord]:
    """Yield the records of the pack at `path` in file order."""
    index = read_index(path)
    return map(PackRecord.from_row, index[np.argsort(index["start"])])


def encode_index(records: Iterable[PackRecord]) -> bytes:
    """Return the index and trailer that end a format-2 pack."""
    index = np.array(sorted(map(tuple, records)), _ROW)
    return index.tobytes() + _TRAILER.pack(len(index), zlib.crc32(index.tobytes()), _MAGIC)


def verify_pack(path: Path) -> None:
    """Check the index and every image of the pack at `path`, or raise `DamagedPackError`."""
    for record in iterate_records(path):
        (read_image if record.checksum is None else _read_bytes)(path, record)


def _read_bytes(path: Path, record: PackRecord) -> bytes:
    with path.open("rb") as file:
        file.seek(record.start)
        data = file.read(record.size)
    if record.checksum not in (None, zlib.crc32(data)):
        raise DamagedPackError(path, f"image {record.digest} fails its checksum")
    return data


def _is_consistent(index: Array, index_start: int) -> bool:
    """Return whether the digests ascend and the records tile the bytes before `index_start`."""
    in_file_order = index[np.argsort(index["start"])]
    starts, ends = in_file_order["start"], in_file_order["start"] + in_file_order["size"]
    is_sorted = bool((index["digest"][:-1] < index["digest"][1:]).all())
    return is_sorted and [*starts.tolist(), index_start] == [0, *ends.tolist()]
