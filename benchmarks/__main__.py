"""Measure the tables of docs/benchmarks.md, each in a process of its own."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import psutil
from platformdirs import user_cache_path

REPOSITORY = Path(__file__).parents[1]
PAGE_PATH = REPOSITORY / "docs" / "benchmarks.md"
#: Each table's generator of rows, as ``module:function``, and its expected minutes on two cores.
SPEED_TABLES = {
    "default_runs": ("methods:measure_default_runs", 14),
    "photographs": ("batches:measure_photographs", 3),
    "batches": ("batches:measure_batches", 3),
    "pages": ("pages:measure_pages", 3),
    "cold_start": ("pages:measure_cold_start", 3),
    "many_classes": ("scaling:measure_many_classes", 6),
    "many_rows": ("scaling:measure_many_rows", 2),
    "methods": ("methods:measure_paper_methods", 11),
    "features": ("features:measure_extractors", 0.5),
    "selection": ("selection:measure_selectors", 1),
    "classifiers": ("classifiers:measure_classifiers", 1),
    "custom_kernels": ("custom_kernels:measure_kernels", 1),
    "serving": ("serving:measure_serving", 2),
}
#: Other processes do not affect these. They reuse the features and models of the speed tables.
SCORE_TABLES = {
    "abstention": ("methods:measure_abstention", 0.1),
    "scores": ("methods:measure_fusion_scores", 35),
    "method_scores": ("methods:measure_paper_scores", 12),
    "ood": ("robustness:measure_rejection_rates", 1),
    "label_errors": ("labelling:measure_label_errors", 2),
    "active_learning": ("labelling:measure_active_learning", 4),
    "adaptation": ("adaptation:measure_adaptation", 2),
    "duplicates": ("duplicates:measure_duplicate_recall", 0.5),
    "upload_memory": ("serving:measure_upload_memory", 1),
    "nca_budget": ("selection:measure_nca_budget", 2),
    "perturbations": ("robustness:measure_perturbations", 9),
    "intervals": ("intervals:measure_intervals", 8),
    "fields": ("fields:measure_detection", 9),
    "large_run": ("scaling:measure_large_run", 11),
}
TABLES = SPEED_TABLES | SCORE_TABLES
TABLE_GROUPS = {"speed": SPEED_TABLES, "score": SCORE_TABLES}
#: A table is abandoned after this multiple of its expected time, plus the margin.
TIMEOUT_FACTOR, TIMEOUT_MARGIN_SECONDS = 3, 300


def measure_table(name: str) -> str:
    """Return a table in Markdown. Each row is printed at once, so that a failure loses none."""
    lines: list[str] = []
    for row in resolve_name(f"benchmarks.{TABLES[name][0]}")():
        for cells in [row] if lines else [row, ["---"] * len(row)]:
            lines.append(f"| {' | '.join(cells)} |\n")
            print(lines[-1], end="", flush=True)
    return "".join(lines)


def write_table(name: str, table: str) -> None:
    start_marker, end_marker = f"<!-- {name} -->\n", "<!-- end -->"
    head, remainder = PAGE_PATH.read_text("utf-8").split(start_marker)
    tail = remainder[remainder.index(end_marker) :]
    PAGE_PATH.write_text(head + start_marker + table + tail, "utf-8")


def run_table_process(name: str, flags: list[str], environment: dict[str, str]) -> str:
    """Measure a table in a child process, and return its status."""
    command = [sys.executable, "-m", "benchmarks", "--in-process", name, *flags]
    process = psutil.Popen(command, cwd=REPOSITORY, env=environment)
    try:
        timeout_seconds = TIMEOUT_FACTOR * 60 * TABLES[name][1] + TIMEOUT_MARGIN_SECONDS
        return "failed" if process.wait(timeout_seconds) else "done"
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for descendant in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        return "timed out"


def build_environment(arguments: argparse.Namespace, work_directory: Path) -> dict[str, str]:
    """Return the environment from which ``harness`` reads the options."""
    environment = {
        # The command's default, so that the library loads the same compiled kernels.
        "NUMBA_CACHE_DIR": str(user_cache_path("patchlens", False) / "numba"),
        **os.environ,
        "PATCHLENS_BENCHMARK_WORK": str(work_directory / ("smoke" if arguments.smoke else "")),
        "PATCHLENS_BENCHMARK_BASELINE": str(arguments.baseline or ""),
        "PATCHLENS_BENCHMARK_SMOKE": "1" if arguments.smoke else "",
    }
    if not arguments.smoke:
        # An installation has bytecode. Without it, each command would first compile its modules.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


def parse_arguments() -> argparse.Namespace:
    minutes = ", ".join(f"{name} ({minutes:g})" for name, (_, minutes) in TABLES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"Tables (minutes): {minutes}"
    )
    parser.add_argument("names", nargs="*", help="tables, or speed or score; by default all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update the page after each table")
    mode.add_argument("--smoke", action="store_true", help="test the code on tiny inputs")
    parser.add_argument(
        "--baseline",
        type=lambda text: Path(text).resolve(),
        help="an earlier checkout to time as a peer",
    )
    parser.add_argument(
        "--work-directory",
        type=lambda text: Path(text).resolve(),
        help="keeps finished runs, so that a later call resumes; by default temporary",
    )
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.names or TABLES
    arguments.names = [table for name in names for table in TABLE_GROUPS.get(name, [name])]
    if unknown_names := set(arguments.names) - set(TABLES):
        parser.error(f"unknown tables: {', '.join(sorted(unknown_names))}")
    if arguments.baseline and not (arguments.baseline / "webapp").is_dir():
        parser.error(f"--baseline {arguments.baseline} is not a checkout of Patchlens")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.in_process:
        (name,) = arguments.names
        table = measure_table(name)
        if arguments.write:
            write_table(name, table)
        return 0
    statuses = {}
    with TemporaryDirectory() as directory:
        environment = build_environment(arguments, arguments.work_directory or Path(directory))
        for name in arguments.names:
            print(f"\n## {name}", flush=True)
            started = time.perf_counter()
            statuses[name] = run_table_process(name, ["--write"] * arguments.write, environment)
            print(f"## {name}: {statuses[name]}, {time.perf_counter() - started:.0f} s", flush=True)
    if failed_names := [name for name, status in statuses.items() if status != "done"]:
        print(f"\nNot measured: {' '.join(failed_names)}")
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
