"""Merge images into groups through the keys that they share."""

from collections.abc import Hashable, Iterable

import numpy as np

from classifier_core.arrays import Array


def label_connected_groups(keys_by_row: Iterable[Iterable[Hashable]]) -> Array:
    """Label the connected components of rows, where rows with a common key are connected.

    Returns
    -------
    groups : int64 array of shape (n_rows,)
        Numbered from 0, in the order of each group's first row.
    """
    # Imported here, so that the web process and `predict` do not load scipy.sparse at start-up.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    # Each row has an edge to the first row of each of its keys.
    first_rows: dict[Hashable, int] = {}
    neighbours: list[int] = []
    offsets = [0]
    for row, keys in enumerate(keys_by_row):
        for key in keys:
            neighbours.append(first_rows.setdefault(key, row))
        offsets.append(len(neighbours))
    row_count = len(offsets) - 1
    graph = csr_array((np.ones(len(neighbours)), neighbours, offsets), (row_count, row_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)
