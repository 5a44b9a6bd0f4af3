"""Write and read the backup archive.

It is a zip of `database.jsonl`, the data directory under `files/`, and a manifest. Format 2 adds
to the manifest each member's SHA-256 and each table's highest id. Format 1 has only zip's CRCs.
"""

import hashlib
import itertools
import json
import os
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from pydantic import BaseModel, Field

from classifier_core.errors import PatchlensError
from webapp.backups import encryption
from webapp.environment import SECRET_FILE

FORMAT = 2
MANIFEST, DATABASE, FILES = "patchlens-backup.json", "database.jsonl", "files"
NEWER_RELEASE_MESSAGE = "This backup is from a newer release. Upgrade Patchlens first."
CHUNK_BYTES = 2**20
#: Zip's structures, reduced to: signature and member count; flags and CRC.
_END_RECORD = struct.Struct("<4s6xH10x")
_LOCAL_HEADER = struct.Struct("<6xH6xI")
_CRC_FOLLOWS_DATA_FLAG = 0x08


class Manifest(BaseModel):
    format: int
    #: The latest migration of each app.
    migrations: dict[str, str] = Field(alias="schema")
    #: SHA-256 by member name, for every member but the manifest.
    checksums: dict[str, str] = {}
    #: The highest assigned id, by table name.
    high_water_marks: dict[str, int] = {}
    #: The stored files that were missing or corrupt when the backup was written.
    problems: list[str] = []
    #: An admin disabled downloads of the pretrained weights. `backbones/` itself is not archived.
    downloads_disabled: bool = False


class DamagedBackupError(PatchlensError):
    """A backup cannot be restored."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is damaged, or is not a Patchlens backup: {reason}. "
            "Nothing was restored. Use another copy."
        )


def write_member(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> str:
    """Add a member to `archive` and return its SHA-256. Stored files are already compressed."""
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_STORED if name.startswith(FILES) else zipfile.ZIP_DEFLATED
    checksum = hashlib.sha256()
    with archive.open(member, "w", force_zip64=True) as output:
        for chunk in chunks:
            checksum.update(chunk)
            output.write(chunk)
    return checksum.hexdigest()


def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


def extract_backup(path: Path, output_directory: Path, key_path: Path | None = None) -> Manifest:
    """Extract every member durably, and raise DamagedBackupError unless all of them verify."""
    with _open_archive(path, key_path, output_directory) as (archive, manifest):
        for member in archive.infolist():
            chunks = _read_member(path, archive, member, manifest)
            _extract_member(member, chunks, output_directory)
    return manifest


def verify_members(path: Path, key_path: Path | None, temporary_directory: Path) -> Manifest:
    """Make the checks of ``extract_backup``, without extracting."""
    with _open_archive(path, key_path, temporary_directory) as (archive, manifest):
        for member in archive.infolist():
            for _ in _read_member(path, archive, member, manifest):
                pass
    return manifest


@contextmanager
def _open_archive(
    path: Path, key_path: Path | None, temporary_directory: Path
) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    with _open_decrypted(path, key_path, temporary_directory) as file:
        with report_damage(path, "its zip directory cannot be read"):
            archive = zipfile.ZipFile(file)
        manifest = _read_manifest(path, archive)
        _check_member_names(path, archive, manifest)
        if manifest.format == 1:
            _check_zip_directory(path, file, archive.infolist())
        yield archive, manifest


@contextmanager
def _open_decrypted(
    path: Path, key_path: Path | None, temporary_directory: Path
) -> Iterator[IO[bytes]]:
    """Yield the zip. An encrypted one is decrypted to an unnamed file, since zipfile seeks."""
    with path.open("rb") as file:
        if not file.peek().startswith(encryption.HEADER):
            yield file
            return
        if key_path is None:
            raise PatchlensError(f"{path} is encrypted. Give its private key with --key FILE.")
        with tempfile.TemporaryFile(dir=temporary_directory) as decrypted_file:
            try:
                encryption.decrypt_stream(file, decrypted_file, key_path)
            except ValueError:
                raise PatchlensError(
                    f"{path} cannot be decrypted: {key_path} is not its key, or it is damaged."
                ) from None
            yield decrypted_file


@contextmanager
def report_damage(path: Path, reason: str) -> Iterator[None]:
    """Convert errors to DamagedBackupError: parsers raise nearly any type for corrupt input."""
    try:
        yield
    except Exception as error:
        raise DamagedBackupError(path, reason) from error


def _read_manifest(path: Path, archive: zipfile.ZipFile) -> Manifest:
    with report_damage(path, f"{MANIFEST!r} is missing or corrupt"):
        document = json.loads(archive.read(MANIFEST))
        if document["format"] <= FORMAT:
            return Manifest.model_validate(document)
    raise PatchlensError(NEWER_RELEASE_MESSAGE)


def _check_member_names(path: Path, archive: zipfile.ZipFile, manifest: Manifest) -> None:
    names = set(archive.namelist()) - {MANIFEST}
    if missing_names := {DATABASE, f"{FILES}/{SECRET_FILE}", *manifest.checksums} - names:
        raise DamagedBackupError(path, f"{min(missing_names)!r} is missing")
    for name in sorted(names - {DATABASE}):
        is_listed = manifest.format == 1 or name in manifest.checksums or name.endswith("/")
        is_contained = ".." not in PureWindowsPath(name).parts and name.startswith(f"{FILES}/")
        if not (is_listed and is_contained):
            raise DamagedBackupError(path, f"{name!r} does not belong in it")


def _check_zip_directory(path: Path, file: IO[bytes], members: list[zipfile.ZipInfo]) -> None:
    """Detect the damage that `zipfile` accepts, in a backup that has no checksums of its own.

    A corrupt length hides the following members, and a zeroed entry reads as an empty file.
    """
    file.seek(-_END_RECORD.size, os.SEEK_END)
    signature, expected_count = _END_RECORD.unpack(file.read())
    if signature == b"PK\x05\x06" and expected_count not in (len(members), 0xFFFF):
        raise DamagedBackupError(
            path, f"its zip directory lists {len(members)} of {expected_count} members"
        )
    for member in members:
        with report_damage(path, f"{member.filename!r} has a corrupt header"):
            file.seek(member.header_offset)
            flags, crc = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            if crc != member.CRC and not flags & _CRC_FOLLOWS_DATA_FLAG:
                raise zipfile.BadZipFile


def _read_member(
    path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo, manifest: Manifest
) -> Iterator[bytes]:
    """Yield the member's chunks, then verify them. A consumer's error is not reported as damage."""
    checksum = hashlib.sha256()
    with (
        report_damage(path, f"{member.filename!r} fails its checksum"),
        archive.open(member) as source,
    ):
        for chunk in read_chunks(source):
            checksum.update(chunk)
            yield chunk
        if manifest.checksums.get(member.filename, checksum.hexdigest()) != checksum.hexdigest():
            raise zipfile.BadZipFile


def _extract_member(
    member: zipfile.ZipInfo, chunks: Iterator[bytes], output_directory: Path
) -> None:
    target = output_directory.joinpath(*PurePosixPath(member.filename).parts)
    # Reading starts by comparing the member's two copies of its name.
    first_chunk = next(chunks, b"")
    if member.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as output:
        output.writelines(itertools.chain([first_chunk], chunks))
        output.flush()
        os.fsync(output.fileno())
