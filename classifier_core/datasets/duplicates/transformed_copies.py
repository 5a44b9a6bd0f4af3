"""Link copies that were rotated by any angle, cropped, mirrored or brightened.

Keypoints propose pairs, registration aligns them, and their fine detail confirms them. That costs
about as much as the rest of an import, so a large dataset is searched in full only if a random
sample of it holds such copies.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.keypoint_matching import Candidate, propose_pairs
from classifier_core.datasets.duplicates.keypoints import DescriptorProjection, Keypoints
from classifier_core.datasets.duplicates.registration import (
    AlignedPair,
    estimate_shift,
    refine_transform,
)
from classifier_core.datasets.duplicates.spectra import Thumbnail
from classifier_core.evaluation.groups import label_connected_groups
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress

#: The sample has this many times the square root of the image count. If a fraction f of the images
#: are copies, it holds about 200 f pairs, whatever the count.
_SAMPLE_FACTOR = 14
#: The best supported candidates of the sample are verified first, and tell whether to go on.
_PROBE_COUNT = 24
#: In a further round, keypoints that matched within a set can link that set to another.
_MAX_ROUNDS, _MIN_ROUND_GAIN = 3, 0.01
#: If fewer of the images are in a set, a further round searches only among those that are.
_MIN_LINKED_FRACTION = 0.25
#: A crop is matched in the smaller view, and its source in the larger.
_VIEW_SIDES = (54, 64)
_MIN_SIDE = 16
#: Under this side there are few independent details, and distinct cells can look alike.
_MIN_RELIABLE_SIDE = 48
#: Distinct X-rays reach a phase correlation of 0.4, and distinct small cells 0.85.
_MIN_PHASE_CORRELATION, _CLOSE_PHASE_CORRELATION, _MIN_SMALL_PHASE_CORRELATION = 0.6, 0.75, 0.88
#: Between these interior correlations, the smooth shading must be equal too.
_MIN_INTERIOR_CORRELATION, _SUFFICIENT_INTERIOR_CORRELATION = 0.25, 0.75
#: Distinct images with one mask and one caption stay under this.
_MAX_DISTINCT_INTERIOR_CORRELATION = 0.5
#: Half a level of an 8-bit image.
_MAX_SHADING_DIFFERENCE = 0.002
#: Probable copies are linked once this fraction of the images are certain ones.
_MIN_AUGMENTED_FRACTION = 0.02

Pair = tuple[int, int]


class _Evidence(IntEnum):
    NONE, PROBABLE, CERTAIN = range(3)


def link_transformed_copies(
    sets: Array, load_thumbnail: Callable[[int], Thumbnail], progress: Progress
) -> Array:
    """Return ``sets``, a set index for each image, after merging those of transformed copies."""
    search = _Search(load_thumbnail)
    rows = np.arange(len(sets))
    sample = np.random.default_rng(0).permutation(rows)[: int(_SAMPLE_FACTOR * len(rows) ** 0.5)]
    keypoints = search.extract_keypoints(sample, _VIEW_SIDES[:1])
    projection = DescriptorProjection.fit(keypoints)
    candidates = _find_subset_candidates(sample, projection.transform(keypoints), sets, seed=0)
    # A shared frame or caption gives many well-supported candidates that are not displaced.
    displaced = [each for each in candidates if np.abs(each.transform - np.eye(2, 3)).max() > 0.03]
    search.verify_candidates(candidates[:_PROBE_COUNT])
    search.verify_candidates(displaced[:_PROBE_COUNT])
    if not search.list_links(_Evidence.CERTAIN):
        return sets
    keypoints = search.extract_keypoints(
        rows, _VIEW_SIDES, projection, scale_progress(progress, 0.1, 0.3)
    )
    for index in range(_MAX_ROUNDS):
        linked_rows = np.flatnonzero(np.bincount(sets)[sets] > 1)
        if index and len(linked_rows) < _MIN_LINKED_FRACTION * len(sets):
            subset = Keypoints(keypoints.positions[linked_rows], keypoints.descriptors[linked_rows])
            candidates = _find_subset_candidates(linked_rows, subset, sets, seed=index)
        else:
            candidates = propose_pairs(keypoints, sets, seed=index)
        search.verify_candidates(
            candidates, scale_progress(progress, 1 - 0.7 / 2**index, 1 - 0.35 / 2**index)
        )
        links = search.list_links(_Evidence.CERTAIN)
        if len(links) >= _MIN_AUGMENTED_FRACTION * len(sets):
            links = search.list_links(_Evidence.PROBABLE)
        set_count, sets = len(np.unique(sets)), merge_sets(sets, links)
        if set_count - len(np.unique(sets)) < _MIN_ROUND_GAIN * len(sets):
            break
    return sets


def merge_sets(sets: Array, links: Sequence[Pair]) -> Array:
    """Return the set indices after merging the sets of the two images in each of ``links``."""
    if not links:
        return sets
    keys = [*([number] for number in sets.tolist()), *sets[np.array(links)].tolist()]
    return label_connected_groups(keys)[: len(sets)]


def has_different_interior(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether two images that look equal share only edges: a mask, a frame or a caption."""
    if min(*first.grey.shape, *second.grey.shape) < _MIN_RELIABLE_SIDE:
        return False
    shift = estimate_shift(first, second)
    transform = refine_transform(first, second, shift)
    pair = AlignedPair(first, second, shift if transform is None else transform)
    is_uncorrelated = pair.correlate_interior() < _MAX_DISTINCT_INTERIOR_CORRELATION
    return is_uncorrelated and _has_other_shading(pair)


