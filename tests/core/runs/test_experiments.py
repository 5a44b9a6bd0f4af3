"""Experiments give the scores of separate runs, without their work."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from classifier_core.commands import main
from classifier_core.datasets.example import write_example
from classifier_core.features.patches import PatchExtractor
from classifier_core.methods.patches import selection
from classifier_core.runs import Experiment, ExperimentSettings

SWIN_LBP = {"image_size": 48, "patch_sizes": [12, 16, 24], "max_features": 40}
PFP_LHCINCA = {
    "image_size": 32,
    "pyramid_levels": 2,
    "max_features": 40,
    "min_features": 10,
    "tuning_evaluations": 2,
    "classifiers": ["knn", "tree"],
}


@pytest.fixture
def dataset(build_dataset):
    """Classes that overlap, so that two different fits rarely have equal predictions."""
    images = np.random.default_rng(0).normal(128, 30, (36, 32, 32))
    for index, image in enumerate(images):
        image[:: 2 + index % 3] += 10
    patients = [f"p{index % 18}" for index in range(36)]
    return build_dataset(images, ["abc"[index % 3] for index in range(36)], group=patients)


@pytest.fixture
def run_experiment(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("classifier_core.reporting.experiment_files.list_figures", lambda _: {})

    def run_experiment(options, **request):
        request["settings"] = {"options": options, "folds": 2, "seed": 4}
        design = ExperimentSettings(**request).build_design()
        experiment = Experiment.from_design(tmp_path / "e", dataset, design, tmp_path / "features")
        experiment.execute_pending_steps()
        return experiment

    return run_experiment


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize(
    ("options", "request_values", "variant_count"),
    [
        (SWIN_LBP, {"preset": "swin-lbp", "seeds": 2, "vary": {"max_features": [20]}}, 11),
        (PFP_LHCINCA, {"preset": "pfp-lhcinca", "seeds": 1, "vary": {"paper_folds": [3]}}, 5),
        ({}, {"preset": "mscs", "seeds": 1, "vary": {"method": ["fusion"], "folds": [3]}}, 9),
    ],
)
def test_every_variant_scores_as_its_own_run_does(
    run_experiment, train_run, dataset, options, request_values, variant_count
):
    experiment = run_experiment(options, **request_values)
    variants = experiment.load_summary().variants
    predictions = read_rows(experiment.results_directory / "predictions.csv")
    assert len(variants) == variant_count
    for variant in variants:
        result = variant.results[-1]
        if variant.part is None:
            run = train_run(dataset, **variant.settings | {"seed": result.seed})
            expected = run.load_report()
            rows = [r for r in predictions if r["variant"] == variant.name][-36:]
            expected_rows = read_rows(run.results_directory / "predictions.csv")
            for column in ("file", "fold", "predicted"):
                assert [row[column] for row in rows] == [row[column] for row in expected_rows]
            if variant is variants[0]:
                reference_parts = {part.name: part for part in expected.parts}
        else:
            expected = reference_parts[variant.part]
        assert result.balanced_accuracy == pytest.approx(expected.validation.balanced_accuracy)
        assert result.paper_accuracy == pytest.approx(expected.paper_protocol.accuracy)


def test_the_swin_lbp_preset_repeats_no_extraction_and_no_selection(run_experiment, monkeypatch):
    extracted, fitted = Counter(), Counter()
    extract_batch, fit_nca_weights = PatchExtractor.extract_batch, selection.fit_nca_weights

    def count_extraction(extractor, images):
        extracted[extractor.key] += len(images)
        return extract_batch(extractor, images)

    def count_fit(X, *arguments):
        fitted[X.tobytes()] += 1
        return fit_nca_weights(X, *arguments)

    monkeypatch.setattr(PatchExtractor, "extract_batch", count_extraction)
    monkeypatch.setattr(selection, "fit_nca_weights", count_fit)
    experiment = run_experiment(SWIN_LBP, preset="swin-lbp", seeds=1)
    # The reference, the classifiers' layer, and three whole-image descriptors.
    assert list(extracted.values()) == [36] * 5
    # Their seven layers, each in two folds and under the paper protocol.
    assert fitted.total() == 7 * 3
    # A grid's rounding depends on its extractor, so each variant needs that of its own run.
    for variant in experiment.design.variants.values():
        expected_keys = [each.key for each in variant.settings.build_method().build_extractors()]
        assert set(expected_keys) <= set(extracted)


def test_the_presets_compare_what_the_papers_compare():
    design = ExperimentSettings(preset="swin-lbp").build_design()
    assert design.variants["kNN, 60 px patches"].settings.options["patch_sizes"] == [60]
    fold_counts = design.ablations["fold-counts"].variants
    assert [design.variants[name].settings.paper_folds for name in fold_counts] == [3, 5, 10]
    # The paper's fold count cannot change a validation score, so it costs no correction.
    assert len(design.list_comparisons()) == 6
    design = ExperimentSettings(preset="all").build_design()
    assert (len(design.variants), len(design.list_comparisons())) == (4, 6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"preset": "resnet"}, "no preset"),
        ({"preset": "mscs", "settings": {"method": "fusion"}}, "contradicts"),
        ({"vary": {"test_column": ["site"]}}, "Vary one of"),
        ({"vary": {"folds": []}}, "at least one"),
        ({"vary": {"folds": list(range(2, 40))}}, "at most 32"),
        ({"preset": "swin-lbp", "vary": {"patch_sizes": ["60,7"]}}, "60, 7” is invalid"),
        ({"settings": {"seed": 2**31 - 1}}, "too large"),
    ],
)
def test_an_impossible_experiment_is_refused_with_the_cause(values, message):
    with pytest.raises(ValidationError, match=message):
        ExperimentSettings(**values)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Drawing a run's figures takes longer than these small fits.
    monkeypatch.setattr("classifier_core.reporting.figures.list_figures", lambda _: {})
    write_example(tmp_path / "cells", 0, specimens_per_class=2, cells_per_specimen=2)

    def run_command(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        return capsys.readouterr()[bool(status)]

    return run_command


def test_the_command_writes_a_row_for_each_variant_and_seed(run_command, tmp_path):
    flags = "--folds 2 --paper-folds 2 --image-size 48 --patch-sizes 24 --out out"
    output = run_command(f"experiment cells --method swin-lbp --vary descriptors lbp,hog {flags}")
    results, summary = (read_rows(tmp_path / f"out/{name}.csv") for name in ("results", "summary"))
    assert [(row["variant"], row["seed"]) for row in results] == [
        (name, seed) for name in ("Swin-LBP", "Descriptors: lbp, hog") for seed in "012"
    ]
    scores = np.reshape([float(row["balanced_accuracy"]) for row in results], (2, 3))
    deviations = [float(row["balanced_accuracy_sd"]) for row in summary]
    assert deviations == pytest.approx(scores.std(axis=1, ddof=1))
    (difference,) = read_rows(tmp_path / "out/differences.csv")
    assert float(difference["difference"]) == pytest.approx(scores[1].mean() - scores[0].mean())
    assert "Descriptors: lbp, hog against Swin-LBP" in output

    run_command("experiment cells --preset fusion --seeds 1 --folds 2 --paper-folds 2 --out out")
    assert {path.name for path in tmp_path.glob("out/figures/*")} == {"seeds.svg", "seeds.png"}
    assert "--seeds: " in run_command("experiment cells --seeds 0 --out out", 1)


def test_results_are_compared_by_name_and_only_on_equal_data(run_command, tmp_path):
    run_command("train cells --folds 2 --paper-folds 2 --name baseline --out a")
    run_command("train cells --folds 2 --paper-folds 2 --method mscs --out b")
    reports = [json.loads((tmp_path / name / "report.json").read_bytes()) for name in "ab"]
    comparison = json.loads(run_command("compare a b --json"))
    rows = {row["name"]: row["balanced_accuracy"] for row in comparison["rows"]}
    for name, report in zip(("baseline", "b"), reports, strict=True):
        expected = report["validation"]
        assert rows[name]["value"] == pytest.approx(expected["balanced_accuracy"])
        assert rows[name]["interval"] == pytest.approx(expected["intervals"]["balanced_accuracy"])
    assert len(comparison["differences"]) == 1

    # Equal file names, from another dataset and a method that is not installed.
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    changes = {"method": "custom", "provenance": {"fingerprint": "0"}}
    (tmp_path / "c/report.json").write_text(json.dumps(reports[0] | changes))
    predictions_path = tmp_path / "c/predictions.csv"
    predictions_path.write_bytes(predictions_path.read_bytes().replace(b",img_", b",img_0"))
    output = run_command("compare a c")
    assert "baseline (c)" in output
    assert "Not ranked" in output
    assert "cells is not the result of a run" in run_command("compare a cells", 1)
    assert "holds the result of a run" in run_command("experiment cells --out a", 1)
