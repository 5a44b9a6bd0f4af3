"""Read and write storable objects: a zip of ``manifest.json`` and plain ``.npy`` arrays."""

import json
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from classifier_core.arrays import Array
from classifier_core.format_migrations import FORMAT_VERSION, FormatError
from classifier_core.format_migrations.archives import migrate_manifest
from classifier_core.serialization import deserialize_value, serialize_value

MANIFEST = "manifest.json"
#: numpy parses a header with ``ast``, which is not thread-safe in Python 3.11 (CPython gh-106905).
npy_header_lock = threading.Lock()


def write_archive(path: Path, content: Any, **header: Any) -> None:
    """Save ``content``, with ``header`` as further keys of the manifest."""
    arrays: list[Array] = []
    manifest = json.dumps(
        {**header, "version": FORMAT_VERSION, "content": serialize_value(content, arrays)}
    )
    with ZipFile(path, "w") as archive:
        # A bare ZipInfo carries no date, so equal content gives equal bytes.
        archive.writestr(ZipInfo(MANIFEST), manifest, ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(ZipInfo(f"arrays/{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_manifest(archive: ZipFile) -> Any:
    return json.loads(archive.read(MANIFEST))


def read_content(archive: ZipFile, manifest: dict[str, Any]) -> Any:
    unread = set(archive.namelist())

    def read_array(index: int) -> Array:
        # Each is read once, or a small manifest could fill memory with one array's repeats.
        unread.remove(name := f"arrays/{index}.npy")
        with npy_header_lock, archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is verified only on reaching the end.
            if member.read(1):
                raise ValueError(f"{name} is longer than its array")
            return array

    return deserialize_value(migrate_manifest(manifest)["content"], read_array)


@contextmanager
def _open_archive(path: Path) -> Iterator[ZipFile]:
    """Open the zip at ``path``, and convert the errors of damaged content to ``FormatError``."""
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{path.parent.name}/{path.name} is damaged: {error}") from error


def read_header(path: Path, key: str) -> Any:
    """Return the manifest's entry ``key``, which ``write_archive`` got in ``header``."""
    with _open_archive(path) as archive:
        return migrate_manifest(read_manifest(archive))[key]


def read_archive(path: Path) -> Any:
    with _open_archive(path) as archive:
        return read_content(archive, read_manifest(archive))
