import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from classifier_core.commands import main
from classifier_core.errors import PatchlensError
from classifier_core.inference import load_model


@pytest.fixture(scope="module")
def model_path(example_run):
    return example_run.results_directory / "model.zip"


@pytest.fixture(scope="module")
def model(model_path):
    return load_model(model_path)


@pytest.fixture(scope="module")
def cells(example_directory):
    return sorted(example_directory.glob("**/centromere/*.png"))


def test_the_model_stores_the_rule_that_the_run_validated(model, example_run):
    assert model.card.verdicts == example_run.load_report().verdicts
    assert model.card.verdicts.rule.min_count == 5


def test_a_screening_rule_set_after_training_keeps_the_verdicts(model, cells):
    screening_model = model.with_screening(["centromere"], 0.75)
    card = screening_model.card
    assert card.verdicts.rule.positive_classes == ["centromere"]
    assert card.per_group.images == model.card.per_group.images
    assert screening_model.answer_specimen(cells[:6]).verdict.label == "centromere"


def test_copies_of_a_file_count_once(model, cells, tmp_path):
    Image.open(cells[0]).save(tmp_path / "copy.tiff")
    specimen = model.answer_specimen([cells[0]] * 5 + [tmp_path / "copy.tiff"])
    assert (specimen.verdict.outcome, specimen.verdict.object_count) == ("too_few", 1)
    assert (specimen.duplicate_count, len(specimen.predictions)) == (5, 6)


def test_a_field_gets_a_verdict_from_a_model_of_single_cells(model, cells, tmp_path):
    images = [np.asarray(Image.open(path)) for path in cells[:6]]
    field = np.full((400, 600, *images[0].shape[2:]), np.median(images[0][0]), np.uint8)
    for index, image in enumerate(images * 2):
        top, left = 20 + 125 * (index // 4), 20 + 140 * (index % 4)
        field[top : top + image.shape[0], left : left + image.shape[1]] = image
    Image.fromarray(field).save(tmp_path / "field.png")
    specimen = model.answer_specimen([tmp_path / "field.png"])
    assert specimen.verdict.label == "centromere"
    assert specimen.predictions[0].counts is None


def test_predict_prints_the_verdict(model_path, cells, capsys):
    arguments = ["predict", str(model_path), *map(str, cells[:6]), "--specimen"]
    main([*arguments, "--json"])
    document = json.loads(capsys.readouterr().out)
    assert (document["verdict"]["label"], len(document["predictions"])) == ("centromere", 6)
    main(arguments)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Specimen: centromere (")


def test_a_model_without_verdicts_refuses(model, cells):
    ungrouped = replace(model, card=model.card.model_copy(update={"per_group": None}))
    with pytest.raises(PatchlensError, match="no specimen verdicts"):
        ungrouped.answer_specimen(cells)
