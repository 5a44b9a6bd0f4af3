import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from classifier_core.commands import main
from classifier_core.inference import load_model


@pytest.fixture
def command(capsys):
    def run_main(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run_main


def test_inspect_prints_the_documented_keys(command, example_directory):
    summary = json.loads(command("inspect", example_directory, "--json")[1])
    assert (summary["images"], summary["groups"], summary["unlabelled"]) == (120, 20, 0)
    assert set(summary["classes"].values()) == {24}
    assert summary["rejected"] == summary["copies"] == []


def test_inspect_applies_corrections(command, example_directory):
    edits = ["--rename", "speckled", "nucleolar", "--leave-out", "membrane"]
    summary = json.loads(command("inspect", example_directory, *edits, "--json")[1])
    assert summary["classes"] == {"centromere": 24, "homogeneous": 24, "nucleolar": 48}


def test_train_gives_the_librarys_numbers_and_replaces_an_earlier_result(
    command, example_directory, example_run, tmp_path
):
    (tmp_path / "notes.txt").write_text("mine")
    common = ["train", example_directory, "--out", tmp_path, "--folds", 4, "--paper-folds", 3]
    small = ["--method", "swin-lbp", "--image-size", 48, "--patch-sizes", 16, 24]
    assert command(*common, *small, "--features")[0] == 0
    assert (tmp_path / "features.csv").exists()
    assert command(*common)[0] == 0

    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    assert report["validation"] == example_run.load_report().validation.model_dump(mode="json")
    header = next(csv.reader((tmp_path / "predictions.csv").read_text("utf-8").splitlines()))
    assert header[:6] == ["file", "label", "group", "fold", "predicted", "p_centromere"]
    assert not (tmp_path / "features.csv").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_predict_classifies_each_file_in_order(command, example_directory, example_run, tmp_path):
    cell = next((example_directory / "nucleolar").iterdir())
    (tmp_path / "broken.png").write_bytes(cell.read_bytes()[:80])
    Image.new("RGB", (64, 64), "white").save(tmp_path / "blank.png")
    files = [tmp_path / "broken.png", cell, tmp_path / "blank.png", tmp_path / "absent.png"]

    predictions = json.loads(
        command("predict", example_run.results_directory / "model.zip", *files, "--json")[1]
    )
    assert [prediction["file"] for prediction in predictions] == list(map(str, files))
    assert [(a["outcome"], a["label"], bool(a["probabilities"])) for a in predictions] == [
        ("unreadable", None, False),
        ("answered", "nucleolar", True),
        ("unfamiliar", None, False),
        ("unreadable", None, False),
    ]


def test_evaluate_scores_new_specimens(command, example_run, tmp_path):
    from classifier_core.datasets.example import write_example

    write_example(tmp_path / "other", seed=5, specimens_per_class=2, cells_per_specimen=4)
    model = example_run.results_directory / "model.zip"
    assert command("evaluate", model, tmp_path / "other", "--out", tmp_path)[0] == 0
    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    assert report["test"]["images"] == 40
    assert report["test"]["balanced_accuracy"] > 0.7


def test_evaluate_does_not_overwrite_a_runs_report(
    command, example_directory, example_run, tmp_path
):
    result = shutil.copytree(example_run.results_directory, tmp_path / "result")
    status, _, err = command("evaluate", result / "model.zip", example_directory, "--out", result)
    assert (status, "another folder" in err) == (1, True)
    assert "validation" in json.loads((result / "report.json").read_bytes())


def test_a_name_that_the_output_cannot_encode_is_escaped(example_run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["predict", str(example_run.results_directory / "model.zip"), "ő.png"]) == 0
    assert sys.stdout.buffer.getvalue().startswith(rb"\u0151.png: unreadable")


def test_files_keep_their_order_over_several_batches(example_directory, example_run, monkeypatch):
    loaded = load_model(example_run.results_directory / "model.zip")
    files = [next((example_directory / name).iterdir()) for name in loaded.classes]
    files.insert(2, example_directory / "absent.png")
    monkeypatch.setattr("classifier_core.inference.file_batches.MAX_BATCH_BYTES", 0)
    fractions = []
    labels = [
        prediction.label for prediction in loaded.answer_files(files, progress=fractions.append)
    ]
    assert labels == [*loaded.classes[:2], None, *loaded.classes[2:]]
    assert fractions == [(index + 1) / len(files) for index in range(len(files))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--folds", 1], "--folds"),
        (["--method", "mscs", "--patch-sizes", 8], "--patch-sizes: This method has no such"),
        (["--target-sensitivity", 0.9], "needs a positive class"),
        (["--labels", "absent.csv"], "absent.csv"),
    ],
)
def test_an_invalid_argument_gets_one_clear_line(
    command, example_directory, tmp_path, arguments, message
):
    status, out, err = command("train", example_directory, "--out", tmp_path / "out", *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not (tmp_path / "out").exists()


def test_the_commands_load_neither_django_nor_celery():
    script = (
        "import sys, classifier_core.commands.train, classifier_core.runs.execution;"
        "print({'django', 'celery'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "set()\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as EINVAL")
def test_a_closed_pipe_ends_a_command_silently(example_directory):
    read_end, write_end = os.pipe()
    os.close(read_end)
    script = "import sys; from classifier_core.commands import main; sys.exit(main(sys.argv[1:]))"
    arguments = [sys.executable, "-c", script, "inspect", example_directory / "membrane"]
    result = subprocess.run(arguments, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (result.returncode, b"pipe" in result.stderr) == (141, False)


def test_predicting_with_the_default_method_loads_no_unused_library(example_run, example_directory):
    script = (
        "import sys; from classifier_core.commands import main; main(sys.argv[1:]);"
        "print({'matplotlib', 'scipy.stats', 'sklearn'} & set(sys.modules))"
    )
    files = [example_run.results_directory / "model.zip", next(example_directory.rglob("*.png"))]
    output = subprocess.check_output([sys.executable, "-c", script, "predict", *files], text=True)
    assert "unreadable" not in output
    assert output.endswith("\nset()\n")
