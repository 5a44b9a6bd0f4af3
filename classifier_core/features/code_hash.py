"""A hash of the code that computes features, so that changed code never reuses cached ones."""

import hashlib
import platform
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from classifier_core.plugins import hash_plugins_of_modules

_LIBRARIES = (
    *("numpy", "scipy", "numba", "llvmlite", "pillow", "scikit-image"),
    *("onnxruntime", "torch", "transformers"),
)


def _hash_files(paths: Iterable[Path]) -> str:
    hashes = (hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(hashes)).hexdigest()


#: The whole package, since an extractor may call any module. It is read at import, because an
#: upgrade can replace the files under a process that still runs the earlier code.
_PACKAGE_HASH = _hash_files(sorted(Path(__file__).parents[1].rglob("*.py")))


@cache
def compute_code_hash(extractor_type: type) -> str:
    """Hash the package, the modules of `extractor_type` and its bases, and the library versions."""
    module_names = [base.__module__ for base in extractor_type.__mro__]
    files = [getattr(sys.modules.get(name), "__file__", None) for name in module_names]
    parts = [
        _PACKAGE_HASH,
        _hash_files(Path(file) for file in files if file and Path(file).is_file()),
        *hash_plugins_of_modules(module_names),
        extractor_type.__qualname__,
        platform.python_version(),
        *map(_get_library_version, _LIBRARIES),
    ]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


@cache
def _get_library_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "absent"
