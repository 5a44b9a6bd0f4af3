"""Forms derived from pydantic models, so that a setting is declared only once."""

import operator
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django import forms
from pydantic import BaseModel, ValidationError

from classifier_core.formatting import format_exact_percent

#: The fractions that pages show, and take, as percentages.
PERCENT_SETTINGS = ("target_error", "target_sensitivity")
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "above"),
    "maximum": (operator.le, "at most"),
    "exclusiveMaximum": (operator.lt, "below"),
}
#: By the type of pydantic's error, whose own text is written for programmers.
_ERROR_MESSAGES = {
    "int_parsing": "“{input}” is not a whole number.",
    "float_parsing": "“{input}” is not a number.",
    "greater_than": "{input} is too small: it must be above {gt:g}.",
    "greater_than_equal": "{input} is too small: it must be at least {ge:g}.",
    "less_than": "{input} is too large: it must be below {lt:g}.",
    "less_than_equal": "{input} is too large: it must be at most {le:g}.",
    "multiple_of": "{input} is not a multiple of {multiple_of:g}.",
    "too_short": "Choose at least {min_length}.",
    "too_long": "Choose at most {max_length}.",
    "literal_error": "“{input}” is not one of {expected}.",
}
_DISPLAY_NAMES = {
    name.lower(): name for name in ("LBP", "LPQ", "HOG", "NCA", "INCA", "SVM", "kNN", "Bayes")
}


class ListField(forms.CharField):
    """Comma-separated values. The pydantic model validates their type and bounds."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value

    def clean(self, value: Any) -> list[str]:
        return [part.strip() for part in super().clean(value).split(",") if part.strip()]


class LinesField(forms.CharField):
    """Values on separate lines, so that a value may contain a comma."""

    def __init__(self, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": 4}), required=False, **options)

    @staticmethod
    def split_lines(entries: Iterable[object]) -> list[str]:
        lines = (line.strip() for entry in entries for line in str(entry).splitlines())
        return list(filter(None, lines))

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(map(str, value)) if isinstance(value, list | tuple) else value


class PercentField(forms.FloatField):
    """A fraction that is entered as a percentage. ``schema`` holds the fraction's bounds."""

    def __init__(self, schema: dict[str, Any], *, label: str, **options: Any) -> None:
        super().__init__(label=f"{label} (%)", **options)
        self._bounds = [
            (compare, schema[key], f"{words} {format_exact_percent(schema[key])}")
            for key, (compare, words) in _BOUNDS.items()
            if key in schema
        ]

    def prepare_value(self, value: Any) -> Any:
        return f"{100 * value:.10g}" if isinstance(value, float) else value

    def clean(self, value: Any) -> float | None:
        if (percentage := super().clean(value)) is None:
            return None
        fraction = round(float(percentage) / 100, 12)
        if not all(compare(fraction, bound) for compare, bound, _ in self._bounds):
            limits = " and ".join(text for *_, text in self._bounds)
            raise forms.ValidationError(f"Enter a percentage that is {limits}.")
        return fraction


def build_form_fields(model: type[BaseModel], skip: Collection[str] = ()) -> dict[str, forms.Field]:
    """Build a form field for each field of ``model`` that is not in ``skip``."""
    schema = model.model_json_schema()
    return {
        name: _build_form_field(name, entry, schema.get("$defs", {}))
        for name, entry in schema["properties"].items()
        if name not in skip
    }


def iterate_field_errors(error: ValidationError) -> Iterator[tuple[str | None, str]]:
    """Yield (field name, message) for each error. The name is None for model-level errors."""
    for detail in error.errors():
        name = str(detail["loc"][0]) if detail["loc"] else None
        context = detail.get("ctx", {})
        if detail["type"] == "value_error":
            yield name, detail["msg"].removeprefix("Value error, ")
        else:
            message = _ERROR_MESSAGES.get(detail["type"], "“{input}” is not allowed here.")
            yield name, message.format(input=detail["input"], **context)


def format_setting(value: Any) -> str:
    """Format the value of a setting for display."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting, value)) or "none"
    if isinstance(value, dict):
        pairs = (f"{key.replace('_', ' ')} {format_setting(item)}" for key, item in value.items())
        return "; ".join(pairs)
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value is None else str(value)


def _build_form_field(name: str, entry: dict[str, Any], definitions: dict[str, Any]) -> forms.Field:
    common = {
        "label": entry.get("title"),
        "help_text": entry.get("description", ""),
        "initial": entry.get("default"),
    }
    alternatives = [
        _resolve_reference(option, definitions) for option in entry.get("anyOf", [entry])
    ]
    is_optional = any(option.get("type") == "null" for option in alternatives)
    schema = alternatives[0]

    if name in PERCENT_SETTINGS:
        return PercentField(schema, required=not is_optional, **common)
    if "enum" in schema:
        return forms.TypedChoiceField(
            choices=([("", "None")] if is_optional else []) + _build_choices(schema),
            coerce=_get_enum_type(schema),
            empty_value=None,
            required=not is_optional,
            **common,
        )
    match schema["type"]:
        case "boolean" if is_optional:
            choices = [("unknown", "If available"), ("true", "Required"), ("false", "Off")]
            widget = forms.NullBooleanSelect()
            widget.choices = choices
            return forms.NullBooleanField(widget=widget, required=False, **common)
        case "boolean":
            return forms.BooleanField(required=False, **common)
        case "integer" | "number":
            field_class = forms.IntegerField if schema["type"] == "integer" else forms.FloatField
            return field_class(
                min_value=schema.get("minimum"),
                max_value=schema.get("maximum"),
                required=not is_optional,
                **common,
            )
        case "array":
            item = _resolve_reference(schema.get("items", {}), definitions)
            if "enum" not in item:
                return ListField(required=False, **common)
            return forms.TypedMultipleChoiceField(
                choices=_build_choices(item),
                coerce=_get_enum_type(item),
                widget=forms.CheckboxSelectMultiple,
                required=False,
                **common,
            )
    return forms.CharField(required=False, empty_value=None if is_optional else "", **common)


def _resolve_reference(entry: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    return definitions[entry["$ref"].rpartition("/")[2]] if "$ref" in entry else entry


def _get_enum_type(schema: dict[str, Any]) -> Any:
    return type(schema["enum"][0])


def _build_choices(schema: dict[str, Any]) -> list[tuple[Any, str]]:
    def format_label(value: Any) -> str:
        words = re.sub("[a-z]+", lambda word: _DISPLAY_NAMES.get(word[0], word[0]), str(value))
        return words.replace("+", " + ")

    return [(value, format_label(value)) for value in schema["enum"]]
