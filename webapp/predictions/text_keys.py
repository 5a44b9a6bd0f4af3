"""Columns that make searching and sorting cases behave alike on SQLite and PostgreSQL."""

import re
from collections.abc import Callable
from typing import Any

from django.db import models

from webapp.text_folding import fold_text


def build_sort_key(text: str) -> str:
    """Return a key that sorts "img2" before "img10": each number is prefixed with its length."""
    return re.sub(r"0*([0-9]+)", lambda number: f"{len(number[1]):03}{number[1]}", fold_text(text))


def _build_search_text(case: Any) -> str:
    counted_classes = [name for name, count in (case.counts or {}).items() if count]
    parts = [case.reference, case.file, case.label, case.correction, *counted_classes]
    return fold_text("\n".join(parts))


#: By field name. Migrations pass historical models, so these read only stored attributes.
KEY_BUILDERS: dict[str, Callable[[Any], str]] = {
    "search_text": _build_search_text,
    "file_key": lambda case: build_sort_key(case.file),
    "reference_key": lambda case: build_sort_key(case.reference),
    "label_key": lambda case: build_sort_key(case.correction or case.label),
}


class TextKeyField(models.TextField):
    """A column that its entry of ``KEY_BUILDERS`` fills on each ``save`` and ``bulk_create``."""

    def pre_save(self, model_instance: models.Model, add: bool) -> str:
        value = KEY_BUILDERS[self.name](model_instance)
        setattr(model_instance, self.attname, value)
        return value
