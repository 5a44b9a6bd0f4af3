"""Cache files with a CRC-32 prefix, so that a truncated or corrupt one is rebuilt."""

import zlib
from pathlib import Path

from classifier_core.atomic_write import write_atomically

_CHECKSUM_BYTES = 4


def read_cache_file(path: Path) -> bytes | None:
    """Return the payload of `path`, or None if the file is missing or fails its checksum."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    payload = content[_CHECKSUM_BYTES:]
    return payload if payload and content.startswith(_compute_checksum(payload)) else None


def write_cache_file(path: Path, payload: bytes) -> None:
    write_atomically(path, _compute_checksum(payload) + payload)


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES, "little")
