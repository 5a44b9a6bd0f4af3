"""Output for a terminal. Progress and warnings go to standard error, results to standard out."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from classifier_core.progress import StageProgress

_BAR_FORMAT = "{desc:<30} {percentage:3.0f}% {bar:24} {elapsed}, {remaining} left"


def print_line(text: str, stream: TextIO | None = None) -> None:
    """Print one line. Control characters, which users' names may contain, become spaces."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    print(text, file=stream)


def print_warning(text: str) -> None:
    print_line(text, sys.stderr)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns between blank lines: the first to the left, the others to the right."""
    lines = [list(map(str, row)) for row in (columns, *rows)]
    first_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    print_line("")
    for name, *values in lines:
        print_line("  ".join([name.ljust(first_width), *map(str.rjust, values, widths)]))
    print_line("")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def show_progress() -> Iterator[StageProgress]:
    """Show a bar on a terminal. Otherwise, after the first second, log a line for each stage."""
    if not sys.stderr.isatty():
        yield _create_stage_logger()
        return
    from tqdm import tqdm

    with tqdm(total=1, bar_format=_BAR_FORMAT, leave=False, smoothing=0, miniters=0) as bar:

        def update_bar(title: str, fraction: float) -> None:
            # A download has a bar of its own, before the run's.
            if title != bar.desc and fraction == 0 < bar.n:
                bar.reset()
            bar.set_description_str(title, refresh=False)
            bar.update(max(0, min(fraction, 1) - bar.n))

        yield update_bar


def _create_stage_logger() -> StageProgress:
    started, logged = time.monotonic(), set[str]()

    def log_stage(title: str, fraction: float) -> None:
        if title not in logged and time.monotonic() - started > 1:
            logged.add(title)
            print_warning(f"{title} ({fraction:.0%})")

    return log_stage
