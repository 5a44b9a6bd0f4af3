"""Write files so that readers and crashes see all of a file or none of it."""

import os
import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_SYNC_THREAD_COUNT = 32


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside ``path``. It replaces ``path`` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{secrets.token_hex(16)}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path | str, data: bytes) -> None:
    """Replace the content of ``path`` with ``data``, without calling fsync."""
    with replace_atomically(Path(path)) as temporary_path:
        temporary_path.write_bytes(data)


def sync_files(path: Path) -> None:
    """Call fsync on a file, or on every file under a directory."""
    paths = [path, *path.rglob("*")]
    # The file system merges concurrent fsync calls into one journal commit.
    groups = [paths[start::_SYNC_THREAD_COUNT] for start in range(_SYNC_THREAD_COUNT)]
    with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as pool:
        list(pool.map(_sync_group, filter(None, groups)))


def _sync_group(paths: list[Path]) -> None:
    for path in filter(Path.is_file, paths):
        with path.open("rb+", buffering=0) as file:
            os.fsync(file.fileno())
