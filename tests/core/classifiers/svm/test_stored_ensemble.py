from dataclasses import replace
from pathlib import Path

import numpy as np

from classifier_core.classifiers.svm.model import SvmEnsemble
from classifier_core.inference import load_model, save_model
from classifier_core.inference.model_file import build_probe_image

RELEASED_MODEL = Path(__file__).parents[2] / "models/releases/format-2/swin-lbp.zip"


def test_a_model_file_with_an_ensemble_loads_and_averages_its_members(tmp_path):
    model = load_model(RELEASED_MODEL)
    classifiers = model.pipeline.predictor.layers[0].classifiers
    ((name, first),) = classifiers.items()
    second = replace(first, machines=[replace(m, bias=m.bias + 1) for m in first.machines])
    member_scores = []
    for classifier in (first, second):
        classifiers[name] = classifier
        member_scores.append(model.pipeline.predict_probe(build_probe_image()).scores)
    assert not np.allclose(*member_scores)

    classifiers[name] = SvmEnsemble([first, second], converged=True)
    save_model(model, tmp_path / "model.zip")
    pipeline = load_model(tmp_path / "model.zip").pipeline
    assert isinstance(pipeline.predictor.layers[0].classifiers[name], SvmEnsemble)
    np.testing.assert_allclose(
        pipeline.predict_probe(build_probe_image()).scores, np.mean(member_scores, axis=0)
    )
