"""External validation from a model file, and with the training data at hand."""

import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from classifier_core.commands import evaluate as evaluate_command
from classifier_core.datasets import Picture
from classifier_core.datasets.checks.overlap import Overlap
from classifier_core.errors import PatchlensError
from classifier_core.inference.model_file import load_model
from classifier_core.reporting.wording import describe_external_diagnostic
from classifier_core.runs.external_validation import AmbiguousIdsError, evaluate_model

LABELS = list("ab") * 12


def generate_images(labels, seed, contrast=100):
    """Return noise images; those of class "b" have stripes of ``contrast``."""
    random = np.random.default_rng(seed)
    stripes = contrast * (np.arange(48)[:, None] % 8 < 4)
    return [random.integers(0, 128, (48, 48)) + stripes * (label == "b") for label in labels]


@pytest.fixture
def model(build_dataset, train_run):
    return load_model(
        train_run(build_dataset(generate_images(LABELS, 0), LABELS)).results_directory / "model.zip"
    )


@pytest.fixture
def external(build_dataset):
    """Twelve new images, two for each of the patients p0 to p5."""
    groups = [f"p{index // 2}" for index in range(12)]
    return build_dataset(generate_images(LABELS[:12], 1), LABELS[:12], group=groups)


def test_mirrored_and_rotated_training_images_are_not_scored(model, build_dataset):
    transforms = [np.fliplr, np.flipud, np.rot90, np.transpose]
    copies = [
        transform(image)
        for transform, image in zip(transforms, generate_images(LABELS[:4], 0), strict=True)
    ]
    report = evaluate_model(
        model, build_dataset(copies + generate_images(LABELS[:6], 1), LABELS[:10])
    )
    assert sorted(report.seen_in_training) == ["0.png", "1.png", "2.png", "3.png"]
    assert (report.test.images, report.patient_check) == (6, "none")


def test_a_training_image_excludes_the_other_images_of_its_patient(model, build_dataset):
    images = generate_images(LABELS[:1], 0) + generate_images(LABELS[1:6], 1)
    report = evaluate_model(model, build_dataset(images, LABELS[:6], group=list("ppqqrr")))
    assert (report.seen_in_training, report.shared_patient_files) == (["0.png"], ["1.png"])
    assert report.test.images == 4


def test_equal_ids_need_a_decision_unless_a_study_confirms_them(model, external):
    overlap = Overlap(same_study_files={"0.png"}, equal_id_files={f"{n}.png" for n in range(4)})
    with pytest.raises(AmbiguousIdsError) as raised:
        evaluate_model(model, external, overlap=overlap)
    assert raised.value.ids == ["p1"]
    assert evaluate_model(model, external, overlap=overlap, ids_are_shared=True).test.images == 8
    assert evaluate_model(model, external, overlap=overlap, ids_are_shared=False).test.images == 10

    overlap = Overlap(equal_id_files={item.file for item in external.items})
    with pytest.raises(PatchlensError, match="from patients in the model's training data"):
        evaluate_model(model, external, overlap=overlap, ids_are_shared=True)


def test_a_partial_validation_reports_no_precision(model, external):
    assert evaluate_model(model, external).test.macro_precision == 1
    one_class = replace(external, items=[item for item in external.items if item.label == "a"])
    document = evaluate_model(model, one_class).model_dump(mode="json")
    score = document["test"]
    assert document["missing_classes"] == ["b"]
    assert score["macro_precision"] is score["macro_f1"] is score["macro_auc"] is None
    assert [(row["precision"], row["recall"]) for row in score["per_class"]] == [
        (None, 1),
        (None, None),
    ]


def test_one_patient_id_does_not_make_a_validation_grouped(model, external, build_dataset):
    assert evaluate_model(model, external).grouped
    dataset = build_dataset(generate_images(LABELS[:6], 2), LABELS[:6], group=["p", *[None] * 5])
    assert not evaluate_model(model, dataset).grouped


def test_the_score_uses_the_deployed_cut_off(model, external):
    calibrator = replace(model.pipeline.calibrator, positive=1, cut_off=0.0)
    always_positive = replace(model, pipeline=replace(model.pipeline, calibrator=calibrator))
    assert evaluate_model(model, external).test.confusion == [[6, 0], [0, 6]]
    assert evaluate_model(always_positive, external).test.confusion == [[0, 6], [0, 6]]


def test_the_withheld_fractions_equal_those_of_the_deployed_model(model, build_dataset):
    images = generate_images(LABELS, 3, contrast=15)
    images[0] = np.add.outer(np.arange(48), np.arange(48))
    report = evaluate_model(model, build_dataset(images, LABELS))
    predictions = model.answer([Picture.from_array(image.astype(np.uint8)) for image in images])
    outcomes = np.array([prediction.outcome for prediction in predictions])
    assert report.unsure == pytest.approx(np.mean(outcomes == "unsure"))
    assert report.unfamiliar == pytest.approx(np.mean(outcomes == "unfamiliar"))
    assert report.unsure + report.unfamiliar > 0


def test_the_command_states_coverage_and_that_patients_were_not_checked(tmp_path, capsys):
    model_path = Path(__file__).parents[1] / "models/releases/format-1/fusion.zip"
    (tmp_path / "data/membrane").mkdir(parents=True)
    shutil.copy(model_path.with_name("field.png"), tmp_path / "data/membrane")
    parser = ArgumentParser()
    evaluate_command.add_arguments(parser)
    arguments = [model_path, tmp_path / "data", "--label-from", "folder:last", "--out", tmp_path]
    evaluate_command.run(parser.parse_args(map(str, arguments)))
    output = "".join(capsys.readouterr())
    assert "partial: it covers 1 of the model's" in output
    assert "Patients were not checked" in output


def test_a_dataset_without_labels_is_not_told_to_rename_its_classes(model, external):
    unlabelled = replace(external, items=[replace(item, label=None) for item in external.items])
    with pytest.raises(PatchlensError, match="No image has a label"):
        evaluate_model(model, unlabelled)


def test_a_missed_target_sensitivity_is_stated(build_dataset, train_run, external):
    dataset = build_dataset(generate_images(LABELS, 0), LABELS)
    run = train_run(dataset, positive_class="b", target_sensitivity=0.9)
    swapped = [replace(item, label="ab"[item.label == "a"]) for item in external.items]
    report = evaluate_model(
        load_model(run.results_directory / "model.zip"), replace(external, items=swapped)
    )
    assert describe_external_diagnostic(report.binary) == [
        "For b, the model had a sensitivity of 0.0% and a specificity of 0.0%.",
        "The target of 90% sensitivity was missed: the stored cut-off gave 0.0%.",
    ]
