"""Row and column access to extracted features that are stored in chunks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.features.extractor import Extractor, run_extractors


@dataclass(frozen=True)
class ChunkIndex:
    """The chunk and offset of each row. A chunk maps names to (n_rows, n_features) arrays."""

    chunks: Sequence[Mapping[str, Array]]
    chunk_indices: Array
    row_offsets: Array


class Features:
    """A view of selected rows of named feature blocks, which may be memory-mapped chunks.

    ``select_rows`` copies no features, and a view can read only its own rows, so fitting cannot
    access held-out rows.
    """

    def __init__(self, sources: Sequence[ChunkIndex]) -> None:
        self._sources = sources
        self._sources_by_block = {name: source for source in sources for name in source.chunks[0]}

    @classmethod
    def from_chunks(cls, *chunks: Mapping[str, Array]) -> Features:
        """Return a view of the concatenated rows of ``chunks``."""
        sizes = [len(next(iter(chunk.values()))) for chunk in chunks]
        row_offsets = np.concatenate([np.arange(size) for size in sizes])
        return cls([ChunkIndex(chunks, np.repeat(np.arange(len(chunks)), sizes), row_offsets)])

    @classmethod
    def from_images(cls, extractors: Sequence[Extractor], images: Sequence[Image]) -> Features:
        """Extract the features of a small batch of images, in memory."""
        return cls.from_chunks(dict(ChainMap(*run_extractors(extractors, images))))

    def __len__(self) -> int:
        return len(self._sources[0].chunk_indices)

    def has_block(self, name: str) -> bool:
        return name in self._sources_by_block

    def count_columns(self, name: str) -> int:
        return int(self._sources_by_block[name].chunks[0][name].shape[1])

    def select_rows(self, rows: Array | slice) -> Features:
        return Features(
            [
                ChunkIndex(s.chunks, s.chunk_indices[rows], s.row_offsets[rows])
                for s in self._sources
            ]
        )

    def read_block(self, name: str, columns: Array | slice = slice(None)) -> Array:
        """Return a copy of ``columns`` of block ``name``, of shape (n_rows, n_columns)."""
        source = self._sources_by_block[name]
        empty = source.chunks[0][name][:0, columns]
        block = np.empty((len(self), empty.shape[1]), empty.dtype)
        for chunk in np.unique(source.chunk_indices):
            rows = np.flatnonzero(source.chunk_indices == chunk)
            values, row_offsets = source.chunks[chunk][name], source.row_offsets[rows]
            if isinstance(columns, slice):
                block[rows] = values[row_offsets, columns]
            else:
                block[rows] = values[np.ix_(row_offsets, columns)]
        return block
