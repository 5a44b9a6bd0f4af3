"""List the members of a directory, zip or tar, rejecting paths and links that escape it."""

import copy
import os
import posixpath
import re
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from classifier_core import limits
from classifier_core.datasets.paths import is_system_file
from classifier_core.errors import DatasetError
from classifier_core.text import OEM_CODE_PAGES, decode_text, is_unicode

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_DEFLATE64 = 9
#: IO_REPARSE_TAG_MOUNT_POINT: a Windows directory junction.
_JUNCTION = 0xA0000003
_ZIP_METHODS = {
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
    _DEFLATE64,
}


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    size: int
    progress_fraction: float
    #: None for a link or a device.
    open: Callable[[], AbstractContextManager[IO[bytes]]] | None
    is_directory: bool = False
    #: The name is not Unicode, so its code page was guessed.
    is_name_guessed: bool = False


def iterate_zip_members(file: IO[bytes], packed_size: int) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        infos = archive.infolist()
        size = sum(info.file_size for info in infos)
        # The central directory has all sizes, so the limits are checked before reading any data.
        limits.check_totals(len(infos), size, size, packed_size)
        _check_member_count(file, len(infos))
        members = []
        decoded = _decode_legacy_names(infos)
        for index, info in enumerate(infos):
            name = decoded.get(info.filename, info.filename)
            _check_relative_path(name)
            _check_readable(info)
            opener = partial(_open_zip_member, archive, info)
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            if is_link:
                with opener() as link:
                    _check_link(name, os.fsdecode(link.read(4096)))
            fraction, is_directory = (index + 1) / len(infos), name.endswith(("/", "\\"))
            is_guessed = info.filename in decoded and not is_unicode(info.filename.encode("cp437"))
            members.append(
                Member(
                    name,
                    info.file_size,
                    fraction,
                    None if is_link else opener,
                    is_directory,
                    is_guessed,
                )
            )
        yield from members


def _check_member_count(file: IO[bytes], member_count: int) -> None:
    """zipfile ignores the declared count, so a corrupt length field can hide later members."""
    end_record = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    declared_count = end_record[zipfile._ECD_ENTRIES_TOTAL]  # type: ignore[attr-defined]
    # Writers without Zip64 wrap or saturate the 16-bit count.
    if member_count < declared_count:
        raise zipfile.BadZipFile


def iterate_directory_members(root: Path) -> Iterator[Member]:
    """Yield the members under ``root``. A link is followed only to a file inside it."""
    found: list[tuple[str, Path, os.stat_result | None]] = []
    pending = [("", root)]
    while pending:
        prefix, directory = pending.pop()
        try:
            paths = sorted(directory.iterdir())
        except PermissionError:
            raise DatasetError(f"“{directory}” may not be read. Check its permissions.") from None
        for path in paths:
            name = prefix + path.name
            status: os.stat_result | None = path.lstat()
            if status and _is_link(status) and not is_system_file(name):
                status = _stat_link_target(path, name, root)
            found.append((name, path, status))
            if status and stat.S_ISDIR(status.st_mode) and not _is_link(status):
                pending.append((f"{name}/", path))
        limits.check_totals(len(found), 0)
    limits.check_totals(len(found), sum(status.st_size for *_, status in found if status))
    for index, (name, path, status) in enumerate(found):
        mode, size = (status.st_mode, status.st_size) if status else (stat.S_IFREG, 0)
        opener = partial(open_file, path) if stat.S_ISREG(mode) else None
        yield Member(name, size, (index + 1) / len(found), opener, stat.S_ISDIR(mode))


def _is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION


def _stat_link_target(link: Path, name: str, root: Path) -> os.stat_result | None:
    """Return the status of the target file, None if it is missing, or else the link's own."""
    if not Path(os.path.realpath(link)).is_relative_to(os.path.realpath(root)):
        raise DatasetError(
            f"The link {name[:200]!r} points out of the folder. "
            "Give a copy with the files in place of the links (cp -rL, or tar -h)."
        )
    if not link.exists():
        return None
    return link.stat() if link.is_file() else link.lstat()


def open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def iterate_tar_members(file: IO[bytes], size: int) -> Iterator[Member]:
    with tarfile.open(fileobj=file, encoding="utf-8") as archive:
        # Before the first member is yielded, since a batch saves its results as it reads.
        unpacked_size = _verify_tar(archive, size)
        earlier: dict[str, tarfile.TarInfo] = {}
        for info in archive:
            if info.issym() or info.islnk():
                _check_link(info.name if info.issym() else "", info.linkname)
            # tar itself writes a second name for the same file as a hard link.
            target = earlier.get(info.linkname, info) if info.islnk() else info
            earlier[info.name] = target
            opener = partial(_open_tar_member, archive, target) if target.isfile() else None
            fraction = min(1.0, (info.offset_data + info.size) / unpacked_size)
            yield Member(info.name, target.size, fraction, opener, info.isdir())


