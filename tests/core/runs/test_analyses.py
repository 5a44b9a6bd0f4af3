"""The analyses of a run and of an external validation, through the commands' files."""

import csv
import json
from argparse import ArgumentParser

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from classifier_core import analyse_result, load_model, train
from classifier_core.commands import evaluate
from classifier_core.errors import PatchlensError
from classifier_core.runs.analysis.learning_curve import sample_groups
from tests.core.file_helpers import read_rows

OPTIONS = {
    "method": "swin-lbp",
    "image_size": 48,
    "patch_sizes": [24],
    "folds": 3,
    "paper_folds": 2,
}


def write_study(directory, seed):
    """Write 40 patients with two images each. Patient 0 has one image of each class."""
    rng, rows = np.random.default_rng(seed), []
    directory.mkdir()
    for index in range(80):
        patient = index // 2
        is_positive = patient % 2 == 1 or index == 0
        pixels = rng.integers(0, 128, (48, 48)) + 9 * is_positive * (np.arange(48) % 8 < 4)
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
        call = "" if index % 10 == 9 else "-+"[is_positive != (index % 7 == 0)]
        score = round(rng.normal(is_positive), 2)
        eye, sex = ("left", "right")[index % 2], "fm"[patient // 2 % 2]
        rows.append(
            [
                f"{index}.png",
                "-+"[is_positive],
                f"p{seed}-{patient}",
                20 + patient,
                sex,
                eye,
                call,
                score,
            ]
        )
    with (directory / "labels.csv").open("w", newline="") as stream:
        header = ["file", "label", "patient", "age", "sex", "eye", "reader", "rating"]
        csv.writer(stream).writerows([header, *rows])
    return directory


def score_rows(rows, column="predicted"):
    return metrics.balanced_accuracy_score([r["label"] for r in rows], [r[column] for r in rows])


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "classifier_core.runs.paper_protocol.PaperProtocol.write_files", lambda *_: None
        )
        train(
            write_study(directory / "images", 0),
            directory / "result",
            label_from="column:label",
            positive_class="+",
            aggregation="max",
            by=["sex", "age:30,50"],
            readers=["reader", "rating"],
            learning_curve=True,
            **OPTIONS,
        )
    return directory / "result"


@pytest.fixture
def report(result):
    return json.loads((result / "report.json").read_bytes())


def test_subgroups_follow_from_predictions_csv(result, report):
    rows = read_rows(result / "predictions.csv")
    assert [row["value"] for row in report["subgroups"]["age"]] == ["<30", "30 to <50", "≥50"]
    for subgroup in report["subgroups"]["sex"]:
        members = [row for row in rows if row["sex"] == subgroup["value"]]
        assert (subgroup["image_count"], subgroup["patient_count"]) == (len(members), 20)
        assert subgroup["balanced_accuracy"] == pytest.approx(score_rows(members))
    assert (result / "figures/forest-plot.svg").exists()
    assert "30 to &lt;50" in (result / "report.html").read_text(encoding="utf-8")


def test_predictions_csv_names_classes_alike_in_cells_and_headings(result, report):
    rows = read_rows(result / "predictions.csv")
    assert {row["label"] for row in rows} == {"+", "-"}
    assert all(float(row[f"p_{row['most_probable']}"]) >= 0.5 for row in rows)
    assert [row["column"] for row in read_rows(result / "predictions-columns.csv")] == list(rows[0])
    label_count = sum(row["outcome"] == "answered" for row in rows)
    point = load_model(result / "model.zip").card.abstention.operating_point
    assert label_count == point.answered_count


def test_one_patient_with_two_labels_removes_neither_scores_nor_verdicts(result, report):
    rows, (score,) = read_rows(result / "predictions.csv"), report["unit_scores"]
    patients = [[row for row in rows if row["group"] == f"p0-{index}"] for index in range(40)]
    truth = [any(row["label"] == "+" for row in images) for images in patients]
    risks = [max(float(row["p_+"]) for row in images) for images in patients]
    assert score["by_aggregation"]["max"]["auc"] == pytest.approx(
        metrics.roc_auc_score(truth, risks)
    )
    assert (score["mixed_count"], report["mixed_group_count"], report["per_group"]["images"]) == (
        1,
        1,
        39,
    )
    rule = load_model(result / "model.zip").card.verdicts.rule
    assert report["deployed_aggregation"] == rule.aggregation == "max"
    scores = read_rows(result / "tables/scores.csv")
    assert [(row["Images"], row["Patients"]) for row in scores[:2]] == [("80", "40"), ("", "39")]


