"""Fingerprints stored with a model, to recognise its training images in another dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.neighbours import find_nearest_neighbours
from classifier_core.datasets.duplicates.spectra import (
    FINGERPRINT_NORM,
    Thumbnail,
    compute_fingerprints,
    reorient_fingerprints,
)
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress
from classifier_core.serialization import storable

if TYPE_CHECKING:
    from classifier_core.datasets.dataset import Item
    from classifier_core.datasets.pixels.store import PixelStore
    from classifier_core.images.picture import Picture

_MIN_SIMILARITY = 0.8
#: Ratio test: a duplicate's distance is at most this fraction of the distance to the neighbour at
#: ``_REFERENCE_RANK``. A merely similar image has many neighbours at about the same distance.
_MAX_DISTANCE_RATIO = 0.4
_REFERENCE_RANK = 3
#: EXIF orientations: a mirror, a transposition and a quarter turn. The other four differ from these
#: and from the identity by a half turn, which does not change a fingerprint.
_ORIENTATIONS = (2, 5, 6)
#: Each orientation is one more chance of a false match, so it must fit more closely.
_MIN_REORIENTED_SIMILARITY = 0.9


@storable("fingerprints")
@dataclass(frozen=True)
class Fingerprints:
    """About 100 bytes per image, from which the image cannot be reconstructed."""

    #: The first 64 bits of each pixel hash, sorted.
    hashes: Array
    #: int8 of shape (n_sets, n_frequencies): one row per duplicate set or unique image.
    vectors: Array

    @classmethod
    def from_items(
        cls, store: PixelStore, items: Sequence[Item], progress: Progress = ignore_progress
    ) -> Fingerprints:
        """Compute the fingerprints of ``items`` from their pixels, unless ``store`` has them."""
        digests = sorted({item.copy_set or item.digest: item.digest for item in items}.values())
        if all(digest in store.fingerprints for digest in digests):
            vectors = np.array([store.fingerprints[digest] for digest in digests], np.int8)
        else:
            vectors = fingerprint_images(store.load_reduced, digests, progress)
        return cls(np.unique(_truncate_digests(items)), vectors)

    def find_identical(self, items: Sequence[Item]) -> Array:
        """Return a boolean mask of the ``items`` whose pixels equal a fingerprinted image's."""
        return np.isin(_truncate_digests(items), self.hashes)

    def find_duplicates(
        self, store: PixelStore, items: Sequence[Item], progress: Progress = ignore_progress
    ) -> Array:
        """Return a boolean mask of the exact, near, mirrored and rotated copies in ``items``."""
        found = self.find_identical(items)
        if not (len(items) and len(self.vectors)):
            return found
        fingerprints = _normalize_fingerprints(
            fingerprint_images(store.load_reduced, [item.digest for item in items], progress)
        )
        stored_prints = _normalize_fingerprints(self.vectors)
        floor = 1 - (1 - _MIN_SIMILARITY) / _MAX_DISTANCE_RATIO
        searches = [(fingerprints, _MIN_SIMILARITY)]
        searches += [
            (reorient_fingerprints(fingerprints, each), _MIN_REORIENTED_SIMILARITY)
            for each in _ORIENTATIONS
        ]
        for queries, min_similarity in searches:
            distances = (
                1 - find_nearest_neighbours(queries, stored_prints, _REFERENCE_RANK + 1, floor)[1]
            )
            nearest, peer = distances[:, 0], distances[:, _REFERENCE_RANK]
            found |= nearest <= np.minimum(1 - min_similarity, _MAX_DISTANCE_RATIO * peer)
        copied = {item.copy_set for item, hit in zip(items, found, strict=True) if hit} - {None}
        return found | [item.copy_set in copied for item in items]


def _normalize_fingerprints(fingerprints: Array) -> Array:
    """Restore the norm that clipping to int8 takes from the fingerprint of a periodic image."""
    norms = np.linalg.norm(fingerprints.astype(np.float32), axis=1, keepdims=True)
    return np.rint(fingerprints * (FINGERPRINT_NORM / np.maximum(norms, 1))).astype(np.int16)


def _truncate_digests(items: Sequence[Item]) -> Array:
    return np.array([int(item.digest[:16], 16) for item in items], np.uint64)


def fingerprint_images(
    load_image: Callable[[str], Picture], digests: Sequence[str], progress: Progress
) -> Array:
    """Return the fingerprint of each of ``digests``, as int8 rows."""
    batches = map_in_threads(
        lambda part: compute_fingerprints(
            [Thumbnail.from_image(load_image(digest)) for digest in digests[part]]
        ),
        split_range(len(digests), 32),
        progress,
    )
    return np.array([row for batch in batches for row in batch], np.int8)
