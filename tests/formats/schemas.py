"""Describe every stored format as a flat mapping, from its declarations."""

import dataclasses
import json
import re
from datetime import datetime
from enum import Enum
from functools import cache
from importlib import import_module
from inspect import isabstract, isclass
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Literal,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from classifier_core.arrays import Array
from classifier_core.datasets.records import DocumentFormat
from classifier_core.features.extractor import Extractor
from classifier_core.images import picture
from classifier_core.inference.card import Card
from classifier_core.inference.model_format import ModelContent, ModelManifest
from classifier_core.methods import METHODS
from classifier_core.methods.base import Method
from classifier_core.reporting.experiment_report import ExperimentReport
from classifier_core.reporting.external_report import ExternalReport
from classifier_core.reporting.report import Report
from classifier_core.runs.experiments.design import Design
from classifier_core.runs.experiments.directory import VariantOutput
from classifier_core.runs.formats import STEP_OUTPUTS, RunPlan, RunRequest
from classifier_core.serialization import DECLARATIONS
from webapp.backups.archive_format import Manifest

REPOSITORY = Path(__file__).parents[2]
_DECLARING_SOURCE = re.compile(
    r"storable\(|DocumentFormat\(|^class \w+\(\w*(Extractor|Method)\)", re.M
)

#: Storable classes, methods, extractors and ``DocumentFormat``s are found without being listed.
ROOTS = {
    "model": {"manifest": ModelManifest, "card": Card, "content": ModelContent},
    "run": {"request": RunRequest, "plan": RunPlan, "report": Report},
    "step output": STEP_OUTPUTS,
    "experiment": {"design": Design, "fit output": VariantOutput, "report": ExperimentReport},
    "external validation": {"report": ExternalReport},
    "image": {"header": picture._HEADER.format, **picture._ATTRIBUTE_TYPES},
    "backup": {"manifest": Manifest},
}


@cache
def import_declaring_modules():
    paths = [*REPOSITORY.glob("classifier_core/**/*.py"), *REPOSITORY.glob("webapp/**/*.py")]
    return [
        import_module(".".join(path.relative_to(REPOSITORY).with_suffix("").parts))
        for path in sorted(paths)
        if _DECLARING_SOURCE.search(path.read_text(encoding="utf-8"))
    ]


def is_built_in(cls):
    return cls.__module__.startswith(("classifier_core.", "webapp."))


def list_declared_values():
    return [value for module in import_declaring_modules() for value in vars(module).values()]


def list_implementations(base):
    """Return the concrete built-in subclasses of the method or extractor class ``base``."""
    classes = filter(isclass, [*list_declared_values(), *METHODS.values()])
    return {
        cls for cls in classes if is_built_in(cls) and issubclass(cls, base) and not isabstract(cls)
    }


def list_document_formats():
    return [value for value in list_declared_values() if isinstance(value, DocumentFormat)]


def describe_formats():
    """Return ``{"owner.field": "type = default"}`` for everything that is stored."""
    return dict(sorted(record_formats().entries.items()))


def record_formats():
    """Return a ``SchemaWriter`` that has recorded everything that is stored."""
    documents = {each.name: {**each.keys, **each.tables} for each in list_document_formats()}
    writer = SchemaWriter()
    methods = {cls.name: cls for cls in list_implementations(Method) if hasattr(cls, "name")}
    for owner, fields in (ROOTS | documents | {"method options": methods}).items():
        for name, annotation in fields.items():
            writer.entries[f"{owner}.{name}"] = writer.format_type(annotation)
    for cls in filter(is_built_in, list(DECLARATIONS)):
        writer.format_type(cls)
    for cls in list_implementations(Extractor):
        # A property depends on the settings, and is covered by the snapshot of the outputs.
        blocks = cls.block_names if isinstance(cls.block_names, tuple) else ["by its settings"]
        writer.entries[f"extractor.{cls.name}"] = f"version {cls.version}: {', '.join(blocks)}"
    return writer


class SchemaWriter:
    """Formats annotations alike in every Python version, and records the classes' fields."""

    def __init__(self):
        self.entries = {}
        self.classes = {}
        # Modules that must import quickly refer to storable classes by quoted names.
        self._namespace = {cls.__name__: cls for cls in DECLARATIONS if is_built_in(cls)}

    def format_type(self, annotation):
        origin, arguments = get_origin(annotation), get_args(annotation)
        if annotation in (None, NoneType):
            return "None"
        if isinstance(annotation, np.dtype):
            return str(annotation.descr)
        if isinstance(annotation, str):
            return annotation
        if annotation == Array or origin is np.ndarray:
            return "array"
        if origin is Annotated:
            classes = [item for item in arguments[1:] if isinstance(item, type)]
            return self.format_type(classes[0] if classes else arguments[0])
        if origin is Literal:
            return " | ".join(sorted(map(repr, arguments)))
        if origin in (Union, UnionType):
            return " | ".join(sorted(map(self.format_type, arguments)))
        if origin:
            return f"{origin.__name__}[{', '.join(map(self.format_type, arguments))}]"
        if annotation is Ellipsis:
            return "..."
        if isinstance(annotation, TypeVar) or not is_built_in(annotation):
            return annotation.__name__
        if issubclass(annotation, Enum):
            return " | ".join(sorted(repr(member.value) for member in annotation))
        return self._record_class(annotation)

    def _record_class(self, cls):
        package = cls.__module__.split(".")[1]
        name = f"@{DECLARATIONS[cls].name}" if cls in DECLARATIONS else f"{package}:{cls.__name__}"
        if name not in self.classes:
            self.classes[name] = cls
            for field, description in self._describe_fields(cls).items():
                self.entries[f"{name}.{field}"] = description
        assert self.classes[name] is cls, f"Two stored classes have the name {name}."
        return name

    def _describe_fields(self, cls):
        if issubclass(cls, BaseModel):
            # Their defaults are part of the format: they fill the keys that a file lacks.
            return {
                field.alias or name: self.format_type(field.annotation) + format_default(field)
                for name, field in cls.model_fields.items()
            }
        if cls in DECLARATIONS and not dataclasses.is_dataclass(cls):
            return dict.fromkeys(DECLARATIONS[cls].fields, "Any")
        module_names = vars(import_module(cls.__module__))
        hints = get_type_hints(cls, localns=self._namespace | module_names, include_extras=True)
        if dataclasses.is_dataclass(cls):
            return {
                field.name: self.format_type(hints[field.name]) for field in dataclasses.fields(cls)
            }
        if is_typeddict(cls):
            return {name: self.format_type(hint) for name, hint in hints.items()}
        # JSON stores a named tuple by position.
        return {
            name: f"{self.format_type(hints[name])} at index {index}"
            for index, name in enumerate(getattr(cls, "_fields", ()))
        }


def format_default(field):
    if field.is_required():
        return ""
    if field.default_factory and field.annotation in (datetime, str):
        return f" = {field.default_factory.__name__}()"
    return f" = {json.dumps(to_jsonable_python(field.get_default(call_default_factory=True)))}"
