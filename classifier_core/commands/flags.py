"""Generate command-line flags from pydantic fields, so that each setting is declared once."""

from argparse import SUPPRESS, BooleanOptionalAction, Namespace, _ActionsContainer
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from classifier_core.methods.base import is_internal_field


def format_flag(name: object) -> str:
    return f"--{name}".replace("_", "-")


def add_flags(parser: _ActionsContainer, fields: Mapping[str, FieldInfo]) -> None:
    """Add a flag for each field. Pydantic validates the values; omitted flags set no attribute."""
    for name, field in fields.items():
        if is_internal_field(field):
            continue
        annotation, options = field.annotation, dict[str, Any]()
        if name == "where":
            options |= {"action": "append", "metavar": "CONDITION"}
        elif get_origin(annotation) is tuple:
            annotation = get_args(annotation)[0]
            options |= {"nargs": "*", "action": "extend"}
        elif tuple[str, ...] in get_args(annotation):
            options |= {"nargs": "+", "action": "extend"}
        if annotation in (bool, bool | None):
            options["action"] = BooleanOptionalAction
        elif get_origin(annotation) is Literal:
            options |= {"choices": get_args(annotation), "type": type(get_args(annotation)[0])}
        else:
            metavar = "COLUMN" if name.endswith("_by") else name.split("_")[-1].upper()
            options.setdefault("metavar", metavar)
        help_text = (field.description or "").replace("%", "%%")
        parser.add_argument(
            format_flag(name), dest=name, default=SUPPRESS, help=help_text, **options
        )


def get_supplied_values(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if hasattr(arguments, name)}
