"""The arguments and the main loop of ``patchlens watch``."""

import argparse
import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from classifier_core.errors import PatchlensError
from classifier_core.text import format_count
from webapp.watcher.client import ApiClient, SiteUnavailableError
from webapp.watcher.journal import Journal
from webapp.watcher.watching import DirectoryWatcher

POLL_SECONDS, MAX_BACKOFF_SECONDS = 1, 30
REFERENCE_PATTERNS = {
    "directory": r"^(?:(.*)/)?[^/]*$",
    "name": r"([^/]+)_[^/_]*$",
    "none": r"()",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="patchlens watch",
        description="Send each image that appears in a directory to a site, once.",
    )
    add = parser.add_argument
    add("directory", type=Path)
    add("--site", required=True, metavar="URL", help="the site's address")
    add("--model", required=True, help="a model's name, or a version's id")
    add("--token-file", type=Path, metavar="FILE", help="default: the variable PATCHLENS_TOKEN")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--reference-from",
        choices=REFERENCE_PATTERNS,
        default="directory",
        help="the image's subdirectory (the default), or its name up to the last underscore",
    )
    source.add_argument(
        "--reference-pattern",
        type=_compile_pattern,
        metavar="REGEX",
        help="searched in the relative path; its first group is the reference",
    )
    add_seconds = partial(add, type=_parse_seconds, metavar="SECONDS")
    add_seconds("--settle", default=3, help="how long a file must be unchanged; default: 3")
    add_seconds(
        "--complete-after",
        default=60,
        help="complete a specimen after this long without a new image; default: 60",
    )
    add("--field", action="store_true", help="treat each image as a whole field")
    add("--state", type=Path, metavar="FILE", help="default: in the user's state directory")
    add("--once", action="store_true", help="exit when all is sent and complete, or on an outage")
    add("--json", action="store_true", help="print each case and specimen as a line of JSON")
    return parser


def main(argv: Sequence[str]) -> int:
    options = build_parser().parse_args(argv)
    directory = options.directory.resolve()
    if not directory.is_dir():
        raise PatchlensError(f"{options.directory} is not a directory.")
    if not options.site.startswith(("http://", "https://")):
        raise PatchlensError(f"--site {options.site} must start with https:// or http://.")
    pattern = options.reference_pattern or re.compile(REFERENCE_PATTERNS[options.reference_from])
    state_key = repr((str(directory), options.site.rstrip("/"))).encode()
    state_name = f"watch-{hashlib.sha256(state_key).hexdigest()[:16]}.sqlite3"
    try:
        token = _read_token(options.token_file)
        state_path = options.state or user_state_path("patchlens", False) / state_name
        with closing(Journal(state_path)) as journal:
            watcher = DirectoryWatcher(
                directory,
                ApiClient(options.site, token, options.model, options.field),
                journal,
                pattern,
                options.settle,
                options.complete_after,
                _print_json if options.json else _print_summary,
            )
            return _drain_directory(watcher) if options.once else _watch_forever(watcher)
    except OSError as error:
        raise PatchlensError(str(error)) from None


def _drain_directory(watcher: DirectoryWatcher) -> int:
    watcher.poll_directory()
    while not watcher.is_finished:
        time.sleep(POLL_SECONDS)
        watcher.poll_directory()
    if count := len(watcher.pending_files):
        raise PatchlensError(f"{format_count(count, 'file')} could not be sent.")
    return 0


def _watch_forever(watcher: DirectoryWatcher) -> int:
    print(f"Watching {watcher.directory}. Press Ctrl-C to stop.", file=sys.stderr)
    delay_seconds, problem = POLL_SECONDS, ""
    while True:
        try:
            watcher.poll_directory()
        except (OSError, SiteUnavailableError) as error:
            if str(error) != problem:
                print(f"Paused, and retrying: {error}", file=sys.stderr)
            delay_seconds, problem = min(2 * delay_seconds, MAX_BACKOFF_SECONDS), str(error)
        else:
            if problem:
                print("Resumed.", file=sys.stderr)
            delay_seconds, problem = POLL_SECONDS, ""
        time.sleep(delay_seconds)


def _read_token(path: Path | None) -> str:
    # Not an argument, which every user of the machine could read in the process list.
    text = path.read_text("utf-8-sig", "replace") if path else os.environ.get("PATCHLENS_TOKEN", "")
    if not re.fullmatch(r"[\w-]+", text.strip(), re.ASCII):
        raise PatchlensError("Give an API token in PATCHLENS_TOKEN, or in a UTF-8 --token-file.")
    return text.strip()


def _compile_pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not pattern.groups:
        raise argparse.ArgumentTypeError(f"{text} needs a group in parentheses: the reference")
    return pattern


def _parse_seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds, 0 or more")
    return float(text)


def _print_json(name: str, result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def _print_summary(name: str, result: dict[str, Any]) -> None:
    if "verdict" in result:
        verdict = result["verdict"] or result["verdict_outcome"] or "complete"
        line = f"Specimen {name} ({format_count(result['images'], 'image')}): {verdict}"
    else:
        screening = (result["screening"] or {}).get("result")
        summary = screening or result["label"] or result["outcome"] or result["status"]
        line = f"{name} (case {result['id']}): {summary}"
    encoding = sys.stdout.encoding or "ascii"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
