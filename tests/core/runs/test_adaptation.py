import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from classifier_core import load_model
from classifier_core.commands import main
from classifier_core.datasets import Picture, PixelStore, read_dataset
from classifier_core.datasets.example import write_example
from classifier_core.errors import UntrainableError
from classifier_core.inference import save_model
from classifier_core.runs import Run, RunSettings
from classifier_core.runs.adaptation.plan import plan_adaptation

RELEASES = Path(__file__).parents[1] / "models/releases"
DROPPED_CLASS = "nucleolar"
INTENDED_USE = "For research on adults only."


def simulate_instrument(pixels):
    """Turn green fluorescence into dark cells on a pink background."""
    return (250 - pixels[..., [1]] * np.array([0.5, 0.9, 0.4])).astype(np.uint8)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A lab's directory with two labels for each patient, and its (class, image) test pairs."""
    directory = tmp_path_factory.mktemp("site")
    write_example(directory / "example", specimens_per_class=5, cells_per_specimen=4, seed=7)
    example = read_dataset(directory / "example", PixelStore(directory / "pixels"))
    (directory / "lab").mkdir()
    items = sorted(example.items, key=lambda item: (item.label, item.group))
    rows, test_pairs = ["file,label,patient"], []
    for index, item in enumerate(items):
        pixels = simulate_instrument(example.store.load_image(item.digest).pixels)
        if item.label == DROPPED_CLASS:
            continue
        if index % 20 >= 16:
            test_pairs.append((item.label, Picture.from_array(pixels)))
            continue
        Image.fromarray(pixels).save(directory / f"lab/{index}.png")
        rows.append(f"{index}.png,{item.label.upper() if index % 2 else ''},{item.group}")
    (directory / "lab/labels.csv").write_text("\n".join(rows))
    return directory / "lab", test_pairs


@pytest.fixture(scope="module")
def site_dataset(site, tmp_path_factory):
    return read_dataset(site[0], PixelStore(tmp_path_factory.mktemp("pixels")))


@pytest.fixture(scope="module")
def base_path(example_run, tmp_path_factory):
    model = load_model(example_run.results_directory / "model.zip")
    model.card.intended_use = INTENDED_USE
    path = tmp_path_factory.mktemp("base") / "model.zip"
    save_model(model, path)
    return path


