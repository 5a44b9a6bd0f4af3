"""Stream the files of a directory or archive, within the limits and without extracting it."""

import errno
import io
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from classifier_core import limits
from classifier_core.datasets.paths import ARCHIVE_EXTENSION, IMAGE_EXTENSION, is_system_file
from classifier_core.datasets.sources.members import (
    Member,
    iterate_directory_members,
    iterate_tar_members,
    iterate_zip_members,
    normalize_member_name,
    open_file,
)
from classifier_core.errors import DatasetError
from classifier_core.images.decoding import detect_file_type

SYSTEM_FILE_REASON = "A system or hidden file."

_UNSUPPORTED_SIGNATURES = {b"7z\xbc\xaf\x27\x1c": "7z", b"Rar!\x1a\x07": "RAR"}
_COMPRESSION_SIGNATURES = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
)


@dataclass(frozen=True, slots=True)
class Entry:
    """One file. It has its ``data`` unless it is ``ignored`` or ``rejected``, with a reason."""

    name: str
    data: bytes = b""
    ignored: str | None = None
    rejected: str | None = None
    #: The fraction of the source that has been read, from 0 to 1.
    progress_fraction: float = 0.0
    is_name_guessed: bool = False


def walk_source(
    source: Path | str, on_directory: Callable[[str], object] = lambda name: None
) -> Iterator[Entry]:
    """Yield every file of a directory, zip or tar, or ``source`` itself if it is another file.

    Nested archives are traversed like directories.

    Parameters
    ----------
    source : path
    on_directory : callable
        Called with the name of each directory, so that empty ones can be reported.

    Raises
    ------
    DatasetError
        If the source is damaged or over a limit, or if a path or link leaves it.
    """
    path = Path(source)
    if not path.exists():
        raise DatasetError(f"“{path}” does not exist. Give a folder, a zip or a tar.")
    walker = _Walker(on_directory)
    if path.is_dir():
        yield from walker.walk_members(iterate_directory_members(path), "", depth=0)
        return
    with path.open("rb") as file:
        if _is_archive(file, path.name):
            yield from walker.walk_archive(file, path.name, "", depth=0)
        else:
            member = Member(path.name, path.stat().st_size, 1.0, partial(open_file, path))
            yield from walker.walk_members(iter([member]), "", depth=0)


class _Walker:
    """Counts files and bytes across a source and the archives inside it."""

    def __init__(self, on_directory: Callable[[str], object]) -> None:
        self.on_directory = on_directory
        self.file_count = 0
        self.byte_count = 0
        #: The total size of the outermost archives opened so far, and of their members.
        self.packed_size = 0
        self.unpacked_size = 0
        self.open_archives = 0

    def walk_archive(self, file: IO[bytes], name: str, prefix: str, depth: int) -> Iterator[Entry]:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        head = file.read(512)
        is_tar = head[257:262] == b"ustar" or head.startswith(_COMPRESSION_SIGNATURES)
        # The central directory is at the end, so a zip whose first bytes are damaged still opens.
        is_zip = head.startswith(b"PK") or not (is_tar or name.lower().endswith(".tar"))
        file.seek(0)
        self.packed_size += 0 if self.open_archives else size
        self.open_archives += 1
        try:
            members = (
                iterate_zip_members(file, self.packed_size)
                if is_zip
                else iterate_tar_members(file, size)
            )
            yield from self.walk_members(members, prefix, depth)
        except (*_CORRUPTION_ERRORS, OSError, NotImplementedError) as error:
            # EINVAL is a seek to a corrupt offset. Other errors, such as a full disk, propagate.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            subject = f"The archive “{prefix[:-1]}”" if prefix else "The archive"
            raise DatasetError(
                f"{subject} is damaged or cut short. Make it again, or wait for its copy to finish."
            ) from None
        finally:
            self.open_archives -= 1

    def walk_members(self, members: Iterator[Member], prefix: str, depth: int) -> Iterator[Entry]:
        done = 0.0
        for member in members:
            name = prefix + normalize_member_name(member.name)
            self.file_count += 1
            self.byte_count += member.size
            self.unpacked_size += member.size if self.open_archives else 0
            limits.check_totals(
                self.file_count, self.byte_count, self.unpacked_size, self.packed_size
            )
            if member.is_directory:
                if name and not is_system_file(name):
                    self.on_directory(name)
            elif member.open and ARCHIVE_EXTENSION.search(name) and not is_system_file(name):
                span = member.progress_fraction - done
                for entry in self._walk_nested_archive(member, name, depth + 1):
                    yield replace(entry, progress_fraction=done + entry.progress_fraction * span)
            else:
                yield _read_member(member, name)
            done = member.progress_fraction

    def _walk_nested_archive(self, member: Member, name: str, depth: int) -> Iterator[Entry]:
        assert member.open is not None
        if depth > limits.MAX_ARCHIVE_DEPTH:
            yield Entry(name, rejected="It is an archive deep inside others. Unpack it first.")
            return
        prefix = ARCHIVE_EXTENSION.sub("/", name)
        with member.open() as file:
            if not self.open_archives:
                yield from self.walk_archive(file, name, prefix, depth)
                return
            # zipfile seeks, and a compressed stream decompresses from its start on each seek.
            with tempfile.TemporaryFile() as spool:
                shutil.copyfileobj(file, spool)
                yield from self.walk_archive(spool, name, prefix, depth)


def _read_member(member: Member, name: str) -> Entry:
    entry = partial(Entry, name, progress_fraction=member.progress_fraction)
    if is_system_file(name):
        return entry(ignored=SYSTEM_FILE_REASON)
    if member.open is None:
        return entry(ignored="A link or a device, not a file. Put the file itself in its place.")
    if member.size > limits.MAX_FILE_BYTES:
        return entry(
            rejected=f"It is over the limit of {limits.MAX_FILE_BYTES // limits.GIGABYTE} GB for "
            "one file. Split it or scale it down."
        )
    try:
        with member.open() as file:
            # The extra byte reaches the end of an empty zip member too, where its CRC is checked.
            data = file.read(member.size + 1)
    except (PermissionError, FileNotFoundError):
        return entry(rejected="It cannot be opened. Check that it exists and may be read.")
    except (zipfile.BadZipFile, zlib.error):
        # Without a table or a box file, the other images would be read differently.
        if not IMAGE_EXTENSION.search(name):
            raise DatasetError(
                f"The file “{name}” is damaged inside the archive. Make the archive again."
            ) from None
        return entry(rejected="It is damaged inside the archive. Make the archive again.")
    if kind := _UNSUPPORTED_SIGNATURES.get(data[:6]):
        return entry(rejected=f"{kind} archives are not read. Unpack it, or make a zip or a tar.")
    return entry(data=data, is_name_guessed=member.is_name_guessed)


def _is_archive(file: IO[bytes], name: str) -> bool:
    """Return whether ``file`` is an archive, even a damaged one. Its name may lack an extension."""
    head = file.read(4096)
    if kind := _UNSUPPORTED_SIGNATURES.get(head[:6]):
        raise DatasetError(f"{kind} archives are not read. Unpack it, or make a zip or a tar.")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08")):
        return not name.lower().endswith((".xlsx", ".xlsm", ".ods", ".npz"))
    if head[257:262] == b"ustar":
        return True
    if detect_file_type(head):
        return False
    has_signature = head.startswith(_COMPRESSION_SIGNATURES)
    return has_signature or bool(ARCHIVE_EXTENSION.search(name)) or zipfile.is_zipfile(file)
