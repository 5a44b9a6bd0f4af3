"""Propose pairs of images whose matching keypoints agree on a rotation, a zoom and a shift."""

from typing import NamedTuple

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.keypoints import (
    EVEN_DIMENSIONS,
    Keypoints,
)
from classifier_core.parallel import map_in_threads, split_range

#: Descriptors are clustered into cells, and compared within each of their two nearest cells.
_CELL_SIZE, _MAX_CELL_SIZE = 200, 3_000
_PAIRS_PER_IMAGE = 4
#: A pair's best matches, and the distance at which one agrees with a transform.
_MATCH_COUNT, _TOLERANCE = 12, 0.029
#: More keypoints give more chance agreements, so the inliers needed grow with their number.
_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION = 4, 1 / 8
_MAX_ZOOM, _MAX_SHIFT = 1.5, 0.25


class Candidate(NamedTuple):
    first: int
    second: int
    #: (2, 3): maps (x, y, 1) in the first image to the second, both spanning -0.5 to 0.5.
    transform: Array


def propose_pairs(keypoints: Keypoints, sets: Array, seed: int) -> list[Candidate]:
    """Return candidate copies among images of different ``sets``, the best supported first."""
    pairs = _select_pairs_by_votes(keypoints.descriptors, sets, seed)
    results = map_in_threads(
        lambda rows: _fit_transforms(keypoints, pairs[rows]), split_range(len(pairs), 256)
    )
    found = [each for result in results for each in result]
    return [candidate for _, candidate in sorted(found, key=lambda each: -each[0])]


