"""Find and load the descriptors and methods that installed packages register as entry points.

Listing them reads only package metadata. A plug-in is imported when it is first needed.
"""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

from classifier_core.errors import PatchlensError

T = TypeVar("T")
PluginKind = Literal["descriptor", "method"]

_GROUPS: dict[PluginKind, str] = {
    "descriptor": "patchlens.descriptors",
    "method": "patchlens.methods",
}
#: A name becomes part of flags, URLs and feature names.
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,39}")

logger = logging.getLogger(__name__)


class PluginError(PatchlensError):
    """A plug-in, estimator or feature function is missing, or has failed."""


@dataclass(frozen=True)
class Plugin:
    """The identity of a plug-in, as a model file records it."""

    kind: PluginKind
    name: str
    #: The name and version of the distribution that registers it.
    package: str
    version: str

    def __str__(self) -> str:
        return f"{self.kind} plug-in “{self.name}” of the package {self.package} {self.version}"

    def load_object(self, validate: Callable[[Any], T]) -> T:
        """Import the registered object and return ``validate(object)``. Raises ``PluginError``."""
        try:
            return validate(_index_entry_points()[self].load())
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"The {self} cannot be loaded ({describe_exception(error)}). Repair or "
                "uninstall the package."
            ) from error


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


@cache
def _index_entry_points() -> dict[Plugin, EntryPoint]:
    try:
        installed: Any = entry_points()
    except Exception as error:  # One malformed entry_points.txt fails the whole scan.
        logger.warning("Plug-ins are disabled: unreadable metadata (%s)", describe_exception(error))
        installed = EntryPoints()
    return {
        Plugin(kind, entry.name, entry.dist.name, entry.dist.version): entry
        for kind, group in _GROUPS.items()
        for entry in installed.select(group=group)
        if entry.dist
    }


@cache
def find_plugins(kind: PluginKind, reserved_names: Collection[str]) -> dict[str, Plugin]:
    """Return the plug-ins of ``kind`` by name, ignoring invalid, reserved and ambiguous names."""
    candidates = defaultdict(list)
    for plugin in _index_entry_points():
        if plugin.kind == kind:
            candidates[plugin.name].append(plugin)
    plugins = {}
    for name, (plugin, *others) in sorted(candidates.items()):
        if name in reserved_names:
            logger.warning("Ignoring the %s: the name is built in.", plugin)
        elif others:
            logger.warning("Ignoring the %s: %s has the same name.", plugin, others[0].package)
        elif not _NAME_PATTERN.fullmatch(name):
            logger.warning("Ignoring the %s: names must match %s.", plugin, _NAME_PATTERN.pattern)
        else:
            plugins[name] = plugin
    return plugins


def require_plugin(required: Plugin) -> None:
    """Raise ``PluginError`` unless ``required`` is installed, in exactly its version."""
    if required in _index_entry_points():
        return
    alternatives = [
        f"{plugin.package} {plugin.version}"
        for plugin in _index_entry_points()
        if (plugin.kind, plugin.name) == (required.kind, required.name)
    ]
    cause = f"but {alternatives[0]} is installed" if alternatives else "which is not installed"
    raise PluginError(
        f"This model needs the {required}, {cause}. Install {required.package}=="
        f"{required.version} and restart Patchlens, or retrain the model."
    )


@cache
def compute_plugin_hash(plugin: Plugin) -> str:
    """Hash the version and source files of ``plugin``: an editable install changes only those."""
    digest = hashlib.sha256(str(plugin).encode())
    spec = find_spec(_index_entry_points()[plugin].module.partition(".")[0])
    assert spec
    directories = spec.submodule_search_locations or ()
    paths = sorted(path for directory in directories for path in Path(directory).rglob("*.py"))
    if not paths and spec.origin:
        paths = [Path(spec.origin)]
    for path in filter(Path.is_file, paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:24]


def hash_plugins_of_modules(module_names: Collection[str]) -> list[str]:
    """Return the hash of each plug-in whose top-level package has one of ``module_names``."""
    packages = {name.partition(".")[0] for name in module_names}
    return [
        compute_plugin_hash(plugin)
        for plugin, entry in _index_entry_points().items()
        if entry.value.replace(":", ".").partition(".")[0] in packages
    ]