@pytest.fixture(scope="module")
def result_directory(base_path, site, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adapted")
    assert main(["adapt", str(base_path), str(site[0]), "--out", str(directory)]) == 0
    return directory


@pytest.fixture
def create_adaptation(tmp_path, monkeypatch):
    monkeypatch.setattr("classifier_core.runs.steps.report.write_figures", lambda *_: {})

    def build_instance(path, dataset):
        plan = plan_adaptation(path, load_model(path).card, dataset)
        settings = plan.settings.override({"folds": 2, "paper_folds": 2})
        return Run.create(tmp_path / "run", plan.dataset, settings, tmp_path / "c", base=plan.base)

    return build_instance


def test_the_adapted_model_classifies_new_patients_and_rejects_foreign_images(
    result_directory, base_path, site, example_directory
):
    labels, images = zip(*site[1], strict=True)
    assert {each.outcome for each in load_model(base_path).answer(images)} == {"unfamiliar"}
    model = load_model(result_directory / "model.zip")
    output, reasons = model.pipeline.predict_scores(images)
    assert np.mean(np.array(model.classes)[output.labels] == labels) > 0.8
    assert reasons.count(None) > 0.9 * len(images)
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    assert model.answer([Picture.from_array(noise)])[0].outcome == "unfamiliar"
    assert model.answer_files([min(example_directory.rglob("*.png"))])[0].outcome == "unfamiliar"
    assert model.render_heatmap(images[0]).startswith(b"\x89PNG")
    similar = model.find_similar_images(images[0])
    assert len(set(similar)) == 6
    assert set(similar) <= set(range(model.card.validation.images))


def test_the_report_scores_both_models_on_the_same_images(
    result_directory, base_path, site_dataset
):
    adaptation = json.loads((result_directory / "report.json").read_text())["adaptation"]
    base, items = load_model(base_path), [item for item in site_dataset.items if item.label]
    output, _ = base.pipeline.predict_scores(
        [site_dataset.store.load_image(i.digest) for i in items]
    )
    # The classes are equally large, so accuracy is balanced accuracy.
    expected = np.mean(np.array(base.classes)[output.labels] == [i.label.lower() for i in items])
    assert adaptation["base_score"]["value"] == pytest.approx(expected)
    with (result_directory / "predictions.csv").open(encoding="utf-8-sig") as file:
        expected = np.mean([row["label"] == row["predicted"] for row in csv.DictReader(file)])
    assert adaptation["adapted_score"]["value"] == pytest.approx(expected)
    assert (adaptation["base_ood_fraction"], adaptation["unlabelled_count"]) == (1, len(items))


def test_a_class_without_labels_is_named_in_the_report_and_on_the_card(result_directory):
    card = load_model(result_directory / "model.zip").card
    assert card.adaptation.dropped_classes == [DROPPED_CLASS]
    assert DROPPED_CLASS not in card.classes
    assert f"No image was labelled “{DROPPED_CLASS}”" in (
        result_directory / "report.html"
    ).read_text(encoding="utf-8")


def test_no_fit_sees_an_unlabelled_image_of_a_held_out_patient(
    create_adaptation, base_path, site_dataset
):
    run = create_adaptation(base_path, site_dataset)
    for fold in range(2):
        held_out = {item.group for item in run.get_items(run.partition.training[run.folds == fold])}
        used = run.get_items(run.select_unlabelled_rows(run.select_fitting_rows(fold)))
        assert used == [i for i in run.dataset.items if not i.label and i.group not in held_out]


def test_an_adapted_model_is_adapted_again_but_not_to_its_training_patients(
    result_directory, create_adaptation, site_dataset, example_dataset, factory
):
    path = result_directory / "model.zip"
    for seen_dataset in (site_dataset, example_dataset):
        with pytest.raises(UntrainableError, match="Label images of other patients"):
            create_adaptation(path, seen_dataset)
    first_class = load_model(path).classes[0]
    names = [f"{label}/{number}.png" for label in (first_class, "new") for number in range(3)]
    run = create_adaptation(path, factory.read_dataset(factory.encode_images(*names)))
    run.execute_pending_steps()
    card = load_model(run.results_directory / "model.zip").card
    assert card.adaptation.added_classes == ["new"]
    assert card.options["base_options"]["base_method"] == "fusion"


@pytest.mark.parametrize("name", ["fusion", "swin-lbp", "pfp-lhcinca", "mscs-with-finder"])
def test_a_format_1_file_of_each_method_is_adapted(name, create_adaptation, site_dataset):
    path = RELEASES / f"format-1/{name}.zip"
    first, second = load_model(path).classes[:2]
    names = dict(zip(site_dataset.classes, (first, second), strict=False))
    items = [replace(i, label=names[i.label]) for i in site_dataset.items if i.label in names]
    run = create_adaptation(path, replace(site_dataset, items=items))
    run.execute_pending_steps()
    card = load_model(run.results_directory / "model.zip").card
    assert card.validation.balanced_accuracy > 0.7
    assert card.adaptation.drops_detector == name.endswith("finder")


def test_unusable_labels_and_a_missing_base_model_are_refused(
    create_adaptation, base_path, site_dataset, tmp_path
):
    for rename, message in (
        (lambda label: None, "two classes"),
        (lambda label: label and f"x{label}", "Rename"),
    ):
        items = [replace(item, label=rename(item.label)) for item in site_dataset.items]
        with pytest.raises(UntrainableError, match=message):
            create_adaptation(base_path, replace(site_dataset, items=items))
    with pytest.raises(UntrainableError, match="patchlens adapt"):
        Run.create(tmp_path / "run", site_dataset, RunSettings(method="adapted"), tmp_path / "c")


def test_merged_classes_and_another_bit_depth_are_carried_over(
    create_adaptation, create_run, build_dataset, factory
):
    def draw_images(count):
        stripes = (np.arange(32) % 8 < 4)[:, None]
        return [factory.generate_noise() // 2 + 100 * stripes * (n % 3 > 0) for n in range(count)]

    dataset = build_dataset(draw_images(12), list("abc") * 4)
    base = create_run(dataset, "fusion", positive_class=("b", "c"), positive_name="striped")
    base.execute_pending_steps()
    files = {
        f"{'abc'[n % 3]}/{n}.png": factory.encode_image((13.7 * image + 900).astype(np.uint16))
        for n, image in enumerate(draw_images(12))
    }
    run = create_adaptation(base.results_directory / "model.zip", factory.read_dataset(files))
    run.execute_pending_steps()
    report = run.load_report()
    assert report.classes == base.partition.classes
    assert report.target == base.target
    assert (report.binary.positive_class, report.binary.auc.value) == ("striped", 1)
    assert report.adaptation.base_ood_fraction == 1


def test_the_adapted_model_keeps_the_intended_use(result_directory):
    assert load_model(result_directory / "model.zip").card.intended_use == INTENDED_USE
