"""The methods, by the names that users type: the built-in ones, then the installed plug-ins."""

import logging
from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from classifier_core.methods.base import Method
from classifier_core.plugins import Plugin, PluginError, find_plugins

BUILT_IN_METHODS = ("fusion", "swin-lbp", "pfp-lhcinca", "mscs")
#: The method of a script's own estimator or feature function. It can be looked up, but is not
#: listed, because no other interface can supply those objects.
CUSTOM_METHOD = "custom"
#: Not listed either: it needs a stored model.
ADAPTED_METHOD = "adapted"
NO_BASE_MODEL = "The method “adapted” starts from a stored model. Use `patchlens adapt`."

_IMPORT_PATHS = {
    "fusion": "fusion.method:Fusion",
    "swin-lbp": "patches.swin_lbp:SwinLbp",
    "pfp-lhcinca": "patches.pfp_lhcinca:PfpLhcinca",
    "mscs": "mscs.method:Mscs",
    CUSTOM_METHOD: "estimator.custom:CustomMethod",
    ADAPTED_METHOD: "adapted.method:AdaptedMethod",
}
_MAX_TITLE_LENGTH = 80

logger = logging.getLogger(__name__)


def find_method_plugins() -> dict[str, Plugin]:
    return find_plugins("method", tuple(_IMPORT_PATHS))


def load_method_class(name: str) -> type[Method]:
    """Import the method ``name``. Raises ``PluginError`` if it is unknown or broken."""
    if name in _IMPORT_PATHS:
        method: type[Method] = resolve_name(f"{__name__}.{_IMPORT_PATHS[name]}")
        return method
    if name not in find_method_plugins():
        raise PluginError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return _load_plugin_method(find_method_plugins()[name])


@cache
def _load_plugin_method(plugin: Plugin) -> type[Method]:
    def validate_method(method: Any) -> type[Method]:
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise TypeError(f"{method!r} is not a subclass of Method")
        if method.name != plugin.name:
            raise ValueError(f"name={method.name!r} differs from the entry point's name")
        if not (method.summary and 0 < len(method.title) <= _MAX_TITLE_LENGTH):
            raise ValueError(f"it needs a summary, and a title of 1 to {_MAX_TITLE_LENGTH} letters")
        # The form, the API and the model file rely on defaults and on a JSON form.
        method.model_validate(method().model_dump(mode="json"))
        method.model_json_schema()
        return method

    return plugin.load_object(validate_method)


@cache
def _is_loadable(plugin: Plugin) -> bool:
    try:
        _load_plugin_method(plugin)
    except PluginError as error:
        logger.warning("%s", error)
        return False
    return True


class _LazyMethodRegistry(Mapping[str, type[Method]]):
    """Import each method on first access, so that using one does not load the others."""

    def __getitem__(self, name: str) -> type[Method]:
        try:
            return load_method_class(name)
        except PluginError as error:
            raise KeyError(name) from error

    def __iter__(self) -> Iterator[str]:
        yield from BUILT_IN_METHODS
        yield from (name for name, plugin in find_method_plugins().items() if _is_loadable(plugin))

    def __len__(self) -> int:
        return sum(1 for _ in self)


METHODS: Mapping[str, type[Method]] = _LazyMethodRegistry()


def list_required_plugins(method: Method) -> list[Plugin]:
    """Return the plug-ins that a model of ``method`` needs."""
    plugins = [] if method.name in _IMPORT_PATHS else [find_method_plugins()[method.name]]
    if build_base_method := getattr(method, "build_base_method", None):
        plugins += list_required_plugins(build_base_method())
    for extractor in method.build_extractors():
        plugins += getattr(extractor, "plugins", ())
    return list(dict.fromkeys(plugins))


def describe_method(name: str, options: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    """Return a finished run's method description and citations, even if its plug-in is gone."""
    try:
        method = load_method_class(name).model_validate(options)
        return method.describe_settings(), method.citations
    except (PluginError, ValidationError):
        settings = ", ".join(f"{key}={value}" for key, value in options.items())
        return f"Its settings were {settings}." if settings else "It had no settings.", ()
