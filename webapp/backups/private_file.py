"""Create a file that exists under no name until it is complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"


def create_private_file(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Open a file, readable by its owner only, that is named `path` if the block succeeds.

    Where the file system supports O_TMPFILE, even SIGKILL leaves nothing. Elsewhere the file is
    written under a name that ends in PARTIAL_SUFFIX.
    """
    if tmpfile_flag := getattr(os, "O_TMPFILE", 0):
        with suppress(OSError):
            return _link_on_success(os.open(path.parent, tmpfile_flag | os.O_RDWR, 0o600), path)
    return _rename_on_success(path)


@contextmanager
def _link_on_success(descriptor: int, path: Path) -> Iterator[IO[bytes]]:
    with os.fdopen(descriptor, "w+b") as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            # dst_dir_fd makes Python call linkat, which follows the symbolic link in /proc.
            os.link(f"/proc/self/fd/{descriptor}", path.name, dst_dir_fd=directory_descriptor)
            os.fsync(directory_descriptor)
        except FileExistsError:
            raise
        except OSError:
            file.seek(0)
            with _rename_on_success(path) as named_file:
                shutil.copyfileobj(file, named_file)
        finally:
            os.close(directory_descriptor)


@contextmanager
def _rename_on_success(path: Path) -> Iterator[IO[bytes]]:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=path.name, suffix=PARTIAL_SUFFIX)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
