"""Encrypt backups in the age format. The server needs only public keys."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from classifier_core.errors import PatchlensError
from webapp.backups.private_file import create_private_file

HEADER = b"age-encryption.org/v1"


def generate_key_file(path: Path) -> str:
    """Write a new private key to ``path``, and return its public key."""
    from pyrage import x25519

    if path.exists():
        raise PatchlensError(f"{path} exists already. Choose a new name.")
    identity = x25519.Identity.generate()
    with create_private_file(path) as file:
        file.write(f"# public key: {identity.to_public()}\n{identity}\n".encode())
    return str(identity.to_public())


@contextmanager
def open_encrypting_stream(file: IO[bytes], public_keys: Sequence[str]) -> Iterator[Any]:
    """Yield an unseekable stream that writes to ``file``. No plaintext reaches the disk."""
    import pyrage

    try:
        recipients = [pyrage.x25519.Recipient.from_str(key) for key in public_keys]
    except pyrage.RecipientError:
        raise PatchlensError(
            "PATCHLENS_BACKUP_PUBLIC_KEYS holds a key that fails its checksum. Copy it again."
        ) from None
    read_descriptor, write_descriptor = os.pipe()

    def encrypt_pipe() -> None:
        with os.fdopen(read_descriptor, "rb") as reader, _raise_write_errors(file) as output:
            pyrage.encrypt_io(reader, output, recipients)

    # pyrage pulls from a reader, and zipfile pushes to a writer.
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(encrypt_pipe)
        try:
            with os.fdopen(write_descriptor, "wb") as writer:
                # Without `tell`, which on Windows makes a pipe look seekable.
                yield SimpleNamespace(write=writer.write, flush=writer.flush)
        finally:
            future.result()  # its error is the cause of a broken pipe


def decrypt_stream(source: IO[bytes], output: IO[bytes], key_path: Path) -> None:
    """Raise ValueError if ``source`` is corrupt, or no key in ``key_path`` decrypts it."""
    import pyrage

    try:
        lines = map(str.strip, key_path.read_text(encoding="utf-8").splitlines())
        keys = [line for line in lines if line and not line.startswith("#")]
        identities = [pyrage.x25519.Identity.from_str(key) for key in keys]
    except (OSError, UnicodeDecodeError, pyrage.IdentityError):
        raise PatchlensError(f"--key={key_path} is not a readable age private key.") from None
    with _raise_write_errors(output) as writer:
        try:
            pyrage.decrypt_io(source, writer, identities)
        except (pyrage.DecryptError, OSError) as error:
            raise ValueError("The stream cannot be decrypted.") from error


@contextmanager
def _raise_write_errors(file: IO[bytes]) -> Iterator[Any]:
    """Yield a writer for ``file``, and raise its first error.

    pyrage replaces such an error with one that has no errno, or drops it for the last block.
    """
    errors: list[OSError] = []

    def write_block(block: bytes) -> int:
        try:
            return file.write(block)
        except OSError as error:
            errors.append(error)
            raise

    try:
        yield SimpleNamespace(write=write_block, flush=lambda: None)
    finally:
        if errors:
            raise errors[0]
