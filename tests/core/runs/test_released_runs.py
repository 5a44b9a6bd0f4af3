"""A run of each released format, trained on synthetic cells. Never regenerate them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from classifier_core.datasets import PixelStore
from classifier_core.inference import load_model
from classifier_core.runs import Run
from classifier_core.runs.export import write_result
from classifier_core.runs.steps import detector

CONFUSION_BY_RELEASE = {
    "format-1": [[4, 0], [2, 2]],
    "format-2": [
        [0, 0, 0, 1, 3],
        [0, 4, 0, 0, 0],
        [0, 0, 4, 0, 0],
        [0, 0, 0, 4, 0],
        [0, 0, 0, 0, 4],
    ],
}
only_format_1 = pytest.mark.parametrize("release", ["format-1"])


@pytest.fixture(params=CONFUSION_BY_RELEASE)
def release(request):
    return request.param


@pytest.fixture
def run(release, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "releases" / release / "run.zip", tmp_path)
    return Run(tmp_path / "run", PixelStore(tmp_path / "pixels"), tmp_path / "cache")


def list_step_directories(run):
    return {path.name for path in (run.directory / "steps").iterdir()}


def test_a_finished_run_opens_and_exports(run, release, tmp_path):
    write_result(run, tmp_path / "result", png=False)
    report = json.loads((tmp_path / "result/report.json").read_bytes())
    assert report["validation"]["confusion"] == CONFUSION_BY_RELEASE[release]
    assert "Indexing the training images" in run.sum_step_seconds()


@pytest.mark.parametrize("pending_steps", [["report"], ["report", "fold-1", "final", "extract-0"]])
def test_an_unfinished_run_reuses_its_outputs_and_gives_the_same_model(run, release, pending_steps):
    images = [run.store.load_image(item.digest) for item in run.get_training_items()]
    expected = load_model(run.results_directory / "model.zip").answer(images)
    step_directories = list_step_directories(run)
    for name in pending_steps:
        shutil.rmtree(run.directory / "steps" / name)

    run.execute_pending_steps()
    assert list_step_directories(run) == step_directories
    assert run.load_report().validation.confusion == CONFUSION_BY_RELEASE[release]
    actual = load_model(run.results_directory / "model.zip").answer(images)
    for prediction, recorded in zip(actual, expected, strict=True):
        assert prediction.probabilities == pytest.approx(recorded.probabilities, abs=0.01)


@only_format_1
def test_a_queued_job_executes_steps_by_their_format_1_names(run, release):
    for name in ("remember", "report"):
        shutil.rmtree(run.directory / "steps" / name)
    for name in ("remember", "report"):
        run.execute_step(name, run.directory / "attempt")
        run.commit_step(name, run.directory / "attempt")
    assert "index-images" in list_step_directories(run)
    assert run.load_report().validation.confusion == CONFUSION_BY_RELEASE[release]


@only_format_1
def test_the_detector_step_has_both_names(run, monkeypatch):
    monkeypatch.setitem(run._plan, "split", replace(run.partition, training_fields=[0]))
    monkeypatch.setattr(detector, "train_detector", lambda *_: "trained")
    run.execute_step("finder", run.directory / "attempt")
    run.commit_step("finder", run.directory / "attempt")
    (run.directory / "steps/detector").rename(run.directory / "steps/finder")
    assert run.load_output("detector") == "trained"
