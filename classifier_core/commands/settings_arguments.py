"""The flags for a run's settings, and for the options of every installed method."""

from argparse import SUPPRESS, ArgumentError, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic.fields import FieldInfo

from classifier_core.commands.flags import add_flags, format_flag, get_supplied_values
from classifier_core.commands.terminal import print_warning
from classifier_core.errors import PatchlensError
from classifier_core.methods import BUILT_IN_METHODS, METHODS, find_method_plugins
from classifier_core.runs.settings import InvalidSettingError, RunSettings

_RUN_FIELDS = {
    name: field
    for name, field in RunSettings.model_fields.items()
    if name not in ("method", "options", "by")
}
_BUILT_IN_OPTIONS = {
    name: field
    for method in BUILT_IN_METHODS
    for name, field in METHODS[method].model_fields.items()
}


def add_settings_arguments(parser: ArgumentParser) -> None:
    # A broken plug-in is a choice too, so that choosing it reports the cause.
    choices = [*BUILT_IN_METHODS, *find_method_plugins()]
    parser.add_argument("--method", choices=choices, default=SUPPRESS, help="by default, fusion")
    add_flags(parser.add_argument_group("cohort, target and validation"), _RUN_FIELDS)
    add_flags(parser.add_argument_group("customising a method"), _BUILT_IN_OPTIONS)
    for method, plugin in find_method_plugins().items():
        if fields := _select_plugin_options(method):
            try:
                add_flags(parser.add_argument_group(str(plugin)), fields)
            except ArgumentError as error:
                print_warning(f"Some flags of the {plugin} are unavailable ({error}).")


def _select_plugin_options(method: str) -> dict[str, FieldInfo]:
    """Return the options that need a flag of their own, by names prefixed with ``method``."""
    fields = METHODS[method].model_fields if method in list(METHODS) else {}
    return {
        f"{method}-{name}": field
        for name, field in fields.items()
        if name not in _BUILT_IN_OPTIONS or field.annotation != _BUILT_IN_OPTIONS[name].annotation
    }


def get_supplied_settings(arguments: Namespace) -> dict[str, Any]:
    """Return the supplied flags as the values of ``RunSettings.override``."""
    options = get_supplied_values(arguments, _BUILT_IN_OPTIONS)
    for method in find_method_plugins():
        for name, value in get_supplied_values(arguments, _select_plugin_options(method)).items():
            if getattr(arguments, "method", None) != method:
                raise PatchlensError(f"{format_flag(name)} needs --method {method}.")
            options[name.removeprefix(f"{method}-")] = value
    return get_supplied_values(arguments, ["method", *_RUN_FIELDS]) | {"options": options}


def build_settings(arguments: Namespace, base: RunSettings) -> RunSettings:
    """Return ``base``, overridden by the supplied flags."""
    with translate_setting_errors(arguments):
        return base.override(get_supplied_settings(arguments))


@contextmanager
def translate_setting_errors(arguments: Namespace) -> Iterator[None]:
    """Name the flag, rather than the keyword, in an ``InvalidSettingError`` from the block."""
    try:
        yield
    except InvalidSettingError as error:
        if error.setting is None:
            raise
        prefixed_name = f"{getattr(arguments, 'method', '')}-{error.setting}"
        name = prefixed_name if hasattr(arguments, prefixed_name) else error.setting
        raise PatchlensError(f"{format_flag(name)}: {error.reason}") from error
