"""Compute the descriptors for duplicate detection while the images are in memory."""

import threading

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.spectra import (
    Thumbnail,
    compute_fingerprints,
    compute_sketches,
)
from classifier_core.datasets.duplicates.thumbnail_cache import ThumbnailCache
from classifier_core.datasets.scan import Scan
from classifier_core.images.picture import Picture

_BATCH_SIZE = 32


class DescriptorBuffer:
    """Computes the sketch and fingerprint of new images in batches. Thread-safe."""

    def __init__(self) -> None:
        self.thumbnail_cache = ThumbnailCache()
        self._pending: dict[str, Thumbnail] = {}
        self._descriptors: dict[str, tuple[Array, Array]] = {}
        self._lock = threading.Lock()

    def add_image(self, image: Picture) -> None:
        thumbnail = Thumbnail.from_image(image)
        self.thumbnail_cache.add_thumbnail(image.digest, thumbnail)
        with self._lock:
            self._pending[image.digest] = thumbnail
            if len(self._pending) < _BATCH_SIZE:
                return
            batch, self._pending = self._pending, {}
        self._compute_descriptors(batch)

    def collect_descriptors(self, digests: list[str], previous: Scan) -> tuple[Array, Array]:
        """Return the sketches and fingerprints of new and earlier images, a row per digest."""
        if self._pending:
            self._compute_descriptors(self._pending)
        descriptors, self._descriptors = self._descriptors, {}
        earlier = zip(previous.sketches, previous.fingerprints, strict=True)
        descriptors.update(zip(previous.digests, earlier, strict=True))
        rows = [descriptors[digest] for digest in digests]
        return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])

    def _compute_descriptors(self, batch: dict[str, Thumbnail]) -> None:
        thumbnails = list(batch.values())
        rows = zip(compute_sketches(thumbnails), compute_fingerprints(thumbnails), strict=True)
        self._descriptors.update(dict(zip(batch, rows, strict=True)))
