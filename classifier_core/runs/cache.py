"""The on-disk feature cache, keyed by image content, settings and extractor code."""

import hashlib
import mmap
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from classifier_core.archive import npy_header_lock
from classifier_core.arrays import Array
from classifier_core.atomic_write import sync_files
from classifier_core.datasets.dataset import Item
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.features.code_hash import compute_code_hash
from classifier_core.features.extractor import Extractor, run_extractors
from classifier_core.features.table import ChunkIndex, Features
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress

CHUNK_IMAGES = 1024
#: The limits on one thread's batch. With fewer images, threads contend for the GIL.
_BATCH_IMAGES, _BATCH_PIXELS = 32, 8_000_000
_MIN_BATCH_IMAGES = 4
#: Features used more recently than this may be in use by a running step.
_GRACE_PERIOD_SECONDS = 6 * 3600
_CHECKSUM_FILE = "checksum"


class _Chunk(Mapping[str, Array]):
    """A directory of feature blocks, memory-mapped on each read so that no file stays open."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.digests = (directory / "digests").read_text().split()
        self._names = (directory / "blocks").read_text().splitlines()

    @staticmethod
    def write(
        parent_directory: Path, digests: Sequence[str], batches: Sequence[Mapping[str, Array]]
    ) -> None:
        name = uuid4().hex
        partial = parent_directory / f"partial-{name}"
        partial.mkdir(parents=True)
        try:
            (partial / "digests").write_text("\n".join(digests))
            (partial / "blocks").write_text("\n".join(batches[0]))
            for index, block in enumerate(batches[0]):
                np.save(partial / f"{index}.npy", np.concatenate([b[block] for b in batches]))
            (partial / _CHECKSUM_FILE).write_bytes(_compute_checksum(partial))
            # Sync before renaming, or a power failure could leave a named chunk full of zeros.
            sync_files(partial)
            partial.rename(parent_directory / f"chunk-{name}")
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def __getitem__(self, name: str) -> Array:
        path = self.directory / f"{self._names.index(name)}.npy"
        shape, dtype, offset, strides = _read_layout(path)
        with path.open("rb", buffering=0) as file:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(shape, dtype, buffer, offset, strides)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@lru_cache(maxsize=4096)
def _read_layout(path: Path) -> tuple[tuple[int, ...], np.dtype[Any], int, tuple[int, ...]]:
    """Return a block's shape, dtype, offset and strides. A run reads it thousands of times."""
    with npy_header_lock:
        block = np.load(path, mmap_mode="r")
    return block.shape, block.dtype, block.offset, block.strides


def _compute_checksum(directory: Path) -> bytes:
    """Return the CRC-32 of the names and contents of a chunk's files, in hexadecimal."""
    checksum = 0
    for path in sorted(directory.iterdir()):
        if path.name != _CHECKSUM_FILE:
            checksum = zlib.crc32(path.name.encode(), checksum)
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    checksum = zlib.crc32(block, checksum)
    return b"%08x" % checksum


@lru_cache(maxsize=4096)
def _verify_chunk(directory: Path, file_states: frozenset[tuple[int, int, int]]) -> bool:
    """`file_states` is only a memoization key: a process reads an unchanged chunk once."""
    return _compute_checksum(directory) == (directory / _CHECKSUM_FILE).read_bytes()


def _open_chunks(parent_directory: Path) -> Iterator[_Chunk]:
    """Yield the intact chunks, and delete the others so that their rows are extracted again."""
    for directory in parent_directory.glob("chunk-*"):
        with suppress(FileNotFoundError):
            stats = map(Path.stat, directory.iterdir())
            file_states = frozenset((s.st_ino, s.st_size, s.st_ctime_ns) for s in stats)
            if _verify_chunk(directory, file_states):
                yield _Chunk(directory)
                continue
        shutil.rmtree(directory, ignore_errors=True)


