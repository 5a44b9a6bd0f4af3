"""Keep an import's thumbnails, so that the search for duplicates decodes no image again."""

import threading
import weakref
from tempfile import SpooledTemporaryFile

import numpy as np

from classifier_core import limits
from classifier_core.datasets.duplicates.spectra import Thumbnail

_MAX_MEMORY_BYTES, _MAX_BYTES = 8 * limits.MEGABYTE, 512 * limits.MEGABYTE


class ThumbnailCache:
    """Exact copies of thumbnails, up to ``max_bytes``. Thread-safe.

    They are in an anonymous temporary file, which is deleted with this object or its process.
    """

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._file = SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0
        #: By digest: the offset, the thumbnail's shape, and the original's width and height.
        self._entries: dict[str, tuple[int, tuple[int, ...], int, int]] = {}
        self._lock = threading.Lock()

    def add_thumbnail(self, digest: str, thumbnail: Thumbnail) -> None:
        grey = thumbnail.grey
        with self._lock:
            if self._size + grey.nbytes <= self._max_bytes:
                self._file.seek(self._size)
                self._file.write(grey.tobytes())
                self._entries[digest] = self._size, grey.shape, thumbnail.width, thumbnail.height
                self._size += grey.nbytes

    def load_thumbnail(self, digest: str) -> Thumbnail | None:
        """Return the thumbnail, or None if it was not added or exceeded ``max_bytes``."""
        if digest not in self._entries:
            return None
        offset, shape, width, height = self._entries[digest]
        grey = np.empty(shape, np.float32)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(grey.data.cast("B"))
        return Thumbnail(grey, width, height)
