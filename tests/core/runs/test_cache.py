"""The feature cache never returns corrupt features, nor those of other code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import classifier_core
from classifier_core.features import code_hash
from classifier_core.features.extractor import Extractor
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.runs.cache import FeatureCache


class MeanExtractor(Extractor):
    key = "mean"

    def __init__(self):
        self.extracted_images = []

    def extract_features(self, image):
        self.extracted_images.append(image)
        return {"mean": image.mean(axis=0)}


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (4, 16, 16)).astype(np.uint8)


@pytest.fixture
def extract_features(images, build_dataset, tmp_path):
    dataset = build_dataset(images, list("abab"))
    items = sorted(dataset.items, key=lambda item: item.file)
    cache = FeatureCache(tmp_path / "features", dataset.store, Preprocessor())
    return lambda extractor: cache.load_or_extract([extractor], items).read_block("mean")


@pytest.mark.parametrize("file_name", ["0.npy", "digests", "blocks", "checksum"])
@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_a_damaged_chunk_is_rebuilt_once(extract_features, images, tmp_path, file_name, damage):
    extractor = MeanExtractor()
    extract_features(extractor)
    (path,) = tmp_path.glob(f"features/*/chunk-*/{file_name}")
    data = path.read_bytes()
    if damage == "delete":
        path.unlink()
    else:
        corrupt = data[:-1] + (bytes([data[-1] ^ 1]) if damage == "flip" else b"")
        (tmp_path / "corrupt").write_bytes(corrupt)
        (tmp_path / "corrupt").replace(path)
    for _ in range(2):
        assert np.array_equal(extract_features(extractor), images.mean(axis=1))
    assert len(extractor.extracted_images) == 2 * len(images)


def test_another_library_version_does_not_reuse_features(extract_features, images, monkeypatch):
    extractor = MeanExtractor()
    extract_features(extractor)
    monkeypatch.setattr(code_hash, "_get_library_version", lambda name: "0.0")
    code_hash.compute_code_hash.cache_clear()
    extract_features(extractor)
    code_hash.compute_code_hash.cache_clear()
    assert len(extractor.extracted_images) == 2 * len(images)


SCRIPT = """
from pathlib import Path
from types import SimpleNamespace
import numpy as np
from classifier_core.datasets import Picture
from classifier_core.datasets.dataset import Item
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.features.extractor import Extractor
from classifier_core.features.callee import compute_value
from classifier_core.runs.cache import FeatureCache

class ConstantExtractor(Extractor):
    key = "constant"
    def extract_features(self, image):
        return {"value": np.array([compute_value()])}

store = SimpleNamespace(load_image=lambda digest: Picture(np.zeros((4, 4), np.uint8)))
cache = FeatureCache(Path("cache"), store, Preprocessor())
features = cache.load_or_extract([ConstantExtractor()], [Item("a", "0", "a", 4, 4)])
print(features.read_block("value").item())
"""


def test_changed_code_in_a_callee_does_not_reuse_features(tmp_path):
    package = tmp_path / "classifier_core"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(classifier_core.__file__).parent, package, ignore=ignore)
    for value in (1, 2):
        (package / "features" / "callee.py").write_text(f"def compute_value(): return {value}")
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", SCRIPT], cwd=tmp_path, env=environment
        )
        assert int(output) == value
