"""The dot products of the training rows, which all folds and machines of an SVM share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.kernels import (
    Kernel,
    add_weighted_kernel_rows,
    fill_kernel_block,
    fill_kernel_tile,
)
from classifier_core.jit import compile_kernel
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress

#: At this size the matrix takes 1.6 GB. With more rows, its tiles are computed when needed.
MAX_STORED_ROWS = 20_000
_TILE_SIZE = 1024


class Gram(ABC):
    """The float32 dot products of all pairs of rows, from which kernel values are derived."""

    @abstractmethod
    def compute_kernel_block(self, kernel: Kernel, rows: Array) -> Array:
        """Return the kernel matrix (m, m) of the m sorted row indices ``rows``."""

    @abstractmethod
    def compute_weighted_sums(
        self, kernel: Kernel, rows: Array, weights: Array, progress: Progress = ignore_progress
    ) -> Array:
        """Return ``weights @ kernel(rows, all rows)``, (k, n), for ``weights`` (k, len(rows))."""


def build_gram(X: Array, progress: Progress = ignore_progress) -> Gram:
    """Return the Gram matrix of the C-contiguous float32 ``X`` (n_rows, n_features)."""
    if len(X) > MAX_STORED_ROWS:
        return LazyGram(X, np.einsum("ij,ij->i", X, X))
    products = _compute_dot_products(X, progress)
    # With other norms, rounding would give a row a distance from itself.
    return StoredGram(products, products.diagonal().copy())


@dataclass(frozen=True)
class StoredGram(Gram):
    products: Array
    #: The squared norm of each row.
    norms: Array

    def apply_kernel(self, kernel: Kernel) -> StoredGram:
        """Return the Gram matrix in ``kernel``'s feature space, for use with the identity."""
        values = np.empty_like(self.products)

        def fill_rows(rows: slice) -> None:
            _fill_tile(kernel, self.products[rows], self.norms[rows], self.norms, values[rows])

        map_in_threads(fill_rows, split_range(len(values), _TILE_SIZE))
        return StoredGram(values, values.diagonal().copy())

    def compute_kernel_block(self, kernel: Kernel, rows: Array) -> Array:
        block = np.empty((len(rows), len(rows)), np.float32)
        fill_kernel_block(
            self.products, self.norms, rows, kernel.degree, np.float32(kernel.gamma), block
        )
        return block

    def compute_weighted_sums(
        self, kernel: Kernel, rows: Array, weights: Array, progress: Progress = ignore_progress
    ) -> Array:
        sums = np.zeros((len(weights), len(self.norms)), np.float32)
        gamma = np.float32(kernel.gamma)
        for tile in split_range(len(rows), _TILE_SIZE):
            tile_weights = np.ascontiguousarray(weights[:, tile], np.float32)
            add_weighted_kernel_rows(
                self.products, self.norms, rows[tile], kernel.degree, gamma, tile_weights, sums
            )
            progress(tile.stop / len(rows))
        return sums


@dataclass(frozen=True)
class LazyGram(Gram):
    """Stores only the rows, so that memory is linear in their number."""

    X: Array
    norms: Array

    def select_rows(self, rows: Array) -> LazyGram:
        return LazyGram(self.X[rows], self.norms[rows])

    def compute_kernel_block(self, kernel: Kernel, rows: Array) -> Array:
        block, norms = _compute_dot_products(self.X[rows], ignore_progress), self.norms[rows]
        np.fill_diagonal(block, norms)
        for tile in split_range(len(rows), _TILE_SIZE // 16):
            _fill_tile(kernel, block[tile].copy(), norms[tile], norms, block[tile])
        return block

    def compute_weighted_sums(
        self, kernel: Kernel, rows: Array, weights: Array, progress: Progress = ignore_progress
    ) -> Array:
        sums = np.zeros((len(weights), len(self.X)), np.float32)
        for tile in split_range(len(rows), _TILE_SIZE):
            tile_rows, tile_weights = rows[tile], weights[:, tile].astype(np.float32)
            vectors, norms = self.X[tile_rows], self.norms[tile_rows]
            for columns in split_range(len(self.X), _TILE_SIZE):
                products = vectors @ self.X[columns].T
                diagonal = np.flatnonzero((columns.start <= tile_rows) & (tile_rows < columns.stop))
                products[diagonal, tile_rows[diagonal] - columns.start] = norms[diagonal]
                values = np.empty_like(products)
                _fill_tile(kernel, products, norms, self.norms[columns], values)
                sums[:, columns] += tile_weights @ values
            progress(tile.stop / len(rows))
        return sums


def _fill_tile(kernel: Kernel, products: Array, row_norms: Array, norms: Array, out: Array) -> None:
    fill_kernel_tile(products, row_norms, norms, kernel.degree, np.float32(kernel.gamma), out)


def _compute_dot_products(X: Array, progress: Progress) -> Array:
    products = np.empty((len(X), len(X)), np.float32)

    def fill_tile(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        np.matmul(X[rows], X[columns].T, out=products[rows, columns])
        if rows != columns:
            _copy_transposed_tile(products, rows.start, rows.stop, columns.start, columns.stop)

    ranges = split_range(len(X), _TILE_SIZE)
    map_in_threads(
        fill_tile, [(a, b) for a in ranges for b in ranges if a.start <= b.start], progress
    )
    return products


@compile_kernel()
def _copy_transposed_tile(matrix: Array, top: int, bottom: int, left: int, right: int) -> None:
    # Copy in bands of 64 rows, so that the source rows stay in the CPU cache.
    for band in range(top, bottom, 64):
        for column in range(left, right):
            target = matrix[column, band : min(band + 64, bottom)]
            source = matrix[band : min(band + 64, bottom), column]
            for t in range(len(target)):
                target[t] = source[t]