class FeatureCache:
    """Safe for concurrent processes: chunks are created atomically and are immutable."""

    def __init__(self, directory: Path, store: PixelStore, preprocessor: Preprocessor) -> None:
        self._directory, self._store, self._preprocessor = directory, store, preprocessor

    def load_or_extract(
        self,
        extractors: Sequence[Extractor],
        items: Sequence[Item],
        progress: Progress = ignore_progress,
    ) -> Features:
        """Return the features of ``items``, extracting and storing those that are not cached."""
        indexes = [self._build_index(extractor) for extractor in extractors]
        missing = [
            item
            for digest, item in {item.digest: item for item in items}.items()
            if any(digest not in index for index in indexes)
        ]
        needed = [
            extractor
            for extractor, index in zip(extractors, indexes, strict=True)
            if any(item.digest not in index for item in missing)
        ]
        for rows in split_range(len(missing), CHUNK_IMAGES):
            chunk_progress = scale_progress(
                progress, rows.start / len(missing), rows.stop / len(missing)
            )
            self._extract_chunk(needed, missing[rows], chunk_progress)
        if missing:
            indexes = [self._build_index(extractor) for extractor in extractors]
        return Features([_build_source(index, items) for index in indexes])

    def _get_extractor_directory(self, extractor: Extractor) -> Path:
        key = f"{extractor.key} {self._preprocessor.key} {compute_code_hash(type(extractor))}"
        return self._directory / hashlib.sha256(key.encode()).hexdigest()[:24]

    def _build_index(self, extractor: Extractor) -> dict[str, tuple[_Chunk, int]]:
        """Map each cached image's digest to its chunk and its row in that chunk."""
        extractor_directory = self._get_extractor_directory(extractor)
        with suppress(FileNotFoundError):
            os.utime(extractor_directory)
        return {
            digest: (chunk, position)
            for chunk in _open_chunks(extractor_directory)
            for position, digest in enumerate(chunk.digests)
        }

    def _extract_chunk(
        self, extractors: Sequence[Extractor], items: Sequence[Item], progress: Progress
    ) -> None:
        digests = [item.digest for item in items]

        def extract_batch(rows: slice) -> list[dict[str, Array]]:
            images = [self._preprocessor.load_pixels(self._store, d) for d in digests[rows]]
            return run_extractors(extractors, images)

        max_batch_size = _BATCH_PIXELS // max(item.width * item.height for item in items)
        batches = _split_batches(len(items), max(1, min(_BATCH_IMAGES, max_batch_size)))
        extracted = map_in_threads(extract_batch, batches, progress)
        for extractor, blocks in zip(extractors, zip(*extracted, strict=True), strict=True):
            _Chunk.write(self._get_extractor_directory(extractor), digests, blocks)


def _split_batches(count: int, size: int) -> list[slice]:
    """Like ``split_range``, but the last batches are smaller, so that threads finish together."""
    batches, start = [], 0
    while start < count:
        stop = start + min(size, max(_MIN_BATCH_IMAGES, (count - start) // 4))
        batches.append(slice(start, min(stop, count)))
        start = stop
    return batches


def _build_source(index: Mapping[str, tuple[_Chunk, int]], items: Sequence[Item]) -> ChunkIndex:
    locations = [index[item.digest] for item in items]
    chunks = {chunk.directory: chunk for chunk, _ in locations}
    chunk_indices = {directory: position for position, directory in enumerate(chunks)}
    return ChunkIndex(
        list(chunks.values()),
        np.array([chunk_indices[chunk.directory] for chunk, _ in locations]),
        np.array([position for _, position in locations]),
    )


def prune_cache(directories: Iterable[Path], max_bytes: int) -> None:
    """Delete the least recently used features until ``directories`` fit in ``max_bytes``."""
    paths = [path for directory in directories for path in directory.glob("*") if path.is_dir()]
    total_bytes = 0
    for path in sorted(paths, key=lambda each: each.stat().st_mtime, reverse=True):
        total_bytes += sum(file.stat().st_size for file in path.glob("chunk-*/*"))
        if total_bytes > max_bytes and time.time() - path.stat().st_mtime > _GRACE_PERIOD_SECONDS:
            shutil.rmtree(path, ignore_errors=True)
