"""Model files of each released format, trained on synthetic cells. Never regenerate them."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from classifier_core.inference import load_model
from classifier_core.inference.model_file import load_training_signature

RELEASES = sorted((Path(__file__).parent / "releases").iterdir())
MODELS = [path for release in RELEASES for path in sorted(release.glob("*.zip"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_gives_its_recorded_predictions(path, tmp_path, monkeypatch):
    # Loading a model installs the weights that it contains.
    monkeypatch.setenv("PATCHLENS_DATA_DIR", str(tmp_path))
    expected = json.loads((path.parent / "answers.json").read_text())[path.name]
    predictions = load_model(path).answer_files([path.parent / name for name in expected])
    for prediction, recorded in zip(predictions, expected.values(), strict=True):
        assert (prediction.outcome, prediction.label) == (recorded["outcome"], recorded["label"])
        assert prediction.probabilities == pytest.approx(recorded["probabilities"], abs=0.01)
        assert prediction.counts == recorded.get("counts")
        if "prediction_set" in recorded:
            assert set(prediction.prediction_set or ()) == set(recorded["prediction_set"] or ())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_method_has_a_released_model(release):
    names = {path.stem for path in release.glob("*.zip")}
    assert {"fusion", "swin-lbp", "pfp-lhcinca", "mscs"} <= names


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_training_signature_equals_that_of_the_whole_model(release):
    fingerprints, margins = load_training_signature(release / "fusion.zip")
    model = load_model(release / "fusion.zip")
    assert margins == model.pipeline.preprocessor.margins
    np.testing.assert_equal(asdict(fingerprints), asdict(model.fingerprints))
