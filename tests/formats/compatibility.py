"""Compare the current declarations with those of the released format of the same version.

A released format may gain classes, values, and fields that a migration or a default supplies.
Any other change needs a new ``FORMAT_VERSION``.
"""

import dataclasses
import json
import re
from pathlib import Path
from typing import is_typeddict

from pydantic import BaseModel

from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.format_migrations.archives import ADDED_ATTRIBUTES
from classifier_core.format_migrations.reports import migrate_card
from classifier_core.inference.card import Card
from classifier_core.serialization import DECLARATIONS
from tests.formats import schemas

RELEASED_SCHEMA_PATH = Path(__file__).parent / "releases" / f"format-{FORMAT_VERSION}.json"
#: Each entry of these owners is a separate format, not a field that a file could lack.
REGISTRIES = {*schemas.ROOTS, "extractor", "method options"}


def list_incompatible_changes():
    """Return one line for each change that files of the released format could not survive."""
    if not RELEASED_SCHEMA_PATH.exists():
        return []
    released = json.loads(RELEASED_SCHEMA_PATH.read_text(encoding="utf-8"))
    writer = schemas.record_formats()
    released_owners = {key.rpartition(".")[0] for key in released} - REGISTRIES
    problems = []
    for key in sorted(released | writer.entries):
        owner, _, field = key.rpartition(".")
        if key not in writer.entries:
            problems.append(f"  {key} was removed")
        elif key in released:
            if not _list_type_names(released[key]) <= _list_type_names(writer.entries[key]):
                problems.append(f"  {key} changed: {released[key]} -> {writer.entries[key]}")
        elif owner in released_owners and not _is_supplied(writer.classes.get(owner), owner, field):
            problems.append(f"  {key} was added without a migration")
    return problems


def _list_type_names(description):
    # Released files hold every field, so a default has no effect on them.
    return set(re.findall(r"at index \d+|'[^']*'|[@\w:-]+", description.partition(" = ")[0]))


def _is_supplied(cls, owner, field):
    """Whether a file that lacks ``field`` gets a value. ``cls`` is None for a whole document."""
    documents = schemas.list_document_formats()
    if cls is None:
        return any(field in each.added for each in documents if each.name == owner)
    if cls in DECLARATIONS:
        return field in ADDED_ATTRIBUTES.get(DECLARATIONS[cls].name, {})
    tables = [(each, key) for each in documents for key in each.tables if each.tables[key] is cls]
    if tables:
        return all(f"{key}.{field}" in document.added for document, key in tables)
    if cls is Card:
        return field in migrate_card({"format_version": FORMAT_VERSION})
    return _has_default(cls, field)


def _has_default(cls, field):
    if issubclass(cls, BaseModel):
        fields = {each.alias or name: each for name, each in cls.model_fields.items()}
        return not fields[field].is_required()
    if dataclasses.is_dataclass(cls):
        declared = cls.__dataclass_fields__[field]
        return not (declared.default is declared.default_factory is dataclasses.MISSING)
    if is_typeddict(cls):
        return field in cls.__optional_keys__
    return field in cls._field_defaults
