"""Callbacks through which long computations report progress and are cancelled."""

from collections.abc import Callable

#: Called often with the fraction done, 0..1, from any thread. It cancels the work by raising.
Progress = Callable[[float], None]

#: Like ``Progress``, with the title of the stage as its first argument.
StageProgress = Callable[[str, float], None]


def ignore_stage_progress(title: str, fraction: float) -> None:
    """Ignore progress."""


def ignore_progress(fraction: float) -> None:
    """Ignore progress."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback that maps 0..1 to ``start``..``stop`` of ``progress``."""
    return lambda fraction: progress(start + fraction * (stop - start))
