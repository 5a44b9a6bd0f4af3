"""Pin what each method predicts, so that a refactoring cannot change it unnoticed.

After an intended change, write the new values with `python -m tests.core.test_regression`.
"""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from classifier_core import load_model, train
from classifier_core.evaluation.scoring import score_held_out
from classifier_core.runs import Run, RunSettings, stages
from classifier_core.runs.library import execute_temporary_run
from classifier_core.runs.pooling import PooledFolds

EXPECTED_PATH = Path(__file__).with_name("regression.json")
#: Small settings that still run every stage of each method.
OPTIONS = {
    "fusion": {},
    "swin-lbp": {"image_size": 48, "patch_sizes": [12, 16, 24]},
    "pfp-lhcinca": {
        "image_size": 64,
        "pyramid_levels": 3,
        "max_features": 200,
        "min_features": 20,
        "tuning_evaluations": 3,
    },
    "mscs": {},
}


def write_gratings(directory):
    """Write three classes of gratings, noisy enough that the methods make mistakes."""
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[:48, :48] - 24
    for class_index, name in enumerate(("coarse", "medium", "fine")):
        (directory / name).mkdir(parents=True)
        for index in range(20):
            angle, frequency = rng.normal(0.6, 0.2), rng.normal(0.5 + 0.25 * class_index, 0.08)
            wave = np.sin(frequency * (rows * np.cos(angle) + columns * np.sin(angle)))
            disc = np.hypot(rows, columns) < rng.uniform(15, 21)
            pixels = 25 + disc * (100 + 45 * wave) + rng.normal(0, 10, disc.shape)
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(directory / name / f"{name}{index:02}.png")


def compute_predictions(method, directory):
    write_gratings(directory / "images")
    settings = {"method": method, "options": OPTIONS[method], "folds": 3, "paper_folds": 3}
    report = train(directory / "images", directory / "result", **settings)
    with (directory / "result" / "predictions.csv").open(encoding="utf-8") as stream:
        rows = sorted(csv.DictReader(stream), key=lambda row: row["file"])
    paths = sorted((directory / "images").glob("*/*0.png"))
    predictions = load_model(directory / "result" / "model.zip").answer_files(paths)
    return {
        "labels": "".join(row["predicted"][0] for row in rows),
        "probabilities": [round(float(row["p_medium"]), 3) for row in rows],
        "paper_confusion": report.paper_protocol.confusion,
        "model_probabilities": [round(each.probabilities["medium"], 3) for each in predictions],
    }


@pytest.mark.parametrize("method", OPTIONS)
def test_predictions_on_synthetic_data_are_unchanged(method, tmp_path):
    expected = json.loads(EXPECTED_PATH.read_text())[method]
    actual = compute_predictions(method, tmp_path)
    assert actual["labels"] == expected["labels"]
    assert actual["paper_confusion"] == expected["paper_confusion"]
    # Processors round differently.
    for key in ("probabilities", "model_probabilities"):
        assert actual[key] == pytest.approx(expected[key], abs=0.02)


@pytest.mark.shared_data
def test_a_whole_run_on_unseen_patients_stays_above_fusions_floor(fetal_planes):
    # The paper protocol has no effect on the validation score, so it gets the fewest folds.
    with execute_temporary_run(fetal_planes, RunSettings(paper_folds=2)) as run:
        report = run.load_report()
    assert report.grouped
    assert report.validation.balanced_accuracy >= 0.965


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("method", "minimum"), [("swin-lbp", 0.88), ("pfp-lhcinca", 0.87), ("mscs", 0.74)]
)
def test_balanced_accuracy_on_unseen_patients_stays_above_its_floor(
    method, minimum, fetal_planes, tmp_path
):
    run = Run.create(tmp_path / "run", fetal_planes, RunSettings(method=method), tmp_path / "cache")
    # The other steps have no effect on the validation score.
    for step in run.steps.values():
        if step.kind in (stages.PREPARE, stages.EXTRACT, stages.FOLD):
            run.execute_step(step.name, tmp_path / "attempt")
            run.commit_step(step.name, tmp_path / "attempt")
    pooled = PooledFolds(run)
    score = score_held_out(run.as_held_out(pooled.output.labels, pooled.decisions.probabilities))
    assert score.groups < score.images
    assert score.balanced_accuracy >= minimum


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        values = {method: compute_predictions(method, Path(scratch, method)) for method in OPTIONS}
    EXPECTED_PATH.write_text(json.dumps(values).replace("}, ", "},\n") + "\n")
