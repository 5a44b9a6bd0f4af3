"""The commands that need no server and no database.

Each is a module with ``add_arguments`` and ``run``. This module imports no numerical library, so
that ``--help`` is instant.
"""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from classifier_core.allocator import retain_freed_memory
from classifier_core.errors import PatchlensError

SUMMARIES = {
    "inspect": "Show how a dataset is understood, and audit it for leaks.",
    "suggest-labels": "List the images to label next, each with a suggested label.",
    "train": "Validate a method on a dataset and store its model.",
    "predict": "Answer for images with a stored model.",
    "screen": "Set a stored model's screening rule, without retraining.",
    "evaluate": "Score a stored model on another dataset.",
    "adapt": "Adapt a stored model to another lab's images, of which a few have labels.",
    "experiment": "Run a paper's ablations, or vary settings, with several seeds.",
    "compare": "Compare the results of runs on one dataset.",
    "analyse": "Score a finished result by subgroup, and compare it with readers and baselines.",
    "package": "Build the submission package of a finished run, for a journal.",
    "backbone": "Show, download or install the pretrained network's weights.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def main(argv: Sequence[str]) -> int:
    """Run a command, given its name and then its arguments, and return the exit status."""
    name, *arguments = argv
    _reduce_startup_time()
    retain_freed_memory()
    if isinstance(sys.stdout, TextIOWrapper):
        # On Windows, redirected output uses a code page that cannot encode most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = import_module(f"{__name__}.{name.replace('-', '_')}")
    parser = _Parser(prog=f"patchlens {name}", description=SUMMARIES[name])
    command.add_arguments(parser)
    try:
        command.run(parser.parse_intermixed_args(arguments))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PatchlensError, OSError, MemoryError) as error:
        print(f"{parser.prog}: {_format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _reduce_startup_time() -> None:
    """Cut the garbage collection and BLAS overhead, which is a third of a short command's time."""
    # Imports create many long-lived objects, which each collection would traverse again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # BLAS is limited to one thread anyway, and its idle threads busy-wait after loading.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer images or another method."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split())
