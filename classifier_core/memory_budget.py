"""Limit the number of large images that the threads of one process hold at a time.

Decoders call ``reserve_memory`` before they allocate. Inside ``open_scope``, the call blocks until
the image's size class has a free slot, and the scope keeps that slot until it exits. Each class has
its own slots, so an image never waits for those of a larger class. Outside a scope, as in workers
and commands, nothing is limited.
"""

import gc
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class SizeClass:
    max_bytes: float
    slots: threading.Semaphore


#: An allocation up to this size needs no slot: 577 x 577 RGB pixels.
UNLIMITED_BYTES = 10**6
#: In RGB pixels: up to 2.7 megapixels, up to 25 megapixels, and anything larger.
SIZE_CLASSES = (
    SizeClass(8 * 10**6, threading.Semaphore(4)),
    SizeClass(75 * 10**6, threading.Semaphore(2)),
    SizeClass(math.inf, threading.Semaphore(1)),
)


class _SlotUnavailable(BaseException):
    """Not an ``Exception``, because decoders report those as a damaged file."""

    def __init__(self, byte_count: int) -> None:
        self.byte_count = byte_count


class _Scope:
    """Holds at most one slot, and none while it waits, so scopes cannot deadlock."""

    def __init__(self) -> None:
        self.size_class: SizeClass | None = None
        # The threads of ``map_in_threads`` share their caller's scope.
        self._lock = threading.Lock()

    def acquire_slot(self, byte_count: int, *, blocking: bool) -> None:
        with self._lock:
            if self.size_class and byte_count <= self.size_class.max_bytes:
                return
            self.release_slot()
            size_class = next(each for each in SIZE_CLASSES if byte_count <= each.max_bytes)
            if not size_class.slots.acquire(blocking):
                raise _SlotUnavailable(byte_count)
            self.size_class = size_class

    def release_slot(self) -> None:
        if size_class := self.size_class:
            if size_class is SIZE_CLASSES[-1]:
                # Reference cycles in decoders and tracebacks would keep the buffers alive.
                gc.collect()
            self.size_class = None
            size_class.slots.release()


_current_scope: ContextVar[_Scope | None] = ContextVar("memory_scope", default=None)
_is_blocking: ContextVar[bool] = ContextVar("memory_is_blocking", default=True)


@contextmanager
def open_scope() -> Iterator[None]:
    """Apply the budget to the block, and release its slot on exit.

    Use it as a decorator, so that the function's images are freed before the slot is released.
    """
    outer_scope = _current_scope.get()
    if outer_scope and outer_scope.size_class:
        # A second scope could wait for the slot that this thread holds.
        yield
        return
    token = _current_scope.set(scope := _Scope())
    try:
        yield
    finally:
        _current_scope.reset(token)
        scope.release_slot()


def reserve_memory(byte_count: int) -> None:
    """Block until the current scope, if any, may hold a buffer of ``byte_count`` bytes."""
    if byte_count > UNLIMITED_BYTES and (scope := _current_scope.get()):
        scope.acquire_slot(byte_count, blocking=_is_blocking.get())


def reserve_image(width: int, height: int, bytes_per_pixel: int) -> None:
    """Reserve memory for an image. A grey one counts as RGB, to which it may be converted."""
    reserve_memory(width * height * max(3, bytes_per_pixel))


def restart_when_available(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate an idempotent function that reads a file and then decodes it.

    If it has to wait for a slot, it is aborted and called again once the slot is acquired, so that
    waiting threads do not each hold a file's content.
    """

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        while True:
            token = _is_blocking.set(False)
            try:
                return function(*args, **kwargs)
            except _SlotUnavailable as error:
                byte_count = error.byte_count
            finally:
                _is_blocking.reset(token)
            reserve_memory(byte_count)

    return call_function
