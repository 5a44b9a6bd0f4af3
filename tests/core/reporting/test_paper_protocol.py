"""The paper protocol's files, checked against scikit-learn on their predictions.csv."""

import csv
import io
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from classifier_core.classifiers.catalogue import PAPER_SETTINGS
from classifier_core.classifiers.svm.learner import Svm
from classifier_core.datasets import PixelStore
from classifier_core.reporting import wording
from classifier_core.reporting.tables import build_report_tables, format_file_name
from classifier_core.runs import Run, RunSettings
from classifier_core.runs.export import write_result
from classifier_core.runs.paper_protocol import PaperProtocol
from classifier_core.runs.steps.paper import run_paper_protocol
from tests.core.runs.conftest import SMALL_OPTIONS

PART_TABLES = {
    "swin-lbp": {"scores-by-layer": 3, "scores-by-vote": 1},
    "pfp-lhcinca": {"scores-by-classifier": 5},
    "mscs": {"scores-by-stage-1-learner": 3, "scores-by-stage-2-and-3-learner": 4},
}


def create_run(dataset, directory, method):
    settings = RunSettings(method=method, options=SMALL_OPTIONS[method], folds=2, paper_folds=3)
    return Run.create(directory / "run", dataset, settings, directory / "cache")


def execute_without_figures(run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("classifier_core.runs.steps.report.write_figures", lambda *_: {})
        run.execute_pending_steps()
    return run


@pytest.fixture(scope="module")
def runs(example_run, example_dataset, tmp_path_factory):
    return {"fusion": example_run} | {
        method: execute_without_figures(
            create_run(example_dataset, tmp_path_factory.mktemp(method), method)
        )
        for method in PART_TABLES
    }


def list_files(run):
    return PaperProtocol(run, run.load_report()).list_files()


def read_rows(files, path):
    return list(csv.DictReader(io.StringIO(files[path]().decode())))


def read_columns(files, path):
    rows = read_rows(files, path)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def read_confusion(files, name):
    rows = read_rows(files, f"tables/{name}.csv")
    return [[int(count) for count in list(row.values())[1:]] for row in rows]


def assert_scores_match(row, truth, predicted):
    means = metrics.precision_recall_fscore_support(
        truth, predicted, average="macro", zero_division=0
    )
    actual = [float(row[name]) for name in ("Accuracy", "Mean precision", "Mean recall", "Mean F1")]
    assert actual == pytest.approx([metrics.accuracy_score(truth, predicted), *means[:3]])


@pytest.mark.parametrize("method", SMALL_OPTIONS)
def test_the_reported_result_matches_the_predictions(runs, method):
    files, report = list_files(runs[method]), runs[method].load_report()
    predictions = read_columns(files, "predictions.csv")
    truth, predicted = predictions["label"], predictions["predicted"]
    validation, paper = read_rows(files, "tables/overall-scores-by-protocol.csv")
    assert_scores_match(paper, truth, predicted)
    assert float(validation["Mean recall"]) == report.validation.balanced_accuracy
    expected = metrics.confusion_matrix(truth, predicted, labels=report.classes)
    assert read_confusion(files, "confusion-matrix") == expected.tolist()
    by_class = read_columns(files, "tables/scores-by-class.csv")
    expected = metrics.precision_recall_fscore_support(truth, predicted, labels=report.classes)
    actual = [by_class[name].astype(float) for name in ("Precision", "Recall", "F1", "Images")]
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("method", PART_TABLES)
def test_each_part_matches_its_predictions(runs, method):
    files = list_files(runs[method])
    predictions = read_columns(files, "predictions.csv")
    validation = {part.name: part.validation for part in runs[method].load_report().parts}
    for table, row_count in PART_TABLES[method].items():
        rows = read_rows(files, f"tables/{table}.csv")
        assert len(rows) == row_count
        for row in rows:
            name = next(iter(row.values()))
            predicted = predictions[f"{format_file_name(name)}.predicted"]
            assert_scores_match(row, predictions["label"], predicted)
            assert float(row["Validation balanced accuracy"]) == validation[name].balanced_accuracy


def test_each_classifier_of_pfp_lhcinca_has_its_confusion_matrix_and_aucs(runs):
    files, classes = list_files(runs["pfp-lhcinca"]), runs["pfp-lhcinca"].partition.classes
    predictions = read_columns(files, "predictions.csv")
    truth = predictions["label"]
    for row in read_rows(files, "tables/scores-by-classifier.csv"):
        part = format_file_name(row["Classifier"])
        expected = metrics.confusion_matrix(truth, predictions[f"{part}.predicted"], labels=classes)
        assert read_confusion(files, f"confusion-matrix-{part}") == expected.tolist()
        aucs = [
            metrics.roc_auc_score(truth == name, predictions[f"{part}.score_{name}"].astype(float))
            for name in classes
        ]
        assert float(row["Mean AUC"]) == pytest.approx(np.mean(aucs))
        figure = files[f"figures/roc-curves-{part}.svg"]().decode()
        assert all(f"AUC {auc:.3f}" in figure for auc in aucs)


def test_inca_and_the_hyperparameters_are_not_those_of_the_stored_model(runs):
    run = runs["pfp-lhcinca"]
    files, details = list_files(run), run.load_output("paper")["details"]
    curve = read_columns(files, "tables/inca-error-by-feature-count.csv")
    errors = curve["Nearest-neighbour error"].astype(float)
    assert errors.tolist() == details["inca"]["errors"] != run.load_report().inca.errors
    assert np.flatnonzero(curve["Selected"] == "1").tolist() == [errors.argmin()]
    rows = {row["Classifier"]: row for row in read_rows(files, "tables/hyperparameters.csv")}
    assert len(rows) == 5
    assert (
        f"kernel: {details['tuning']['SVM']['settings']['kernel']}"
        in rows["SVM"]["Hyperparameters"]
    )


def test_the_mscs_tables_match_the_predictions(runs):
    files = list_files(runs["mscs"])
    predictions = read_columns(files, "predictions.csv")
    truth, bright = predictions["label"], predictions["bright"] == "1"
    for row in read_rows(files, "tables/mean-class-accuracy-by-learner-and-intensity.csv"):
        name, *actual, _ = row.values()
        predicted = predictions[f"{format_file_name(name)}.predicted"]
        expected = [
            metrics.recall_score(
                truth[rows], predicted[rows], labels=np.unique(truth[rows]), average="macro"
            )
            for rows in (~bright, bright, slice(None))
        ]
        assert list(map(float, actual)) == pytest.approx(expected)
    votes = np.array(
        [
            labels
            for name, labels in predictions.items()
            if name.startswith("stage-2") and name.endswith(".predicted")
        ]
    )
    unanimous = read_rows(files, "tables/agreement-of-the-stage-2-voters.csv")[0]
    assert int(unanimous["Images"]) == (votes == votes[0]).all(axis=0).sum()
    assert int(unanimous["Right"]) == (votes == truth).all(axis=0).sum()
    assert sum(path.startswith("tables/confusion-matrix") for path in files) == 7


@pytest.mark.parametrize("method", SMALL_OPTIONS)
def test_tables_have_distinct_names_and_headers(runs, method):
    report = runs[method].load_report()
    paper_tables = PaperProtocol(runs[method], report).results.list_tables()
    assert len({table.path for table in paper_tables}) == len(paper_tables)
    for tables in (paper_tables, build_report_tables(report).values()):
        assert len({tuple(table.columns) for table in tables}) == len(tables)


def test_each_figure_has_its_title_and_the_validation_score(runs):
    files, report = list_files(runs["swin-lbp"]), runs["swin-lbp"].load_report()
    figures = [row for row in read_rows(files, "index.csv") if row["file"].endswith(".svg")]
    assert len(figures) >= 2
    for row in figures:
        text = " ".join(ElementTree.fromstring(files[row["file"]]()).itertext())
        assert row["title"] in text
        assert wording.format_balanced_accuracy(report.validation) in text


def test_the_fold_column_holds_the_folds_of_the_fit(runs, monkeypatch):
    run, fitted_folds = runs["fusion"], []
    method_class = type(run.settings.build_method())
    fit = method_class.fit

    def record_folds(method, training):
        fitted_folds.extend(training.folds + 1)
        return fit(method, training)

    monkeypatch.setattr(method_class, "fit", record_folds)
    run_paper_protocol(run, lambda _: None)
    folds = read_columns(list_files(run), "predictions.csv")["fold"]
    assert folds.astype(int).tolist() == fitted_folds


def test_an_svm_at_its_step_limit_is_reported(runs, example_dataset, tmp_path, monkeypatch):
    assert runs["mscs"].load_report().paper_unconverged == []
    badly_scaled = Svm(kernel="linear", box=1000, scale=1e-6)
    monkeypatch.setitem(PAPER_SETTINGS["mscs"], "svm", badly_scaled)
    run = execute_without_figures(create_run(example_dataset, tmp_path, "mscs"))
    report = run.load_report()
    assert "Stage 1: SVM" in report.paper_unconverged
    assert "Stage 1: SVM" in PaperProtocol(run, report).results.caveat


def test_a_format_1_run_has_the_same_files(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "runs/releases/format-1/run.zip", tmp_path)
    run = Run(tmp_path / "run", PixelStore(tmp_path / "pixels"), tmp_path / "cache")
    write_result(run, tmp_path / "result", png=False)
    directory = tmp_path / "result/paper-protocol"
    files = {str(path.relative_to(directory)): path.read_bytes for path in directory.rglob("*.*")}
    predictions = read_columns(files, "predictions.csv")
    actual = metrics.confusion_matrix(predictions["label"], predictions["predicted"])
    assert actual.tolist() == run.load_report().paper_protocol.confusion
    assert {row["file"] for row in read_rows(files, "index.csv")} < set(files)
