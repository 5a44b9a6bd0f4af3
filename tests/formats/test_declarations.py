import json
import shutil
import zipfile
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from classifier_core.datasets import PixelStore
from classifier_core.errors import ModelFileError
from classifier_core.features.extractor import run_extractors
from classifier_core.format_migrations import FormatError
from classifier_core.inference import load_model
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.card import Card
from classifier_core.inference.ood import OodExtractor
from classifier_core.runs import Run
from classifier_core.serialization import deserialize_value, serialize_value, storable
from tests.core.inference.test_model_file import rewrite_manifest
from tests.formats.schemas import REPOSITORY

FORMAT_1_MODEL = REPOSITORY / "tests/core/models/releases/format-1/mscs.zip"


@pytest.fixture
def run(tmp_path):
    shutil.unpack_archive(REPOSITORY / "tests/core/runs/releases/format-1/run.zip", tmp_path)
    return Run(tmp_path / "run", PixelStore(tmp_path / "pixels"), tmp_path / "cache")


@storable("test-interval")
@dataclass
class Interval:
    low: float
    high: float = 1.0

    @cached_property
    def width(self):
        return self.high - self.low


def test_only_declared_fields_are_saved():
    interval = Interval(0.25)
    interval._cache = interval.width
    node = serialize_value(interval, [])
    assert node == {"object": "test-interval", "state": {"low": 0.25, "high": 1.0}}
    assert deserialize_value(node, None) == interval


def test_saving_names_a_renamed_attribute():
    interval = Interval(0.25)
    interval.upper = vars(interval).pop("high")
    with pytest.raises(FormatError, match=r"'test-interval'.*missing 'high'; undeclared 'upper'"):
        serialize_value(interval, [])


@pytest.mark.parametrize(
    ("state", "message"),
    [({"low": 0}, "missing 'high'"), ({"low": 0, "high": 1, "width": 1}, "undeclared 'width'")],
)
def test_loading_uses_no_class_default_and_accepts_no_extra_field(state, message):
    with pytest.raises(FormatError, match=message):
        deserialize_value({"object": "test-interval", "state": state}, None)


def test_a_storable_class_needs_fields_and_a_name_of_its_own():
    class Plain:
        pass

    with pytest.raises(TypeError, match="Plain declares no fields"):
        storable("test-plain")(Plain)
    with pytest.raises(TypeError, match=Calibrator.__name__):
        storable("calibrator", fields=[])(Plain)


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ((), "extractors"),
        (("card",), "synthetic"),
        (("content", "dict"), "detector"),
        (("content", "dict", "calibrator", "state"), "calibration"),
    ],
)
def test_a_model_with_a_renamed_field_is_refused_by_name(example_run, tmp_path, path, key):
    def rename_key(manifest):
        node = manifest
        for name in path:
            node = node[name]
        node["renamed"] = node.pop(key)
        return manifest

    source = example_run.results_directory / "model.zip"
    with pytest.raises(ModelFileError, match=f"missing '{key}'; undeclared 'renamed'"):
        load_model(rewrite_manifest(source, tmp_path / "model.zip", rename_key))


def test_a_model_of_another_extractor_version_is_refused(example_run, monkeypatch):
    monkeypatch.setattr(OodExtractor, "version", 2)
    for path in (example_run.results_directory / "model.zip", FORMAT_1_MODEL):
        with pytest.raises(ModelFileError, match="version 1 of the extractor 'ood', and version 2"):
            load_model(path)


def test_a_run_does_not_resume_with_another_extractor_version(run, tmp_path, monkeypatch):
    monkeypatch.setattr(OodExtractor, "version", 2)
    with pytest.raises(FormatError, match="The run was fitted with version 1"):
        run.execute_step("final", tmp_path / "attempt")


def test_an_extractor_must_return_its_declared_blocks(monkeypatch):
    monkeypatch.setattr(OodExtractor, "block_names", ("other",))
    with pytest.raises(FormatError, match="missing 'other'; undeclared 'familiarity'"):
        run_extractors([OodExtractor()], [np.eye(32, dtype=np.uint8)])


def test_a_step_must_return_its_declared_keys(run, tmp_path, monkeypatch):
    monkeypatch.setattr("classifier_core.runs.execution.dispatch_step", lambda *_: {"test": None})
    with pytest.raises(FormatError, match=r"step 'final'.*missing 'details', 'predictor'"):
        run.execute_step("final", tmp_path / "attempt")


@pytest.mark.parametrize("file", ["run.json", "steps/report/report.json"])
def test_a_run_of_a_newer_format_asks_for_an_upgrade(run, file):
    path = run.directory / file
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    with pytest.raises(FormatError, match=r"format version 99.*Upgrade"):
        _ = run.settings, run.load_report()


def test_a_damaged_step_output_is_reported_by_name(run):
    (run.get_step_directory("final") / "output.zip").write_bytes(b"")
    with pytest.raises(FormatError, match=r"final/output\.zip is damaged"):
        run.load_output("final")


def test_a_format_1_card_gets_its_group_counts_and_is_then_stored_unchanged():
    with zipfile.ZipFile(FORMAT_1_MODEL) as archive:
        stored = json.loads(archive.read("manifest.json"))["card"]
    card = Card.from_stored(stored)
    assert card.abstention.group_count == stored["validation"]["groups"]
    assert len(card.abstention.class_group_counts) == len(card.classes)
    assert Card.from_stored(card.model_dump(mode="json")) == card
