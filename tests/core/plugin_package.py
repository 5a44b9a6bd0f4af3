"""Install the plug-in of docs/library.md, and some faulty ones, in a temporary directory."""

import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import pytest

from classifier_core import plugins

_PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text("utf-8")
_TREE_METHOD = """
from sklearn.tree import DecisionTreeClassifier
from patchlens_intensity import Histogram

class Tree(Histogram):
    name = "tree"
    title = "Histogram tree"

    def build_estimator(self):
        return DecisionTreeClassifier()
"""


def install_package(directory, version="1.0"):
    """Build a wheel of the documented package, install it, and return the path to import from."""
    project = tomllib.loads(re.search(r"```toml\n(.*?)```", _PAGE, re.DOTALL)[1])["project"]
    groups = project["entry-points"]
    groups["patchlens.methods"] |= {
        "tree": "intensity_tree:Tree",
        "broken": "intensity_broken:Method",
        "invalid": "patchlens_intensity:np",
        "fusion": "patchlens_intensity:Histogram",
    }
    groups["patchlens.descriptors"]["broken"] = "intensity_broken:descriptor"
    stem = f"patchlens_intensity-{version}"
    files = {
        "patchlens_intensity.py": re.search(r"# patchlens_intensity.py(.*?)```", _PAGE, re.S)[1],
        "intensity_tree.py": _TREE_METHOD,
        "intensity_broken.py": "raise SystemExit('no licence key')",
        f"{stem}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {version}\n"
        ),
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        ),
        f"{stem}.dist-info/RECORD": "",
    }
    wheel, target = directory / f"{stem}-py3-none-any.whl", directory / stem
    with ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    command = [sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-cache", "--quiet"]
    subprocess.run([*command, "--python", sys.executable, "--target", target, wheel], check=True)
    return target


@contextmanager
def activate_package(path):
    """Make the package at ``path`` visible to this process, as if it had restarted."""

    def clear_caches():
        plugins._index_entry_points.cache_clear()
        plugins.find_plugins.cache_clear()

    # The descriptor names are fixed at import, and must not include this package's in later tests.
    import classifier_core.methods.patches.settings  # noqa: F401

    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path)
        clear_caches()
        try:
            yield
        finally:
            clear_caches()
