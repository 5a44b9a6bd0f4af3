import pytest

from classifier_core.commands import main
from classifier_core.datasets import PixelStore, example, read_dataset
from classifier_core.errors import ModelFileError, UntrainableError
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.runtime import Backbone
from classifier_core.inference import load_model
from classifier_core.reporting.paragraphs import build_methods_paragraph
from classifier_core.runs import Run, RunSettings
from classifier_core.runs.experiments.experiment import Experiment
from classifier_core.runs.experiments.settings import ExperimentSettings
from tests.tiny_backbone import write_tiny_backbone

SETTINGS = RunSettings(folds=2, paper_folds=2)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cells")
    example.write_example(directory / "images", specimens_per_class=2, cells_per_specimen=2)
    return read_dataset(directory / "images", PixelStore(tmp_path_factory.mktemp("pixels")))


@pytest.fixture(scope="module")
def backbone_run(dataset, tiny_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone-run")
    run = Run.create(directory / "run", dataset, SETTINGS, directory / "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
        run.execute_pending_steps()
    return run


def test_the_backbone_is_used_if_available_and_credited(backbone_run, tiny_directory):
    report = backbone_run.load_report()
    assert (report.pretrained, report.fallback_notice) == (True, None)
    sha256 = Checkpoint.from_directory(tiny_directory).sha256
    assert report.settings["options"]["backbone"] == sha256
    assert "Oquab" in build_methods_paragraph(report)


def test_without_the_backbone_the_result_says_why(example_run):
    report = example_run.load_report()
    assert not report.pretrained
    assert "downloads are disabled" in report.fallback_notice


def test_a_required_backbone_is_never_replaced_by_the_fallback(dataset, tmp_path):
    with pytest.raises(UntrainableError, match="unavailable"):
        Run.create(tmp_path, dataset, SETTINGS.override({"pretrained": True}), tmp_path)


@pytest.mark.parametrize("pretrained", [None, False])
def test_other_workers_keep_the_first_decision(
    dataset, tiny_directory, tmp_path, monkeypatch, pretrained
):
    settings = SETTINGS.override({"pretrained": pretrained})
    Run.create(tmp_path, dataset, settings, tmp_path).resolve_options()
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
    run = Run(tmp_path, dataset.store, tmp_path)
    run.resolve_options()
    assert run.settings.options["pretrained"] is False
    assert bool(run.fallback_notice) == (pretrained is None)


def test_an_experiments_variants_share_the_decision(dataset, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
    design = ExperimentSettings(vary={"folds": [2], "pretrained": [False]}).build_design()
    Experiment.from_design(tmp_path, dataset, design, tmp_path).resolve_options()
    variants = Experiment(tmp_path, dataset.store, tmp_path).design.variants.values()
    assert [each.settings.options["pretrained"] for each in variants] == [True, True, False]


def test_a_second_run_extracts_only_the_self_checks_image(
    backbone_run, dataset, tiny_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
    image_counts, compute_tokens = [], Backbone.compute_tokens

    def count_images(backbone, pixels, *arguments, **keywords):
        image_counts.append(len(pixels))
        return compute_tokens(backbone, pixels, *arguments, **keywords)

    monkeypatch.setattr(Backbone, "compute_tokens", count_images)
    settings = SETTINGS.override({"seed": 1})
    Run.create(tmp_path, dataset, settings, backbone_run.cache_directory).execute_pending_steps()
    assert image_counts == [1]


def test_a_model_needs_its_own_weights_which_an_export_can_include(
    backbone_run, tiny_directory, tmp_path, monkeypatch
):
    path, bundled_path = backbone_run.results_directory / "model.zip", tmp_path / "bundled.zip"
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(tiny_directory))
    assert main(["backbone", "--export", str(path), str(bundled_path)]) == 0
    monkeypatch.setenv("PATCHLENS_BACKBONE", str(write_tiny_backbone(tmp_path / "other", seed=1)))
    with pytest.raises(ModelFileError, match="other pretrained weights"):
        load_model(path)
    assert load_model(bundled_path).card == load_model(path).card
