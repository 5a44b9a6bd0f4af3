"""Compare finished runs. Results are cached on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from classifier_core.cache_files import read_cache_file, write_cache_file
from classifier_core.errors import PatchlensError
from webapp.runs.models import Run

if TYPE_CHECKING:
    from classifier_core.evaluation.comparison import Comparison

MAX_COMPARED_RUNS = 12


def check_comparable(runs: Sequence[Run]) -> None:
    if not 2 <= len(runs) <= MAX_COMPARED_RUNS:
        raise PatchlensError(f"Tick from 2 to {MAX_COMPARED_RUNS} runs to compare them.")
    if len({run.dataset_id for run in runs}) > 1:
        raise PatchlensError("Only runs on the same dataset can be compared. Untick the others.")


def compare_runs(runs: Sequence[Run]) -> Comparison:
    """Return each run's score and the paired differences between runs."""
    from classifier_core.evaluation import comparison

    def serialize_comparison() -> bytes:
        predictions = {str(run): run.core_run.load_held_out() for run in runs}
        return comparison.compare_runs(predictions).model_dump_json().encode()

    content = _read_or_compute(runs, "comparison.json", serialize_comparison)
    return comparison.Comparison.model_validate_json(content)


def render_comparison_figure(runs: Sequence[Run]) -> bytes:
    """Plot the scores with their confidence intervals, as SVG."""

    def render_svg() -> bytes:
        from classifier_core.reporting.score_figures import plot_comparison
        from classifier_core.reporting.style import encode_figure

        return encode_figure(plot_comparison(compare_runs(runs)), "svg")

    return _read_or_compute(runs, "figure.svg", render_svg)


def _read_or_compute(runs: Sequence[Run], name: str, compute: Callable[[], bytes]) -> bytes:
    """Return the cache file ``name`` of this set of runs, calling ``compute`` on a miss.

    No row records its directory, so the orphan cleanup expires it.
    """
    key = hashlib.sha256(b"".join(run.key.bytes + run.name.encode() for run in runs)).hexdigest()
    path = runs[0].dataset.cache_directory / "comparisons" / key[:32] / name
    if (data := read_cache_file(path)) is None:
        write_cache_file(path, data := compute())
    return data
