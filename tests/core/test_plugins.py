"""Entry points of a really installed distribution."""

import json
import os
import subprocess
import sys

import pytest

from classifier_core import load_model, train
from classifier_core.commands import main
from classifier_core.errors import ModelFileError, PatchlensError
from classifier_core.features.patches import Grid, PatchExtractor
from classifier_core.methods import BUILT_IN_METHODS, METHODS
from tests.core.plugin_package import activate_package, install_package


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return install_package(tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="module")
def upgraded_package(tmp_path_factory):
    return install_package(tmp_path_factory.mktemp("package"), "2.0")


@pytest.fixture(scope="module")
def result(package, example_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    flags = ["--method", "histogram", "--histogram-bins", "8", "--folds", "2", "--paper-folds", "2"]
    with activate_package(package):
        assert main(["train", str(example_directory), "--out", str(directory), *flags]) == 0
    return directory


def test_a_plugin_method_trains_and_predicts(package, result, example_directory):
    report = json.loads((result / "report.json").read_text("utf-8"))
    assert report["details"]["facts"]["Features"] == "8"
    assert report["provenance"]["versions"]["patchlens-intensity"] == "1.0"
    with activate_package(package):
        model = load_model(result / "model.zip")
        [prediction] = model.answer_files([next(example_directory.rglob("*.png"))])
    assert sum(prediction.probabilities.values()) == pytest.approx(1)


def test_a_model_names_its_missing_or_changed_plugin(result, upgraded_package):
    required = "“histogram” of the package patchlens-intensity 1.0"
    with pytest.raises(ModelFileError, match=f"{required}, which is not installed"):
        load_model(result / "model.zip")
    with (
        activate_package(upgraded_package),
        pytest.raises(ModelFileError, match=f"{required}, but patchlens-intensity 2.0 is"),
    ):
        load_model(result / "model.zip")


def test_faulty_plugins_are_not_listed_and_report_their_cause(package, tmp_path):
    with activate_package(package):
        assert list(METHODS) == [*BUILT_IN_METHODS, "histogram", "tree"]
        assert METHODS["fusion"].title == "Fusion"
        for method, cause in [("broken", "no licence key"), ("invalid", "not a subclass")]:
            with pytest.raises(PatchlensError, match=f"“{method}”.*{cause}"):
                train(tmp_path, tmp_path, method=method)


def test_another_version_or_option_has_another_cache_key(package, upgraded_package):
    keys = []
    for path in (package, upgraded_package):
        with activate_package(path):
            keys.append(PatchExtractor(32, [Grid("quartiles", 32, 16)]).key)
            keys += [METHODS["histogram"](bins=n).build_extractors()[0].key for n in (4, 8)]
    assert len(set(keys)) == 6


def test_a_plugin_descriptor_trains_and_is_imported_only_when_chosen(
    package, example_directory, tmp_path
):
    script = """
import sys
from classifier_core.commands import main
from classifier_core.methods import METHODS

schema = METHODS["swin-lbp"].model_json_schema()
assert "quartiles" in schema["properties"]["descriptors"]["items"]["enum"]
assert "patchlens_intensity" not in sys.modules
assert main([*sys.argv[1:], "--descriptors", "broken"]) == 1
assert main([*sys.argv[1:], "--descriptors", "quartiles"]) == 0
assert main(["predict", sys.argv[4] + "/model.zip", sys.argv[2] + "/membrane"]) == 0
"""
    flags = (
        "--method swin-lbp --image-size 32 --patch-sizes 16 --selector none --classifiers "
        "discriminant --folds 2 --paper-folds 2 --features"
    )
    process = subprocess.run(
        [
            sys.executable,
            "-c",
            script,
            "train",
            example_directory,
            "--out",
            tmp_path,
            *flags.split(),
        ],
        env=os.environ | {"PYTHONPATH": str(package), "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert process.returncode == 0, process.stderr
    assert "--descriptors: The descriptor plug-in “broken”" in process.stderr
    header = (tmp_path / "features.csv").read_text("utf-8").partition("\n")[0]
    assert header.count("quartiles") == (1 + 4) * 3
    with pytest.raises(ModelFileError, match=r"descriptor plug-in “quartiles”.*not installed"):
        load_model(tmp_path / "model.zip")
