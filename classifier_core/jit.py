"""Compile numba kernels, with a disk cache that cannot outlive the code that they depend on."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

_PACKAGE_DIRECTORY = Path(__file__).parent
_IMPORT = re.compile(r"^from classifier_core([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like ``numba.njit(nogil=True, cache=True, **options)``.

    numba checks only a kernel's own file, so it would reuse machine code that has an old callee or
    constant inlined. It names cache files after ``__qualname__``, which therefore gets a hash.
    """

    def decorate_function(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_hash_dependencies(Path(function.__code__.co_filename))}"
        return njit(nogil=True, cache=True, **options)(function)

    return decorate_function


@cache
def _hash_dependencies(module_path: Path) -> str:
    """Hash a module and every module of this package that it imports, directly or indirectly."""
    paths, digest = [module_path], hashlib.sha256()
    for path in paths:
        source = path.read_text(encoding="utf-8")
        digest.update(source.encode())
        for module_name, names in _IMPORT.findall(source):
            base = _PACKAGE_DIRECTORY.joinpath(*module_name.split("."))
            stems = [base, *(base / name for name in ("__init__", *re.findall(r"\w+", names)))]
            for candidate in (stem.with_suffix(".py") for stem in stems):
                if candidate not in paths and candidate.is_file():
                    paths.append(candidate)
    return digest.hexdigest()[:12]
