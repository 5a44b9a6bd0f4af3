"""Send each image of a directory once, and complete a specimen when no more images arrive."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from classifier_core.datasets.paths import IMAGE_EXTENSION, is_system_file
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoding import decode_image, detect_file_type
from webapp.watcher.client import ApiClient, RequestRefusedError
from webapp.watcher.journal import Journal, SentFile

RETRY_SECONDS = 60
_HEADER_SIZE = 512


@dataclass
class _PendingFile:
    signature: str
    #: When this signature was first seen, on the watcher's clock: a file server's may differ.
    seen_at: float
    next_attempt_at: float
    error: str = ""


@dataclass
class DirectoryWatcher:
    directory: Path
    client: ApiClient
    journal: Journal
    #: Searched in each relative path. Its first group is the specimen's reference.
    reference_pattern: re.Pattern[str]
    settle_seconds: float
    complete_seconds: float
    #: Receives a relative path and its case, or a reference and its specimen.
    report_result: Callable[[str, dict[str, Any]], None]
    clock: Callable[[], float] = time.monotonic
    pending_files: dict[str, _PendingFile] = field(default_factory=dict)
    #: By reference, when a file of it was last pending.
    _active_at: dict[str, float] = field(default_factory=dict)

    def poll_directory(self) -> None:
        """Scan once. Raises OSError or SiteUnavailableError, after which it can be repeated."""
        scanned_at, previous_files, pending_files = self.clock(), self.pending_files, {}
        paths = {}
        for name, path, signature in self._scan_files():
            sent_file = self.journal.sent_files.get(name)
            if sent_file and sent_file.signature == signature:
                continue
            pending = previous_files.get(name)
            if not pending or pending.signature != signature:
                now = self.clock()
                pending = _PendingFile(signature, now, now + self.settle_seconds)
            paths[name], pending_files[name] = path, pending
        self.pending_files = pending_files
        busy_references = set(map(self._find_reference, paths))
        for name, path in paths.items():
            if scanned_at >= pending_files[name].next_attempt_at:
                self._try_file(name, path, pending_files[name])
        for reference in sorted(self.journal.open_references):
            if reference in busy_references:
                self._active_at[reference] = self.clock()
            # The time of the scan, because files may have arrived while others were sent.
            elif scanned_at - self._active_at.setdefault(reference, scanned_at) >= (
                self.complete_seconds
            ):
                specimens = self.client.complete_specimen(reference)
                self.journal.close_specimen(reference)
                del self._active_at[reference]
                for specimen in specimens:
                    self.report_result(reference, specimen)

    @property
    def is_finished(self) -> bool:
        """Whether every file was sent or refused, and every other specimen is complete."""
        blocked_references = set(map(self._find_reference, self.pending_files))
        return self.journal.open_references <= blocked_references and all(
            pending.error for pending in self.pending_files.values()
        )

    def _scan_files(self) -> Iterator[tuple[str, Path, str]]:
        """Yield the relative name, the path and the signature of each image file."""
        for parent, directories, files in os.walk(self.directory, onerror=_raise_error):
            directories[:] = sorted(name for name in directories if not name.startswith("."))
            for file in sorted(files):
                if is_system_file(file) or file.startswith("~"):
                    continue
                path = Path(parent, file)
                encoded_name = os.fsencode(path.relative_to(self.directory).as_posix())
                name = encoded_name.decode(errors="backslashreplace")
                with suppress(FileNotFoundError):
                    is_known = name in self.journal.sent_files
                    if is_known or IMAGE_EXTENSION.search(file) or _has_image_header(path):
                        yield name, path, _read_signature(path)

    def _find_reference(self, name: str) -> str | None:
        match = self.reference_pattern.search(name)
        return (match[1] or "") if match else None

    def _try_file(self, name: str, path: Path, pending: _PendingFile) -> None:
        try:
            self._send_file(name, path, pending)
        except (OSError, RequestRefusedError) as error:
            if str(error) != pending.error:
                print(f"{name} was not sent, and will be tried again: {error}", file=sys.stderr)
            pending.error, pending.next_attempt_at = str(error), self.clock() + RETRY_SECONDS

    def _send_file(self, name: str, path: Path, pending: _PendingFile) -> None:
        if (reference := self._find_reference(name)) is None:
            raise RequestRefusedError(f"It does not match {self.reference_pattern.pattern}.")
        content = path.read_bytes()
        if _read_signature(path) != pending.signature:
            return
        digest = hashlib.sha256(name.encode() + b"\0" + content).hexdigest()
        previous = self.journal.sent_files.get(name)
        if not previous or previous.digest != digest:
            # A writer may pause for longer than ``settle_seconds``. A file that stays unreadable
            # is sent in the end, so that its specimen records it.
            deadline = pending.seen_at + self.complete_seconds
            if self.clock() < deadline and not _is_readable(content):
                pending.next_attempt_at = deadline
                return
            if reference:
                # Before the request, so that a crash after it cannot leave the specimen open.
                self.journal.open_specimen(reference)
            case = self.client.submit_image(name.rpartition("/")[2], content, reference, digest)
            self.report_result(name, case)
        self.journal.record_file(name, SentFile(pending.signature, digest))
        del self.pending_files[name]


def _has_image_header(path: Path) -> bool:
    """Return whether ``path`` is an image without an extension, as DICOM files often are."""
    # Any other suffix, such as ".part", may mark a file that will be renamed.
    if path.suffix[1:].strip("0123456789") or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return detect_file_type(file.read(_HEADER_SIZE)) is not None
    except PermissionError:
        # Windows locks a file that is being written. As a pending file it keeps its specimen open.
        return True


def _read_signature(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}"


def _is_readable(content: bytes) -> bool:
    try:
        decode_image(content, max_frames=1)
    except UnreadableImageError:
        return False
    return True


def _raise_error(error: OSError) -> NoReturn:
    """Abort the scan: a directory that cannot be listed may hold more images of a specimen."""
    raise error