def _verify_tar(archive: tarfile.TarFile, packed_size: int) -> int:
    """Read every header, then the stream's end, where gzip, bzip2 and xz verify their checksum.

    Returns the offset of the end-of-archive marker.
    """
    for member_count, info in enumerate(archive, 1):
        end = info.offset_data + info.size
        limits.check_totals(member_count, end, end, packed_size)
    stream = archive.fileobj
    # tarfile takes a truncation between two members, or a corrupt header, for the end.
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError
    while stream.read(limits.MEGABYTE):
        limits.check_totals(0, stream.tell(), stream.tell(), packed_size)
    return archive.offset


def _open_tar_member(archive: tarfile.TarFile, info: tarfile.TarInfo) -> IO[bytes]:
    file = archive.extractfile(info)
    assert file is not None
    return file


def _decode_legacy_names(infos: list[zipfile.ZipInfo]) -> dict[str, str]:
    """Decode again the names without a UTF-8 flag, which zipfile decodes as cp437."""
    unmarked = [
        info.filename
        for info in infos
        if not (info.flag_bits & _UTF8_NAME or info.filename.isascii())
        and info.filename == info.orig_filename
    ]
    if not unmarked:
        return {}
    raw = "\n".join(name.replace("\n", " ") for name in unmarked).encode("cp437")
    return dict(zip(unmarked, decode_text(raw, OEM_CODE_PAGES).split("\n"), strict=False))


def _check_readable(info: zipfile.ZipInfo) -> None:
    if info.flag_bits & _ENCRYPTED:
        raise DatasetError("The zip is protected by a password. Zip it again without one.")
    if info.compress_type not in _ZIP_METHODS:
        raise DatasetError(
            f"The zip is packed by a method that is not read (number {info.compress_type}). "
            "Zip it again with Deflate."
        )


def _open_zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.compress_type != _DEFLATE64:
        return archive.open(info)
    from inflate64 import Inflater

    stored = copy.copy(info)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del stored.CRC
    inflater, checksum = Inflater(), 0
    spool = tempfile.SpooledTemporaryFile(64 * limits.MEGABYTE)  # noqa: SIM115
    with archive.open(stored) as packed:
        # Small blocks, because the inflater has no bound on its output.
        while (block := packed.read(2048)) and spool.tell() <= info.file_size:
            try:
                output = inflater.inflate(block)
            except ValueError:
                break
            checksum = zlib.crc32(output, checksum)
            spool.write(output)
    if spool.tell() != info.file_size or checksum != info.CRC:
        spool.close()
        raise zipfile.BadZipFile(info.filename)
    spool.seek(0)
    return spool


def _escapes_root(path: str) -> bool:
    return bool(re.match(r"/|[A-Za-z]:/|\.\.(/|$)", posixpath.normpath(path.replace("\\", "/"))))


def _check_relative_path(raw: str) -> None:
    if _escapes_root(raw):
        raise DatasetError(
            f"The path {raw[:200]!r} leads out of the archive. "
            "Make the archive again from inside the dataset's folder."
        )


def normalize_member_name(raw: str) -> str:
    """Validate a member's path, and return it with forward slashes as printable NFC text."""
    _check_relative_path(raw)
    name = posixpath.normpath(raw.replace("\\", "/"))
    if name.count("/") > limits.MAX_DIRECTORY_DEPTH or len(name) > limits.MAX_PATH_LENGTH:
        raise DatasetError(
            f"The path starting {name[:80]!r} is over the limit of {limits.MAX_DIRECTORY_DEPTH} "
            f"folders or {limits.MAX_PATH_LENGTH:,} characters. Shorten it."
        )
    name = name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    name = re.sub(r"[\x00-\x1f\x7f]", " ", name)
    return "" if name == "." else unicodedata.normalize("NFC", name)


def _check_link(name: str, target: str) -> None:
    if _escapes_root(
        target if target[1:2] == ":" else posixpath.join(posixpath.dirname(name), target)
    ):
        raise DatasetError(
            f"The link {name[:200]!r} points out of the archive. "
            "Make the archive again with the files in place of the links (tar -h)."
        )