class _Search:
    """Records the evidence for each verified pair, so that none is verified twice."""

    def __init__(self, load_thumbnail: Callable[[int], Thumbnail]) -> None:
        self._load_thumbnail = load_thumbnail
        self._evidence: dict[Pair, _Evidence] = {}

    def extract_keypoints(
        self,
        rows: Array,
        sides: Sequence[int],
        projection: DescriptorProjection | None = None,
        progress: Progress = ignore_progress,
    ) -> Keypoints:
        def extract_batch(part: slice) -> Keypoints:
            thumbnails = list(map(self._load_thumbnail, rows[part].tolist()))
            parts = [Keypoints.from_thumbnails(thumbnails, side) for side in sides]
            keypoints = Keypoints.concatenate(parts, axis=1)
            return projection.transform(keypoints) if projection else keypoints

        return Keypoints.concatenate(
            map_in_threads(extract_batch, split_range(len(rows), 32), progress)
        )

    def verify_candidates(
        self, candidates: Sequence[Candidate], progress: Progress = ignore_progress
    ) -> None:
        pending = [each for each in candidates if each[:2] not in self._evidence]
        # In this order, the pairs of one image find its thumbnail in the cache.
        pending.sort(key=lambda each: each.first)

        def verify_batch(part: slice) -> None:
            for first, second, transform in pending[part]:
                thumbnails = self._load_thumbnail(first), self._load_thumbnail(second)
                self._evidence[first, second] = _classify_evidence(*thumbnails, transform)

        map_in_threads(verify_batch, split_range(len(pending), 8), progress)

    def list_links(self, min_evidence: _Evidence) -> list[Pair]:
        return sorted(pair for pair, evidence in self._evidence.items() if evidence >= min_evidence)


def _find_subset_candidates(
    rows: Array, keypoints: Keypoints, sets: Array, seed: int
) -> list[Candidate]:
    """Return ``propose_pairs`` for the images at ``rows``, to which ``keypoints`` belong."""
    return [
        Candidate(int(rows[first]), int(rows[second]), transform)
        for first, second, transform in propose_pairs(keypoints, sets[rows], seed)
    ]


def _classify_evidence(first: Thumbnail, second: Thumbnail, estimate: Array) -> _Evidence:
    if min(*first.grey.shape, *second.grey.shape) < _MIN_SIDE:
        return _Evidence.NONE
    if (transform := refine_transform(first, second, estimate)) is None:
        return _Evidence.NONE
    pair = AlignedPair(first, second, transform)
    interior, phases = pair.correlate_interior(), pair.correlate_phases()
    if phases < _MIN_PHASE_CORRELATION or interior < _MIN_INTERIOR_CORRELATION:
        return _Evidence.NONE
    if interior >= _SUFFICIENT_INTERIOR_CORRELATION:
        is_certain = pair.side >= _MIN_RELIABLE_SIDE or phases >= _MIN_SMALL_PHASE_CORRELATION
        # A lesion or a cell on a plain background can pass for a pattern, so it remains probable.
        is_certain = is_certain and not pair.is_plain_pattern()
        return _Evidence.CERTAIN if is_certain else _Evidence.PROBABLE
    # JPEG compression replaces the detail of a plain background, so the rest must fit closely.
    is_close = interior >= _MAX_DISTINCT_INTERIOR_CORRELATION or phases >= _CLOSE_PHASE_CORRELATION
    return _Evidence.PROBABLE if is_close and not _has_other_shading(pair) else _Evidence.NONE


def _has_other_shading(pair: AlignedPair) -> bool:
    return pair.measure_shading_difference() > _MAX_SHADING_DIFFERENCE
