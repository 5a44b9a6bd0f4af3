"""Run the commands and the site of this checkout, or of an earlier one as the baseline."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import psutil

from benchmarks.harness import BASELINE_DIRECTORY, REPOSITORY, cache_result
from benchmarks.inputs import write_example_archive
from classifier_core.runs.warmup import compile_default_kernels, compile_paper_kernels
from tests.system.sites import Site

TWO_FOLD_FLAGS = ("--folds", 2, "--paper-folds", 2)


class ResourceUsage(NamedTuple):
    seconds: float
    #: The highest resident memory, sampled every 20 ms.
    peak_bytes: int


@dataclass(frozen=True)
class Checkout:
    directory: Path

    def __str__(self) -> str:
        return "current" if self.directory == REPOSITORY else "baseline"

    def run_command(self, *arguments: object, **environment: str) -> ResourceUsage:
        """Time ``patchlens``, from the start of its process to the end."""
        command = [sys.executable, "-P", "-m", "webapp", *map(str, arguments)]
        environment = {**os.environ, "PYTHONPATH": str(self.directory), **environment}
        started, peak_bytes = time.perf_counter(), 0
        with (
            TemporaryFile("w+") as log,
            psutil.Popen(
                command, env=environment, stdout=subprocess.DEVNULL, stderr=log
            ) as process,
        ):
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
                time.sleep(0.02)
            if process.returncode:
                log.seek(0)
                raise RuntimeError(f"patchlens {arguments[:6]} failed:\n{log.read()[-3000:]}")
        return ResourceUsage(time.perf_counter() - started, peak_bytes)

    def time_training(self, dataset: Path, *flags: object, **environment: str) -> ResourceUsage:
        """Time ``patchlens train``, and discard its results."""
        with TemporaryDirectory() as directory:
            return self.run_command("train", dataset, "--out", directory, *flags, **environment)

    @contextmanager
    def create_site(self, **environment: str) -> Iterator[Site]:
        """Yield a site that has a temporary data directory, and has not been started."""
        with (
            TemporaryDirectory() as directory,
            Site(directory, PYTHONPATH=str(self.directory), **environment) as site,
        ):
            yield site


CURRENT = Checkout(REPOSITORY)
BASELINE = Checkout(Path(BASELINE_DIRECTORY)) if BASELINE_DIRECTORY else None


@cache_result
def compile_kernels(checkout: Checkout, method: str = "fusion") -> None:
    """Fill numba's cache, so that no timed run includes the compiler."""
    if checkout == CURRENT:
        compile_default_kernels()
        compile_paper_kernels()
    example = write_example_archive(specimens_per_class=3, cells_per_specimen=3)
    checkout.time_training(example, "--method", method, *TWO_FOLD_FLAGS)
