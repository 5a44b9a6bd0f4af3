"""Cohorts, targets and held-out sites."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from classifier_core import load_model, train
from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.commands import main
from classifier_core.datasets import Picture, PixelStore
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.errors import PatchlensError
from classifier_core.evaluation.ordinal import estimate_weighted_kappa
from classifier_core.inference.findings import MultiLabelCalibrator
from classifier_core.inference.target import Target
from classifier_core.methods.base import MethodOutput
from classifier_core.reporting.paragraphs import PERFORMANCE, build_results_sections
from classifier_core.reporting.tables import build_report_tables
from classifier_core.reporting.targets import build_target_tables
from classifier_core.runs import RunSettings
from classifier_core.runs.combining import combine_datasets
from classifier_core.runs.flow import summarize_cohort
from classifier_core.runs.outer_folds import assign_outer_folds, select_fitting_rows
from classifier_core.runs.plan import check_trainable, plan_study
from classifier_core.runs.targets import apply_target, read_findings

COLUMNS = {
    "age": ["5", "17", "18", "40", "", "100", "9", "70"],
    "sex": ["F", "f", "M", "F", "M", "", "M", "F"],
    "site": ["Oslo, A"] * 4 + ["Rome"] * 4,
    "grade": ["2", "10", "1", "2", "10", "1", "2.0", ""],
    "seen": ["2020-01-05"] * 3 + ["2021-03-01"] * 5,
    "list": ["x|y", "X", "y", "No Finding", "", "x; y", "y", "x"],
}


def build_table(labels="abcabcab", groups="12345678", prefix=""):
    items = [
        Item(
            *(f"{row}.png", f"{prefix}{row}", f"{row}.png", 8, 8, label, f"p{group}"),
            metadata={name: values[row] for name, values in COLUMNS.items() if values[row]},
        )
        for row, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]
    return Dataset(PixelStore("unused"), items)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["age>=18"], [2, 3, 5, 7]),
        (["AGE < 18", "sex=f"], [0, 1]),
        (["sex!=M"], [0, 1, 3, 7]),
        (["grade=2|10"], [0, 1, 3, 4, 6]),
        (["site=Oslo, A", "label!=a"], [1, 2]),
        (["seen<2021-01-01"], [0, 1, 2]),
    ],
)
def test_conditions_select_rows_and_every_other_row_has_a_reason(where, expected):
    partition = plan_study(build_table(), RunSettings(where=where)).partition
    assert partition.training.tolist() == expected
    assert sorted(map(int, partition.left_out)) == sorted(set(range(8)) - set(expected))


def test_an_image_counts_under_the_first_condition_that_it_fails():
    summary = summarize_cohort(build_table(), RunSettings(where=["age>=18", "sex=F"]))
    assert [(each.reason, each.count) for each in summary.cohort.exclusions] == [
        ("No usable value in the column “age”", 1),
        ("Not meeting the condition age>=18", 3),
        ("No value in the column “sex”", 1),
        ("Not meeting the condition sex=F", 1),
    ]
    assert summary.classes == [("a", 1, 1), ("b", 1, 1)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "age"}, "is not a condition"),
        ({"where": "height>1"}, "no column “height”"),
        ({"where": "sex=female"}, "No image has “female”"),
        ({"where": "sex>1"}, "needs numbers"),
        ({"where": "age>old"}, "must be a number"),
        ({"where": "age>100"}, "No image meets"),
        ({"positive_class": ["a", "b", "c"]}, "Every class is positive"),
        ({"ordinal": True}, "List the grades"),
        ({"grades": ["a", "b"]}, "must list “c”"),
        ({"grades": ["a", "b", "c"], "positive_class": "a"}, "Choose one target"),
        ({"findings": ["age", "sex"]}, "cannot be a finding"),
        ({"leave_one_out_by": "site", "where": "site=Rome", "positive_class": "b"}, "2 to 100"),
        ({"leave_one_out_by": "site", "target_column": "site"}, "fewer than two classes"),
    ],
)
def test_invalid_studies_are_refused_with_their_cause(settings, message):
    with pytest.raises(PatchlensError, match=message):
        check_trainable(build_table(), RunSettings().override(settings))


def test_merged_classes_apply_to_another_dataset_and_leave_unknown_ones_unmapped():
    study = check_trainable(build_table(), RunSettings(positive_class=["c", "a"]))
    assert study.partition.classes == ["a or c", "b"]
    external = apply_target(build_table("AbzAbzcc"), study.target)
    assert [item.label for item in external.items[:3]] == ["a or c", "b", "z"]


def test_numbered_grades_are_ordered_by_value_and_named_ones_as_listed():
    study = check_trainable(build_table(), RunSettings(target_column="Grade", ordinal=True))
    assert study.partition.classes == ["1", "2", "10"]
    assert study.partition.left_out == {"7": "No value of the target."}
    assert check_trainable(
        build_table(), RunSettings(grades=list("cab"))
    ).partition.classes == list("cab")


def test_listed_findings_are_split_and_an_empty_cell_is_unknown():
    target = plan_study(build_table(), RunSettings(target_column="list", multi_label=True)).target
    assert [name.lower() for name in target.findings] == ["x", "y"]
    expected = [[1, 1], [1, 0], [0, 1], [0, 0], [-1, -1], [1, 1], [0, 1], [1, 0]]
    assert read_findings(build_table(), target).tolist() == expected


def test_an_unknown_finding_does_not_exclude_the_image():
    dataset = build_table()
    for item, first, second in zip(dataset.items, "11000-0-", "0-1-000-", strict=True):
        item.metadata.update(x=first.replace("-", "-1"), y=second.replace("-", "-1"))
    target = Target(findings=["x", "y"], has_finding_columns=True)
    labels = [item.label for item in apply_target(dataset, target).items]
    assert labels == ["any finding"] * 3 + ["no finding"] * 4 + [None]


@pytest.mark.parametrize(("implying", "expected"), [("xy", [0.9, 0.8]), ("y", [0.2, 0.3])])
def test_the_class_probability_is_consistent_with_the_findings(implying, expected):
    def build_scores(*probabilities):
        return np.log([[[1 - value, value]] for value in probabilities])

    identity = LogisticCalibration(np.ones(1), np.zeros(2))
    extras = {"finding:x": build_scores(0.9, 0.1), "finding:y": build_scores(0.2, 0.3)}
    output = MethodOutput(np.array([1, 1]), build_scores(0.6, 0.8), extras=extras)
    calibrator = MultiLabelCalibrator(
        identity,
        findings=dict.fromkeys("xy", identity),
        implied_class=1,
        implying_findings=list(implying),
    )
    probabilities = calibrator.predict_labels(output).probabilities
    assert probabilities == pytest.approx(np.array([[1 - value, value] for value in expected]))


def test_a_patient_at_two_sites_is_withheld_from_both_fits():
    settings = RunSettings(leave_one_out_by="site")
    study = check_trainable(build_table(groups="12341678"), settings)
    folds = assign_outer_folds(study.dataset, study.target, study.partition, settings)
    assert folds.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert select_fitting_rows(study.partition, folds, 0).tolist() == [5, 6, 7]
    assert select_fitting_rows(study.partition, folds, 1).tolist() == [1, 2, 3]


def test_combined_datasets_share_only_identical_images():
    second = build_table("ABCABCAB", prefix="x")
    second.items[0] = replace(second.items[0], digest="0")
    combined = combine_datasets([("one", build_table()), ("two", second)])
    assert combined.class_counts == {"a": 6, "b": 6, "c": 4}
    assert combined.patient_count == len({item.id for item in combined.items}) == 16
    assert len(set(combined.all_groups)) == 15


@pytest.mark.parametrize(("power", "weights"), [(1, "linear"), (2, "quadratic")])
def test_weighted_kappa_matches_scikit_learn_and_its_interval_covers(power, weights):
    rng = np.random.default_rng(0)

    def sample_grades(group_count):
        truth = rng.integers(5, size=group_count)
        predicted = np.clip(truth + rng.integers(-2, 3, size=group_count), 0, 4)
        return [np.repeat(values, 3) for values in (truth, predicted, np.arange(group_count))]

    truth, predicted, groups = sample_grades(20_000)
    population = cohen_kappa_score(truth, predicted, weights=weights)
    assert estimate_weighted_kappa(truth, predicted, groups, power).value == pytest.approx(
        population
    )
    intervals = [estimate_weighted_kappa(*sample_grades(40), power).interval for _ in range(400)]
    assert 0.92 <= np.mean([low <= population <= high for low, high in intervals]) <= 0.98


def draw_image(rng, is_striped, is_bright):
    stripes = 40 * is_striped * np.sin(np.arange(32))
    return np.clip(rng.normal(90 + 70 * is_bright, 12, (32, 32)) + stripes, 0, 255).astype(np.uint8)


def write_site(directory, seed):
    rng, rows = np.random.default_rng(seed), ["file,patient,label,age"]
    directory.mkdir()
    for row in range(20):
        Image.fromarray(draw_image(rng, row % 2, row // 2 % 2)).save(directory / f"i{row}.png")
        label = ["normal", "striped", "bright", "striped|bright"][row % 4]
        rows.append(f"i{row}.png,p{row},{label},{14 + row}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return str(directory)


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr("classifier_core.runs.steps.report.write_figures", lambda *_: {})
    monkeypatch.setattr("classifier_core.runs.export.write_result", copy_results)
    return [write_site(tmp_path / name, seed) for seed, name in enumerate(("north", "south"))]


def copy_results(run, directory, **options):
    shutil.copytree(run.results_directory, directory)


def test_one_run_over_two_sites_scores_and_predicts_each_finding(sites, tmp_path):
    report = train(
        sites, tmp_path / "out", multi_label=True, leave_one_out_by="site", where="age>=16",
        pretrained=False, paper_folds=2,
    )  # fmt: skip
    assert [(step.count, step.patient_count) for step in report.cohort.flow] == [
        (42, None), (40, 40), (36, 36), (36, 36)
    ]  # fmt: skip
    assert [(site.value, site.score.images) for site in report.sites.per_site] == [
        ("north", 18), ("south", 18)
    ]  # fmt: skip
    with (tmp_path / "out" / "findings.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    for score in report.findings.per_finding:
        columns = ([float(row[f"{key}_{score.name}"]) for row in rows] for key in ("has", "p"))
        assert 0.9 < score.auc.value == pytest.approx(roc_auc_score(*columns))
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as stream:
        for row, prediction in zip(rows, csv.DictReader(stream), strict=True):
            highest = max(float(row["p_bright"]), float(row["p_striped"]))
            assert float(prediction["p_any finding"]) >= highest - 1e-8
    assert "mean AUC of 2 findings" in build_results_sections(report)[PERFORMANCE][0]

    model, rng = load_model(tmp_path / "out" / "model.zip"), np.random.default_rng(5)
    for is_striped, is_bright in np.ndindex(2, 2):
        [prediction] = model.answer([Picture.from_array(draw_image(rng, is_striped, is_bright))])
        is_present = {name: value > 0.5 for name, value in prediction.findings.items()}
        assert is_present == {"bright": is_bright, "striped": is_striped}
        assert prediction.probabilities["any finding"] >= max(prediction.findings.values())

    out = tmp_path / "external"
    flags = ["--out", str(out), "--label-from", "column:label", "--by", "age:24"]
    third = write_site(tmp_path / "east", 2)
    assert not main(["evaluate", str(tmp_path / "out" / "model.zip"), third, *flags])
    with (out / "predictions.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    external = json.loads((out / "report.json").read_text())
    younger_rows = [row for row in rows if int(row["age"]) < 24]
    for score in external["findings"]["per_finding"]:
        keys = (f"has_{score['name']}", f"p_finding_{score['name']}")
        columns = ([float(row[key]) for row in rows] for key in keys)
        assert score["auc"]["value"] == pytest.approx(roc_auc_score(*columns))
        auc = external["subgroups"]["age"][0]["finding_aucs"][score["name"]]["value"]
        columns = ([float(row[key]) for row in younger_rows] for key in keys)
        assert auc == pytest.approx(roc_auc_score(*columns))


def test_the_command_scores_several_classes_against_the_rest(sites, tmp_path):
    flags = ["--positive-class", "striped", "bright|striped", "--positive-name", "textured"]
    flags += ["--label-from", "column:label"]
    flags += ["--where", "age>14", "--where", "age<33", "--no-pretrained", "--folds", "2"]
    assert not main(["train", sites[0], "--out", str(tmp_path / "out"), *flags])
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["classes"] == ["not textured", "textured"]
    assert report["validation"]["images"] == 18
    assert report["binary"]["positive_class"] == "textured"
    assert report["binary"]["auc"]["value"] > 0.9


def test_grades_are_scored_at_each_site_even_if_it_has_one_grade(build_dataset, train_run):
    rng, grades = np.random.default_rng(0), [0, 1, 2] * 8 + [1] * 3
    images = [rng.normal(60 + 50 * grade, 10, (32, 32)) for grade in grades]
    metadata = [{"site": "abc"[row // 12]} for row in range(len(grades))]
    dataset = build_dataset(images, [("low", "mid", "high")[k] for k in grades], metadata=metadata)
    run = train_run(dataset, "fusion", grades=["low", "mid", "high"], leave_one_out_by="site")
    report, held_out = run.load_report(), run.load_held_out()
    expected = cohen_kappa_score(held_out.truth, held_out.predicted, weights="quadratic")
    assert report.ordinal.quadratic_kappa.value == pytest.approx(expected)
    rows = build_target_tables(report)["sites"].rows
    assert [row[:2] for row in rows] == [["a", 12], ["b", 12], ["c", 3], ["All, pooled", 27]]
    assert rows[2][2] is None

    # Copied images link patients, so a count of groups must not be headed "Patients".
    report.grouped, report.group_from = True, "column:patient"
    for patient_count, expected_heading in ((27, "Patients"), (28, "Independent groups")):
        report.provenance.patient_count = patient_count
        assert build_report_tables(report)["scores"].columns[2] == expected_heading


def test_voting_that_was_asked_for_needs_three_results():
    settings = RunSettings(method="pfp-lhcinca", options={"voting": True, "classifiers": ["knn"]})
    with pytest.raises(PatchlensError, match="cannot form a majority"):
        check_trainable(build_table(), settings)