def _select_pairs_by_votes(descriptors: Array, sets: Array, seed: int) -> Array:
    """Return (n_pairs, 2): for each image, the images that hold most of its nearest keypoints."""
    rows = descriptors.reshape(-1, descriptors.shape[-1])
    keypoint_count = descriptors.shape[1]
    row_sets = np.repeat(sets, keypoint_count)

    def search_cell(members: Array) -> tuple[Array, Array, Array]:
        even, odd = np.hsplit(rows[members], [EVEN_DIMENSIONS])
        # Multiplying by a copy avoids numpy's slow path for a product with its own transpose.
        similarities = np.abs(odd @ odd.T.copy())
        similarities += even @ even.T.copy()
        similarities[row_sets[members, None] == row_sets[members]] = 0
        nearest = similarities.argmax(axis=1)
        return members, members[nearest], similarities[np.arange(len(members)), nearest]

    results = map_in_threads(search_cell, _cluster_rows(rows[:, :EVEN_DIMENSIONS], seed))
    queries, matches, similarities = map(np.concatenate, zip(*results, strict=True))
    images = np.sort(np.column_stack([queries, matches]) // keypoint_count, axis=1)
    keys, indices = np.unique(images[:, 0] * len(sets) + images[:, 1], return_inverse=True)
    # The power lets one close match outvote several loose ones.
    votes = np.bincount(indices, similarities**6)
    pairs = np.column_stack(np.divmod(keys, len(sets)))[np.argsort(-votes, kind="stable")]
    pairs = pairs[sets[pairs[:, 0]] != sets[pairs[:, 1]]]
    order = np.argsort(pairs.ravel(), kind="stable")
    ordered = pairs.ravel()[order]
    ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return pairs[np.unique(order[ranks < _PAIRS_PER_IMAGE] // 2)]


def _cluster_rows(rows: Array, seed: int) -> list[Array]:
    """Return the row indices of each cell. Cells grow with the square root of a large count."""
    cell_count = min(len(rows) // _CELL_SIZE, int(2 * len(rows) ** 0.5))
    if len(rows) <= _MAX_CELL_SIZE:
        return [np.arange(len(rows))]
    sample = rows[np.random.default_rng(seed).permutation(len(rows))[: 30 * cell_count]]
    centroids = sample[:cell_count].copy()
    for _ in range(3):
        np.add.at(centroids, (sample @ centroids.T).argmax(axis=1), sample)
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True) + 1e-9

    def find_cells(block: slice) -> Array:
        scores = rows[block] @ centroids.T
        nearest = scores.argmax(axis=1)
        scores[np.arange(len(scores)), nearest] = -np.inf
        return np.column_stack([nearest, scores.argmax(axis=1)])

    cells = np.concatenate(map_in_threads(find_cells, split_range(len(rows), 2_048))).ravel()
    members = np.split(np.argsort(cells, kind="stable") // 2, np.cumsum(np.bincount(cells)))
    return [each[part] for each in members for part in split_range(len(each), _MAX_CELL_SIZE)]


def _fit_transforms(keypoints: Keypoints, pairs: Array) -> list[tuple[int, Candidate]]:
    """Return the best transform of each pair that has one, with its number of inliers."""
    first, second = (keypoints.descriptors[rows] for rows in pairs.T)
    even, odd = (
        first[..., part] @ second[..., part].swapaxes(1, 2)
        for part in (slice(EVEN_DIMENSIONS), slice(EVEN_DIMENSIONS, None))
    )
    min_count = max(_MIN_INLIER_COUNT, _MIN_INLIER_FRACTION * first.shape[1])
    results: dict[int, tuple[int, Candidate]] = {}
    for mirror_sign in (1, -1):
        similarities = even + mirror_sign * odd
        matches = similarities.argmax(axis=2)
        scores = np.take_along_axis(similarities, matches[..., None], axis=2)[..., 0]
        best = np.argsort(-scores)[:, :_MATCH_COUNT]
        sources = keypoints.positions[pairs[:, :1], best]
        sources.imag *= mirror_sign
        targets = keypoints.positions[pairs[:, 1:], np.take_along_axis(matches, best, axis=1)]
        inliers = _find_inliers(sources, targets)
        counts = inliers.sum(axis=1).tolist()
        for row in np.flatnonzero(inliers.sum(axis=1) >= min_count).tolist():
            if row not in results or counts[row] > results[row][0]:
                transform = _fit_similarity(sources[row, inliers[row]], targets[row, inliers[row]])
                transform[:, 1] *= mirror_sign
                first_row, second_row = pairs[row].tolist()
                results[row] = counts[row], Candidate(first_row, second_row, transform)
    return list(results.values())


def _find_inliers(sources: Array, targets: Array) -> Array:
    """Try the transform through every two of the best matches, and mask the most inliers.

    All arrays have the shape (n_pairs, _MATCH_COUNT). Points are complex.
    """
    start, end = np.triu_indices(_MATCH_COUNT * 2 // 3, 1)
    baselines = sources[:, end] - sources[:, start]
    factors = (targets[:, end] - targets[:, start]) / (baselines + 1e-9)
    shifts = targets[:, start] - factors * sources[:, start]
    errors = np.abs(factors[..., None] * sources[:, None] + shifts[..., None] - targets[:, None])
    zooms = np.abs(factors)
    is_plausible = (zooms > 1 / _MAX_ZOOM) & (zooms < _MAX_ZOOM) & (np.abs(shifts) < _MAX_SHIFT)
    # One blob can be a keypoint in several views, and two such matches determine no rotation.
    is_plausible &= np.abs(baselines) > 3 * _TOLERANCE
    is_inlier = (errors < _TOLERANCE) & is_plausible[..., None]
    return is_inlier[np.arange(len(sources)), is_inlier.sum(axis=2).argmax(axis=1)]


def _fit_similarity(sources: Array, targets: Array) -> Array:
    """Return the least-squares rotation, zoom and shift between complex points, as (2, 3)."""
    centred = sources - sources.mean()
    factor = np.vdot(centred, targets) / np.vdot(centred, centred)
    columns = np.array([factor, 1j * factor, targets.mean() - factor * sources.mean()])
    return np.array([columns.real, columns.imag], float)
