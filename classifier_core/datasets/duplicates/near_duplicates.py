"""Detect recompressed, resized, shifted, noisy, mirrored or rotated duplicates.

A nearest-neighbour search on fingerprints proposes pairs, and phase correlation confirms them.
transformed_copies.py then adds those that were rotated by other angles, or cropped further.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.neighbours import find_nearest_neighbours
from classifier_core.datasets.duplicates.spectra import (
    THUMBNAIL_SIDE,
    Thumbnail,
    reorient_fingerprints,
)
from classifier_core.datasets.duplicates.texture import (
    compute_texture_correlation,
    differs_only_by_noise,
    has_only_common_overlay,
)
from classifier_core.datasets.duplicates.thumbnail_cache import ThumbnailCache
from classifier_core.datasets.duplicates.transformed_copies import (
    Pair,
    has_different_interior,
    link_transformed_copies,
    merge_sets,
)
from classifier_core.images.picture import Picture
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, scale_progress

#: Minimum fingerprint similarity for a pair to be tested: always, and after a nearer neighbour was
#: rejected.
_MIN_SIMILARITY, _RETRY_SIMILARITY = 0.65, 0.8
_NEIGHBOUR_COUNT = 16
#: (max_frequency, max_cycles) of each band in which phases are correlated.
_COARSE_BAND, _FINE_BAND, _NOISE_BAND = (0.33, 24), (0.45, 24), (0.45, 100)
#: A pair needs the first correlation in the coarse band, or else the other two in the coarse and
#: fine bands. Distinct but similar cells reach 0.95 in the coarse band, and under 0.8 in the fine.
_SUFFICIENT_CORRELATION, _MIN_COARSE_CORRELATION, _MIN_FINE_CORRELATION = 0.965, 0.88, 0.85
#: JPEG compression destroys the fine band but keeps the image size, and the fingerprint stays much
#: closer to the original's than to that of the neighbour at ``_REFERENCE_RANK``.
_JPEG_MIN_CORRELATION, _JPEG_MAX_DISTANCE_RATIO, _REFERENCE_RANK = 0.78, 0.2, 9
#: A set larger than this count and this fraction of all images may consist of distinct images of
#: one plain shape, so its pairs get a stricter test.
_LARGE_SET_SIZE, _LARGE_SET_FRACTION = 5, 0.1
_MIN_NOISE_CORRELATION = 0.9
#: Plain shapes stay under this texture correlation; X-rays with noise of sigma 20 exceed it.
_MIN_TEXTURE_CORRELATION = 0.3
#: Strong noise lowers the phase agreement, but barely changes the fingerprint.
_NOISY_MIN_CORRELATION, _NOISY_MIN_SIMILARITY = 0.6, 0.95
#: EXIF orientations. The two of a pair differ by a half turn, and so give the same fingerprint.
_ORIENTATION_GROUPS = ((3,), (2, 4), (5, 7), (6, 8))
#: Each orientation adds a search and a chance of a false match, so these limits are stricter.
_REORIENTED_MIN_SIMILARITY, _REORIENTED_NEIGHBOUR_COUNT, _REORIENTED_PROBE_COUNT = 0.9, 3, 3


def find_near_duplicates(
    digests: Sequence[str],
    fingerprints: Array,
    load_image: Callable[[str], Picture],
    progress: Progress,
    thumbnail_cache: ThumbnailCache | None = None,
) -> dict[str, str]:
    """Map each digest that has a near duplicate to the first digest of its set.

    ``digests`` is sorted, and ``fingerprints`` has shape (len(digests), n_frequencies).
    ``load_image`` may return an image's ``Picture.reduced``. It is not called for a thumbnail
    that is in ``thumbnail_cache``.
    """
    rows, similarities = find_nearest_neighbours(
        fingerprints,
        fingerprints,
        _NEIGHBOUR_COUNT + 1,
        _MIN_SIMILARITY,
        scale_progress(progress, 0, 0.1),
    )

    @lru_cache(maxsize=512)
    def load_thumbnail(row: int, max_side: int) -> Thumbnail:
        cached = None
        if thumbnail_cache and max_side == THUMBNAIL_SIDE:
            cached = thumbnail_cache.load_thumbnail(digests[row])
        return cached or Thumbnail.from_image(load_image(digests[row]), max_side)

    def is_duplicate(pair: Pair, similarity: float) -> bool:
        return has_common_phases(pair, similarity) and not has_only_overlay(pair)

    def has_only_overlay(pair: Pair) -> bool:
        first, second = (load_thumbnail(row, THUMBNAIL_SIDE) for row in pair)
        return has_only_common_overlay(first, second) or has_different_interior(first, second)

    def has_common_phases(pair: Pair, similarity: float) -> bool:
        first, second = (load_thumbnail(row, THUMBNAIL_SIDE) for row in pair)
        coarse = _correlate_phases(first, second, _COARSE_BAND)
        if coarse >= _SUFFICIENT_CORRELATION or coarse < _NOISY_MIN_CORRELATION:
            return coarse >= _SUFFICIENT_CORRELATION
        if (first.width, first.height) == (second.width, second.height):
            peer = max(_MIN_SIMILARITY, *similarities[list(pair), _REFERENCE_RANK])
            if coarse >= _JPEG_MIN_CORRELATION and 1 - similarity <= _JPEG_MAX_DISTANCE_RATIO * (
                1 - peer
            ):
                return True
            is_noisy = similarity >= _NOISY_MIN_SIMILARITY and differs_only_by_noise(first, second)
            if is_noisy and _has_common_texture(first, second):
                return True
        return (
            coarse >= _MIN_COARSE_CORRELATION
            and _correlate_phases(first, second, _FINE_BAND) >= _MIN_FINE_CORRELATION
        )

    def has_common_detail(pair: Pair, similarity: float) -> bool:
        first, second = (load_thumbnail(row, 256) for row in pair)
        return _has_common_detail(first, second) and not has_only_overlay(pair)

    sets = _link_neighbours(rows, similarities, is_duplicate, scale_progress(progress, 0.1, 0.4))
    is_in_large_set = _mask_large_sets(sets)
    if is_in_large_set.any():
        rows[~is_in_large_set[:, None] | (sets[rows] != sets[:, None])] = -1
        finer = _link_neighbours(
            rows, similarities, has_common_detail, scale_progress(progress, 0.4, 0.5)
        )
        sets = np.where(is_in_large_set, len(sets) + finer, sets)
    sets = _link_reoriented(sets, fingerprints, load_thumbnail, scale_progress(progress, 0.5, 0.6))
    sets = link_transformed_copies(
        sets, lambda row: load_thumbnail(row, THUMBNAIL_SIDE), scale_progress(progress, 0.6, 1)
    )

    sizes = Counter(sets.tolist())
    first_digests: dict[int, str] = {}
    return {
        digest: first_digests.setdefault(number, digest)
        for digest, number in zip(digests, sets.tolist(), strict=True)
        if sizes[number] > 1
    }


def _link_neighbours(
    rows: Array,
    similarities: Array,
    is_duplicate: Callable[[Pair, float], bool],
    progress: Progress,
) -> Array:
    """Return a set index per image, testing its neighbours in order of rank until they fail."""
    sets = np.arange(len(rows))
    misses = np.zeros(len(rows), int)
    tested: set[Pair] = set()
    for rank in range(rows.shape[1]):
        others, similarity = rows[:, rank], similarities[:, rank]
        should_test = (misses == 0) | ((misses < 3) & (similarity >= _RETRY_SIMILARITY))
        queries = np.flatnonzero((others >= 0) & (sets != sets[others]) & should_test)
        candidates = zip(queries.tolist(), others[queries].tolist(), strict=True)
        pairs = {(min(query, other), max(query, other)): query for query, other in candidates}
        jobs = [(pair, similarity[query]) for pair, query in pairs.items() if pair not in tested]
        tested.update(pairs)
        confirmed = map_in_threads(
            lambda batch: [pair for pair, similarity in batch if is_duplicate(pair, similarity)],
            [jobs[part] for part in split_range(len(jobs), 16)],
            scale_progress(progress, 1 - 0.5**rank, 1 - 0.5 ** (rank + 1)),
        )
        sets = merge_sets(sets, [pair for batch in confirmed for pair in batch])
        misses[queries] += sets[queries] != sets[others[queries]]
    return sets


def _link_reoriented(
    sets: Array,
    fingerprints: Array,
    load_thumbnail: Callable[[int, int], Thumbnail],
    progress: Progress,
) -> Array:
    """Merge the sets whose images are equal after mirroring or rotation by right angles."""
    candidates: dict[Pair, list[int]] = defaultdict(list)
    for number, orientations in enumerate(_ORIENTATION_GROUPS):
        rows, _ = find_nearest_neighbours(
            reorient_fingerprints(fingerprints, orientations[0]),
            fingerprints,
            _REORIENTED_NEIGHBOUR_COUNT,
            _REORIENTED_MIN_SIMILARITY,
            scale_progress(progress, 0.2 * number, 0.2 * (number + 1)),
            probe_count=_REORIENTED_PROBE_COUNT,
        )
        for query, rank in np.argwhere((rows >= 0) & (sets[rows] != sets[:, None])).tolist():
            candidates[query, int(rows[query, rank])] += orientations

    def matches_any_orientation(
        pair: Pair, side: int, test: Callable[[Thumbnail, Thumbnail], bool]
    ) -> bool:
        first, second = (load_thumbnail(row, side) for row in pair)
        return any(
            test(first.apply_orientation(orientation), second) for orientation in candidates[pair]
        )

    def is_phase_correlated(first: Thumbnail, second: Thumbnail) -> bool:
        correlation = _correlate_phases(first, second, _COARSE_BAND)
        return correlation >= _SUFFICIENT_CORRELATION and not has_different_interior(first, second)

    # Most pairs are found in both directions; test only one.
    pairs = list({frozenset(pair): pair for pair in sorted(candidates, reverse=True)}.values())
    is_confirmed = map_in_threads(
        lambda pair: matches_any_orientation(pair, THUMBNAIL_SIDE, is_phase_correlated),
        pairs,
        scale_progress(progress, 0.8, 1),
    )
    links = list(compress(pairs, is_confirmed))
    is_in_large_set = _mask_large_sets(merge_sets(sets, links))
    is_confirmed = map_in_threads(
        lambda pair: (
            not is_in_large_set[pair[0]] or matches_any_orientation(pair, 256, _has_common_detail)
        ),
        links,
    )
    return merge_sets(sets, list(compress(links, is_confirmed)))


def _has_common_texture(first: Thumbnail, second: Thumbnail) -> bool:
    return compute_texture_correlation(first, second) >= _MIN_TEXTURE_CORRELATION


def _has_common_detail(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether two images have more in common than an outline: texture, or noise."""
    return (
        _has_common_texture(first, second)
        or _correlate_phases(first, second, _NOISE_BAND) >= _MIN_NOISE_CORRELATION
    )


def _correlate_phases(first: Thumbnail, second: Thumbnail, band: tuple[float, int]) -> float:
    # Imported here because loading the kernels takes longer than a small import without pairs.
    from classifier_core.datasets.duplicates.phase_correlation import compute_phase_correlation

    return compute_phase_correlation(first, second, *band)


def _mask_large_sets(sets: Array) -> Array:
    """Return a boolean mask of the images whose set exceeds both size limits."""
    return np.bincount(sets)[sets] > max(_LARGE_SET_SIZE, _LARGE_SET_FRACTION * len(sets))
