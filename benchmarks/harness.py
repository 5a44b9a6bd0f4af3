"""The benchmarks' options, timers, stored results and table cells."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from classifier_core.atomic_write import write_atomically

T = TypeVar("T")
Row = tuple[str, ...]
#: The column headings, followed by the rows.
Table = Iterator[Row]

REPOSITORY = Path(__file__).parents[1]
#: The real datasets, which are not in the repository.
DATA_DIRECTORY = Path(os.environ.get("PATCHLENS_BENCHMARK_DATA", REPOSITORY.parent / "shared/data"))
# ``python -m benchmarks`` sets these variables from its options.
WORK_DIRECTORY = Path(os.environ.get("PATCHLENS_BENCHMARK_WORK", ""))
BASELINE_DIRECTORY = os.environ.get("PATCHLENS_BENCHMARK_BASELINE")
IS_SMOKE_TEST = bool(os.environ.get("PATCHLENS_BENCHMARK_SMOKE"))

PEER_HEADINGS = ("", "Patchlens", "Peer", "Ratio", "How")
BASELINE_HEADINGS = ("", "Patchlens", "Baseline", "Ratio", "Notes")


def choose_size(size: T, *, smoke: T) -> T:
    """Return ``size``, or ``smoke`` under the option ``--smoke``."""
    return smoke if IS_SMOKE_TEST else size


def cache_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """Store each result as JSON in the work directory, by the function's name and arguments."""

    @wraps(function)
    def load_or_compute(*arguments: object) -> Any:
        key = "-".join(map(str, (function.__name__, *arguments)))
        path = WORK_DIRECTORY / "results" / f"{key}.json"
        if not path.exists():
            write_atomically(path, json.dumps(function(*arguments)).encode())
        return json.loads(path.read_bytes())

    return load_or_compute


def measure_time(
    function: Callable[[], object], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the fewest seconds that one of ``repeats`` calls takes."""
    times = []
    for _ in range(repeats):
        started = clock()
        function()
        times.append(clock() - started)
    return min(times)


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def format_memory(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB"


def format_scores(scores: Sequence[float]) -> str:
    """Return the mean and the range, as percentages."""
    return f"{fmean(scores):.1%} ({100 * min(scores):.1f} to {100 * max(scores):.1f})"


def compare_times(title: str, seconds: float, peer_seconds: float | None, notes: str = "") -> Row:
    """Return a row of both times and their ratio. Without a peer, its cells are empty."""
    if peer_seconds is None:
        return title, format_duration(seconds), "", "", notes
    ratio = peer_seconds / seconds
    ratio_text = f"{ratio:,.{(ratio < 100) + (ratio < 10)}f}x"
    return title, format_duration(seconds), format_duration(peer_seconds), ratio_text, notes
