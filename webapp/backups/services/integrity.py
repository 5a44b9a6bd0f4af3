"""Compare the files of a data directory with what the rows record."""

import json
import sqlite3
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from django.conf import settings

from classifier_core.datasets.pixels.packs import verify_pack
from classifier_core.errors import PatchlensError
from webapp.storage import StoredFile

MAX_PROBLEMS_SHOWN = 100


def find_problems(root: Path, stored_files: Iterable[StoredFile]) -> list[str]:
    """Return one line for each missing or corrupt file in `root`, a data directory or its copy."""
    problems = {}
    for stored_file in stored_files:
        relative_path = stored_file.path.relative_to(settings.DATA_DIR)
        if not (root / relative_path).exists():
            if stored_file.required:
                problems[relative_path] = "missing"
        elif stored_file.verify and not _is_intact(root / relative_path, stored_file.verify):
            problems[relative_path] = "damaged"
    for directory in ("datasets", "models"):
        for path in (root / directory).rglob("*"):
            verify = _VERIFIERS_BY_SUFFIX.get(path.suffix)
            if verify and path.is_file() and not _is_intact(path, verify):
                problems[path.relative_to(root)] = "damaged"
    return [f"{path.as_posix()} is {state}" for path, state in sorted(problems.items())]


def format_problems(problems: list[str]) -> str:
    lines = problems[:MAX_PROBLEMS_SHOWN]
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines):,} more")
    return "\n".join(f"  {line}" for line in lines)


def _is_intact(path: Path, verify: Callable[[Path], object]) -> bool:
    try:
        verify(path)
    except Exception:  # parsers raise nearly any type for corrupt input
        return False
    return True


def _verify_zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if name := archive.testzip():
            raise PatchlensError(f"{name} fails its CRC.")


def _verify_json(path: Path) -> None:
    json.loads(path.read_bytes())


def _verify_sqlite(path: Path) -> None:
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        (result,) = database.execute("PRAGMA quick_check").fetchone()
    if result != "ok" or not path.stat().st_size:
        raise PatchlensError(f"{path.name} fails quick_check.")


_VERIFIERS_BY_SUFFIX: dict[str, Callable[[Path], object]] = {
    ".pack": verify_pack,
    ".zip": _verify_zip,
    ".json": _verify_json,
    ".sqlite3": _verify_sqlite,
}