def test_a_reader_and_the_model_are_scored_on_the_images_that_were_read(result, report):
    rows = read_rows(result / "predictions.csv")
    rated, (reader, rating) = [row for row in rows if row["reader"]], report["comparators"]
    assert reader["image_count"] == len(rated) == 72
    assert reader["differences"]["balanced_accuracy"]["value"] == pytest.approx(
        score_rows(rated) - score_rows(rated, "reader")
    )
    truth, values = [row["label"] == "+" for row in rows], [float(row["rating"]) for row in rows]
    assert rating["performance"]["auc"] == pytest.approx(metrics.roc_auc_score(truth, values))


def test_the_learning_curve_ends_at_the_validation_score(report):
    points = report["learning_curve"]
    assert [point["group_count"] for point in points] == sorted({p["group_count"] for p in points})
    assert len(points) > 2
    assert points[-1]["balanced_accuracy"]["value"] == report["validation"]["balanced_accuracy"]


def test_samples_are_nested_and_keep_whole_patients_and_rare_classes():
    groups = np.repeat(np.arange(100), 2)
    labels = (groups < 4).astype(int)
    small, large = (sample_groups(labels, groups, fraction, 0) for fraction in (0.125, 0.5))
    assert (small <= large).all()
    assert (small[::2] == small[1::2]).all()
    assert np.bincount(labels[small]).tolist() == [24, 6]


def test_a_finished_result_is_analysed_again_with_the_same_numbers(result, report):
    analyses = analyse_result(
        result, by="SEX", score_by="eye", readers="sex", baseline_columns=["age"]
    )
    assert analyses.model_dump(mode="json")["subgroups"] == {"sex": report["subgroups"]["sex"]}
    assert analyses.metadata_baseline.image_count == 80
    assert "Each has one image" in analyses.analysis_notes["unit_scores"][0]
    assert "not classes: “f”, “m”" in analyses.analysis_notes["comparators"][0]
    with pytest.raises(PatchlensError, match="no column “weight”"):
        analyse_result(result, by="weight")
    with pytest.raises(PatchlensError, match="prevalence"):
        analyse_result(result, prevalence=5)


def test_evaluate_writes_what_a_run_writes_and_replaces_it(result, tmp_path):
    parser, out = ArgumentParser(), tmp_path / "out"
    evaluate.add_arguments(parser)
    images = write_study(tmp_path / "images", 1)
    arguments = [str(result / "model.zip"), str(images), "--label-from", "column:label", "--out"]
    (out / "tables").mkdir(parents=True)
    evaluate.run(parser.parse_args([*arguments, str(out), "--by", "age:40", "--prevalence", "0.1"]))
    report, rows = (
        json.loads((out / "report.json").read_bytes()),
        read_rows(out / "predictions.csv"),
    )
    assert report["test"]["balanced_accuracy"] == pytest.approx(score_rows(rows))
    older = [row for row in rows if int(row["age"]) >= 40]
    assert report["subgroups"]["age"][1]["balanced_accuracy"] == pytest.approx(score_rows(older))
    abstention_rate = np.mean([row["outcome"] != "answered" for row in rows])
    assert report["abstention"]["rate"]["value"] == pytest.approx(abstention_rate)
    assert report["unit_scores"][0]["verdicts"]["unit_count"] == 39
    assert (out / "report.html").read_text(encoding="utf-8").count("<figure>") == 5
    assert out / "tables/predictive-values.csv" in evaluate._list_previous_files(out)
    with pytest.raises(PatchlensError, match="holds a run's result"):
        evaluate.run(parser.parse_args([*arguments, str(result)]))
