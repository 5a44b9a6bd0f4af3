"""Threads over compiled kernels: the only parallelism in the core.

BLAS runs on one thread and callers cut their work into pieces of a fixed size, so results do not
depend on the number of cores.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from classifier_core.errors import PatchlensError
from classifier_core.progress import Progress, ignore_progress

T = TypeVar("T")
R = TypeVar("R")

_thread = threading.local()


def count_cores() -> int:
    """Return the number of cores available to this process; ``PATCHLENS_THREADS`` overrides it."""
    if threads := os.environ.get("PATCHLENS_THREADS"):
        if not (threads.strip().isdecimal() and len(threads) <= 9):
            raise PatchlensError(f"PATCHLENS_THREADS must be a whole number, not {threads!r}.")
        return max(1, int(threads))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread, which makes its sums reproducible."""
    import scipy.linalg  # noqa: F401  (scipy's own BLAS must be loaded to be found)

    return _limit_loaded_blas_threads()


def _limit_loaded_blas_threads() -> AbstractContextManager[object]:
    """Limit only the libraries already loaded: importing scipy would cost a prediction 0.25 s."""
    return _get_threadpool_controller("scipy.linalg" in sys.modules).limit(
        limits=1, user_api="blas"
    )


@cache
def _get_threadpool_controller(scipy_is_loaded: bool) -> ThreadpoolController:
    # The argument is only the cache key: a controller misses libraries loaded after it.
    return ThreadpoolController()


def map_in_threads(
    function: Callable[[T], R], items: Iterable[T], progress: Progress = ignore_progress
) -> list[R]:
    """Apply ``function`` to each item on all cores, in order. Nested calls run serially."""
    items = list(items)
    workers = min(count_cores(), len(items))
    if getattr(_thread, "pooled", False):
        return _collect_results(map(function, items), len(items), progress)
    with _limit_loaded_blas_threads():
        if workers <= 1:
            return _collect_results(map(function, items), len(items), progress)
        with _open_pool(function, workers) as submit:
            results = (future.result() for future in list(map(submit, items)))
            return _collect_results(results, len(items), progress)


def iterate_in_threads(
    function: Callable[[T], R], items: Iterable[T], max_workers: int
) -> Generator[R, None, None]:
    """Yield the results of ``map_in_threads``, reading ``items`` only as threads become free.

    ``items`` is read on the calling thread. Close the generator if it is not exhausted.
    """
    remaining = iter(items)
    first_items = list(islice(remaining, min(count_cores(), max_workers)))
    workers, remaining = len(first_items), chain(first_items, remaining)
    if workers <= 1 or getattr(_thread, "pooled", False):
        for item in remaining:
            yield from map_in_threads(function, [item])
        return
    with _limit_loaded_blas_threads(), _open_pool(function, workers) as submit:
        futures: deque[Future[R]] = deque()
        for item in remaining:
            futures.append(submit(item))
            if len(futures) > workers:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


@contextmanager
def _open_pool(function: Callable[[T], R], workers: int) -> Iterator[Callable[[T], Future[R]]]:
    """Yield a function that submits one call of ``function``. Exiting cancels queued calls."""
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "pooled", True))
    # Each call inherits the caller's context, and with it the memory budget's scope.
    context = copy_context()

    def submit_item(item: T) -> Future[R]:
        return pool.submit(lambda: context.copy().run(function, item))

    try:
        yield submit_item
    finally:
        pool.shutdown(cancel_futures=True)


def _collect_results(results: Iterable[R], count: int, progress: Progress) -> list[R]:
    collected = []
    for result in results:
        collected.append(result)
        progress(len(collected) / count)
    return collected


def split_range(count: int, size: int) -> list[slice]:
    """Split ``range(count)`` into consecutive slices of at most ``size``."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def batch_by_size(
    items: Iterable[T], measure_size: Callable[[T], int], max_count: int, max_size: int
) -> Iterator[list[T]]:
    """Yield consecutive items in lists that end on reaching ``max_count`` or ``max_size``."""
    batch: list[T] = []
    total_size = 0
    for item in items:
        batch.append(item)
        total_size += measure_size(item)
        if len(batch) >= max_count or total_size >= max_size:
            yield batch
            batch, total_size = [], 0
    if batch:
        yield batch
