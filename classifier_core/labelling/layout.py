"""Lay images out in two dimensions by similarity, in bounded time."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernel_ridge import compute_squared_distances
from classifier_core.parallel import limit_blas_threads, map_in_threads, split_range

#: t-SNE runs on at most this many rows. Each of the others is placed beside its neighbours.
MAX_TSNE_ROWS = 6_000
_MIN_TSNE_ROWS = 4
_NEIGHBOUR_COUNT = 5
_MAX_QUADTREE_DEPTH = 12


def compute_layout(points: Array, max_tsne_rows: int = MAX_TSNE_ROWS) -> Array:
    """Return float32 positions (n_rows, 2) in the unit square, for ``points`` (n_rows, n_columns).

    Similar rows are close. Large distances, and the sizes of clusters, have no meaning.
    """
    rng = np.random.default_rng(0)
    sample_rows, other_rows = np.split(rng.permutation(len(points)), [max_tsne_rows])
    sample, positions = points[sample_rows], np.empty((len(points), 2), np.float32)
    if len(sample) < _MIN_TSNE_ROWS or not np.ptp(sample, axis=0).any():
        return rng.uniform(size=positions.shape).astype(np.float32)
    positions[sample_rows] = _run_tsne(sample)
    if len(other_rows):
        positions[other_rows] = _interpolate_positions(
            points[other_rows], sample, positions[sample_rows], rng
        )
    positions -= (positions.min(axis=0) + positions.max(axis=0)) / 2
    return positions / max(2 * float(np.abs(positions).max()), 1e-12) + np.float32(0.5)


def _run_tsne(points: Array) -> Array:
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(20, (len(points) - 1) / 3), max_iter=500, angle=0.8, random_state=0)
    with limit_blas_threads():
        return tsne.fit_transform(points)


def _interpolate_positions(
    points: Array, sample: Array, sample_positions: Array, rng: np.random.Generator
) -> Array:
    """Place each of ``points`` near the medoid of the positions of its neighbours in ``sample``."""
    from scipy.spatial import KDTree

    def find_medoids(rows: slice) -> Array:
        distances = compute_squared_distances(points[rows], sample)
        neighbours = np.argpartition(distances, _NEIGHBOUR_COUNT)[:, :_NEIGHBOUR_COUNT]
        # Their mean could fall between two clusters.
        positions = sample_positions[neighbours]
        spreads = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=3).sum(axis=2)
        return neighbours[np.arange(len(neighbours)), spreads.argmin(axis=1)]

    medoids = np.concatenate(map_in_threads(find_medoids, split_range(len(points), 1024)))
    spacings = KDTree(sample_positions).query(sample_positions, [_NEIGHBOUR_COUNT])[0]
    return sample_positions[medoids] + rng.normal(0, 0.6, (len(points), 2)) * spacings[medoids]


def order_by_detail(positions: Array) -> Array:
    """Return all rows, from coarse to fine: one for each cell of a quadtree, level by level.

    A level is in Morton order, so the rows that any viewport shows first are in few short runs.
    """
    side = 2**_MAX_QUADTREE_DEPTH
    x, y = np.clip(positions * side, 0, side - 1).astype(np.int64).T
    codes = np.zeros(len(positions), np.int64)
    for bit in range(_MAX_QUADTREE_DEPTH):
        codes |= (x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1
    levels = np.full(len(positions), _MAX_QUADTREE_DEPTH + 1)
    for level in range(_MAX_QUADTREE_DEPTH, -1, -1):
        cells = codes >> 2 * (_MAX_QUADTREE_DEPTH - level)
        levels[np.unique(cells, return_index=True)[1]] = level
    return np.lexsort((codes, levels))
