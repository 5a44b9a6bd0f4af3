"""Serialize fitted objects as JSON and plain arrays, so that loading one never runs code.

A class marked ``@storable("name")`` is saved and loaded as exactly its declared fields. That name
and those field names are part of the format: a change needs an entry in ``format_migrations``.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from classifier_core.arrays import Array
from classifier_core.format_migrations import FormatError

T = TypeVar("T", bound=type)


class Declaration(NamedTuple):
    """The stored name of a class, and the names of its stored attributes."""

    name: str
    fields: tuple[str, ...]


DECLARATIONS: dict[type, Declaration] = {}
_classes: dict[str, type] = {}


def storable(name: str, fields: Sequence[str] | None = None) -> Callable[[T], T]:
    """Allow a class in model files, under ``name``.

    ``fields`` defaults to the public fields of a dataclass. Their values may be None, numbers,
    text, arrays (not of objects), other storable objects, and lists, tuples or text-keyed dicts
    of those. Cached properties and attributes starting with ``_`` are not saved.
    """

    def register_class(cls: T) -> T:
        # An equal qualified name is a reloaded module or a repeated notebook cell.
        if _format_class_path(owner := _classes.get(name, cls)) != _format_class_path(cls):
            raise TypeError(f"The storable name {name!r} belongs to {_format_class_path(owner)}.")
        field_names = _list_dataclass_fields(cls) if fields is None else fields
        DECLARATIONS[cls] = Declaration(name, tuple(field_names))
        _classes[name] = cls
        return cls

    return register_class


def _format_class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _list_dataclass_fields(cls: type) -> list[str]:
    if not dataclasses.is_dataclass(cls):
        raise TypeError(
            f"{cls.__name__} declares no fields: put @dataclass below @storable, or pass fields."
        )
    return [field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")]


def check_fields(subject: str, actual: Collection[str], declared: Collection[str]) -> None:
    """Raise ``FormatError``, naming ``subject`` and the fields, unless both have the same names."""
    differences = {"missing": {*declared} - {*actual}, "undeclared": {*actual} - {*declared}}
    problems = [
        f"{kind} {', '.join(map(repr, sorted(names)))}"
        for kind, names in differences.items()
        if names
    ]
    if problems:
        raise FormatError(f"{subject} does not match its declared fields: {'; '.join(problems)}.")


def check_keys(subject: str, values: Mapping[str, Any], declaration: Any) -> None:
    """Raise ``FormatError`` unless ``values`` has the keys of the TypedDict ``declaration``."""
    present_optional_keys = declaration.__optional_keys__ & values.keys()
    check_fields(subject, values, declaration.__required_keys__ | present_optional_keys)


def serialize_value(value: Any, arrays: list[Array]) -> Any:
    """Return the JSON form of ``value``, and append its arrays to ``arrays``."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [serialize_value(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": serialize_value(list(value), arrays)}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: serialize_value(item, arrays) for key, item in value.items()}}
    cls = type(value)
    if cls not in DECLARATIONS:
        raise TypeError(f"{cls.__name__} is not storable.")
    name, fields = DECLARATIONS[cls]
    attributes = [
        key
        for key in vars(value)
        if not key.startswith("_") and not isinstance(getattr(cls, key, None), cached_property)
    ]
    check_fields(f"The {name!r} object", attributes, fields)
    state = {field: serialize_value(getattr(value, field), arrays) for field in fields}
    return {"object": name, "state": state}


def deserialize_value(node: Any, read_array: Callable[[int], Array]) -> Any:
    """Invert ``serialize_value``. It instantiates only storable classes, without constructors."""
    match node:
        case list():
            return [deserialize_value(item, read_array) for item in node]
        case {"array": int(index)}:
            return read_array(index)
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(deserialize_value(items, read_array))
        case {"dict": dict(items)}:
            return {key: deserialize_value(item, read_array) for key, item in items.items()}
        case {"object": str(name), "state": dict(state)} if name in _classes:
            check_fields(f"The stored {name!r} object", state, DECLARATIONS[_classes[name]].fields)
            instance: object = object.__new__(_classes[name])
            vars(instance).update(deserialize_value({"dict": state}, read_array))
            return instance
        case dict():
            raise ValueError(f"unknown storable class {node.get('object')!r}")
    return node
