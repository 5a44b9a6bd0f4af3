"""Approximate nearest-neighbour search on fingerprints, with an inverted file index."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.spectra import FINGERPRINT_NORM
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress

#: Fingerprints are clustered into cells of about this size. A query probes only its nearest cells,
#: so the search is exact up to 12,000 fingerprints and about linear in time above that.
_CELL_SIZE = 1_000
_DEFAULT_PROBE_COUNT = 12
_BLOCK_SIZE = 1_024


def find_nearest_neighbours(
    queries: Array,
    fingerprints: Array,
    neighbour_count: int,
    min_similarity: float,
    progress: Progress = ignore_progress,
    *,
    probe_count: int = _DEFAULT_PROBE_COUNT,
) -> tuple[Array, Array]:
    """Find each query's ``neighbour_count`` nearest ``fingerprints`` above ``min_similarity``.

    Both arrays have shape (n, n_frequencies). ``probe_count`` is the number of cells searched per
    query; a few suffice for nearly equal fingerprints.

    Returns
    -------
    rows, similarities : ndarray of shape (n_queries, neighbour_count)
        Most similar first, padded with row -1 and similarity 0. Similarity is the cosine.
    """
    centroids = _fit_centroids(fingerprints)
    cell_indices = _find_nearest_cells(fingerprints, centroids, 1)[:, 0]
    members = [np.flatnonzero(cell_indices == cell) for cell in range(len(centroids))]
    probed_cells = _find_nearest_cells(queries, centroids, probe_count)

    def search_cell(cell: int) -> list[tuple[Array, Array, Array]]:
        cell_queries = np.flatnonzero((probed_cells == cell).any(axis=1))
        found = []
        for part in split_range(len(members[cell]), 4 * _CELL_SIZE):
            rows = members[cell][part]
            candidates = fingerprints[rows].astype(np.float32).T
            for block in split_range(len(cell_queries), _BLOCK_SIZE):
                # Integers of this size are exact in float32, whatever the order of summation.
                products = queries[cell_queries[block]].astype(np.float32) @ candidates
                active_queries = cell_queries[block]
                for _ in range(neighbour_count):
                    best = products.argmax(axis=1)
                    values = products[np.arange(len(best)), best]
                    products[np.arange(len(best)), best] = 0
                    near = values >= min_similarity * FINGERPRINT_NORM**2
                    found.append((active_queries[near], rows[best[near]], values[near]))
                    products, active_queries = products[near], active_queries[near]
                    if not near.any():
                        break
        return found

    results = [
        piece
        for found in map_in_threads(search_cell, range(len(centroids)), progress)
        for piece in found
    ]
    rows = np.full((len(queries), neighbour_count), -1)
    similarities = np.zeros((len(queries), neighbour_count), np.float32)
    if results:
        query, row, value = map(np.concatenate, zip(*results, strict=True))
        order = np.lexsort((row, -value, query))
        query, row, value = query[order], row[order], value[order]
        rank = np.arange(len(query)) - np.searchsorted(query, query)
        top = rank < neighbour_count
        rows[query[top], rank[top]] = row[top]
        similarities[query[top], rank[top]] = value[top] / FINGERPRINT_NORM**2
    return rows, similarities


def _fit_centroids(fingerprints: Array) -> Array:
    """Run a few iterations of spherical k-means on a sample, rounding to integers."""
    n_cells = -(-len(fingerprints) // _CELL_SIZE)
    sample = fingerprints[:: max(1, len(fingerprints) // (100 * n_cells))]
    centroids = sample[:: len(sample) // n_cells][:n_cells].astype(np.float32)
    for _ in range(4 if n_cells > _DEFAULT_PROBE_COUNT else 0):
        sums = np.zeros_like(centroids)
        np.add.at(sums, _find_nearest_cells(sample, centroids, 1)[:, 0], sample)
        centroids = np.rint(
            sums * FINGERPRINT_NORM / (np.linalg.norm(sums, axis=1, keepdims=True) + 1)
        )
    return centroids


def _find_nearest_cells(fingerprints: Array, centroids: Array, count: int) -> Array:
    blocks = (
        fingerprints[block].astype(np.float32) @ centroids.T
        for block in split_range(len(fingerprints), _BLOCK_SIZE)
    )
    if count == 1:
        return np.concatenate([block.argmax(axis=1) for block in blocks])[:, None]
    return np.concatenate([np.argsort(-block, kind="stable")[:, :count].copy() for block in blocks])
