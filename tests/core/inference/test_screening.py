"""Screening and prediction sets, through the library and the commands."""

import json
from argparse import ArgumentParser
from pathlib import Path

import pytest

from classifier_core.commands import screen
from classifier_core.datasets import PixelStore, example, read_dataset
from classifier_core.errors import PatchlensError
from classifier_core.inference import load_model
from classifier_core.runs.external_validation import evaluate_model

FORMAT_1_MODEL = Path(__file__).parents[1] / "models/releases/format-1/mscs.zip"


@pytest.fixture(scope="module")
def model_path(example_run):
    return example_run.results_directory / "model.zip"


@pytest.fixture(scope="module")
def images(example_dataset):
    return [example_dataset.store.load_image(item.digest) for item in example_dataset.items[::8]]


def run_command(*arguments):
    parser = ArgumentParser()
    screen.add_arguments(parser)
    screen.run(parser.parse_args(list(map(str, arguments))))


def test_the_command_stores_a_rule_that_overrides_the_target_error(
    model_path, images, tmp_path, capsys
):
    positives = load_model(model_path).classes[:2]
    arguments = [model_path, "--positive-class", *positives, "--prevalence", 0.02]
    run_command(*arguments, "--json")
    point = json.loads(capsys.readouterr().out)[-1]
    arguments += ["--target-sensitivity", point["target_sensitivity"], "--out", tmp_path / "m.zip"]
    run_command(*arguments)
    model = load_model(tmp_path / "m.zip").with_target_error(0.001)
    assert model.card.screening.model_dump(mode="json") == point
    predictions = model.answer(images)
    assert {prediction.outcome for prediction in predictions} == {"answered"}
    assert {(p.screening.result, p.label in positives) for p in predictions} == {
        ("refer", True),
        ("no_sign", False),
    }
    with pytest.raises(PatchlensError, match="exists"):
        run_command(*arguments)


def test_external_validation_scores_the_screening_rule(model_path, tmp_path):
    example.write_example(tmp_path / "data", specimens_per_class=1, cells_per_specimen=2, seed=7)
    dataset = read_dataset(tmp_path / "data", PixelStore(tmp_path / "pixels"))
    model = load_model(model_path)
    model = model.with_screening(model.classes[:2], 0.8)
    positives = [item for item in dataset.items if item.label in model.classes[:2]]
    output, _ = model.pipeline.predict_scores(
        [dataset.store.load_image(i.digest) for i in positives]
    )
    labels = model.pipeline.decide_labels(output, model.card.build_decision_rule()).labels
    binary = evaluate_model(model, dataset).binary
    assert binary.positive_class == " or ".join(model.classes[:2])
    assert binary.at_target.sensitivity.value == (labels < 2).mean()


def test_classes_with_four_specimens_are_never_ruled_out(model_path, images):
    model = load_model(model_path)
    for prediction in model.answer(images[:3]):
        ranking = sorted(model.classes, key=prediction.probabilities.get, reverse=True)
        assert prediction.prediction_set == ranking


def test_a_format_1_model_has_no_prediction_set_and_cannot_screen():
    model = load_model(FORMAT_1_MODEL)
    assert model.card.build_decision_rule().prediction_sets is None
    assert len(set(model.card.abstention.find_rule().thresholds)) == 1
    with pytest.raises(PatchlensError, match="Train it again"):
        model.with_screening(model.classes[:1], 0.8)
