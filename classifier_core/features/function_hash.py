"""Hash a user's callable together with the code and data that it refers to."""

import hashlib
import io
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

#: Attributes of modules and classes that the interpreter maintains, and that affect no result.
_IGNORED_ATTRIBUTES = {
    *("__builtins__", "__loader__", "__spec__", "__cached__", "__file__", "__path__"),
    *("__dict__", "__weakref__", "__slotnames__", "__dataclass_fields__", "_abc_impl"),
}


def compute_function_hash(value: object) -> str:
    """Hash ``value`` with its code, closures, defaults, globals and the files that these name.

    If any of them cannot be hashed, the result is random, so that nothing is reused.
    """
    stream = io.BytesIO()
    try:
        _DependencyPickler(stream).dump((value, _list_installed_distributions()))
    except Exception:  # `__reduce__` of a user's object may raise anything.
        return uuid4().hex
    return hashlib.sha256(stream.getbuffer()).hexdigest()


class _DependencyPickler(pickle.Pickler):
    """Writes a user's code by value, where pickle writes only its name. It is never unpickled."""

    def reducer_override(self, value: Any) -> Any:
        dependencies = _list_dependencies(value)
        # As the state, which pickle writes after memoizing `value`, so that cycles terminate.
        return NotImplemented if dependencies is None else (object, (), dependencies)

    def persistent_id(self, value: Any) -> bytes | None:
        # Unlike Path.is_file, this accepts text that is too long for a path.
        if isinstance(value, str | PurePath) and os.path.isfile(value):  # noqa: PTH113
            status = Path(value).stat()
            return ascii((value, status.st_size, status.st_mtime_ns)).encode()
        return None


def _list_dependencies(value: Any) -> list[Any] | None:
    """Return what determines the behaviour of ``value``, or None if pickle's own form does."""
    match value:
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable]
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            if _is_installed(value.__globals__.get("__name__")):
                # Its closure may hold the user's code.
                return [value.__module__, value.__qualname__, value.__code__, cells]
            names = sorted(set(_iterate_names(value.__code__)))
            return [
                *(value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells),
                [(name, value.__globals__[name]) for name in names if name in value.__globals__],
                # The modules that the function imports in its body.
                [sys.modules[name] for name in names if name in sys.modules],
            ]
        case MethodType():
            return [value.__func__, value.__self__]
        case ModuleType():
            return [value.__name__, _is_installed(value.__name__) or _select_attributes(value)]
        case type():
            is_installed = _is_installed(value.__module__)
            return None if is_installed else [value.__bases__, _select_attributes(value)]
        case property():
            return [value.fget]
        case cached_property():
            return [value.func]
    # staticmethod, classmethod, lru_cache and numba wrap a function.
    wrapped = getattr(value, "__wrapped__", None)
    return [type(value).__name__, wrapped] if isinstance(wrapped, FunctionType) else None


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _select_attributes(owner: object) -> dict[str, Any]:
    return {name: item for name, item in vars(owner).items() if name not in _IGNORED_ATTRIBUTES}


def _is_installed(module_name: str | None) -> bool:
    """Return whether the module is covered by a version number, or by the package's code hash."""
    package = (module_name or "").partition(".")[0]
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if path is None:
        return package in sys.stdlib_module_names
    return package == "classifier_core" or path.startswith(_list_library_directories())


@cache
def _list_library_directories() -> tuple[str, ...]:
    directories = [sysconfig.get_path("stdlib"), site.getusersitepackages()]
    directories += [path for path in site.getsitepackages() if path.endswith("-packages")]
    return tuple(directory + os.sep for directory in directories)


def _list_installed_distributions() -> list[str]:
    """Return the metadata directories' names, which include the versions."""
    directories = map(Path, _list_library_directories())
    return sorted(path.name for directory in directories for path in directory.glob("*.dist-info"))
