import codecs
import csv
import io
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PIL import Image

from classifier_core.commands import main
from classifier_core.inference.provenance import History
from classifier_core.reporting.report import Report
from classifier_core.runs import Run, RunSettings
from classifier_core.runs.export import export_features, export_result

NAMES = {"centromere": "=1+1", "homogeneous": "<b>$x^$</b>", "membrane": "_红细胞\x07"}


@pytest.fixture(scope="module")
def run(example_dataset, tmp_path_factory):
    """A run on a dataset whose classes were renamed and one of whose images was left out."""
    items = [replace(i, label=NAMES.get(i.label, i.label)) for i in example_dataset.items]
    dataset = replace(example_dataset, items=items[1:], excluded_items=items[:1])
    directory = tmp_path_factory.mktemp("renamed")
    settings, history = RunSettings(folds=3, paper_folds=2, seed=7), History(runs_tried=4)
    run = Run.create(directory / "run", dataset, settings, directory / "cache", history)
    run.execute_pending_steps()
    return run


@pytest.fixture(scope="module")
def download(run):
    export_result(run, run.directory / "result.zip")
    with zipfile.ZipFile(run.directory / "result.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_each_figure_comes_as_svg_and_as_300_dpi_png(run, download):
    for name in run.load_report().figures:
        assert ElementTree.fromstring(download[f"figures/{name}.svg"]).tag.endswith("svg")
        assert round(Image.open(io.BytesIO(download[f"figures/{name}.png"])).info["dpi"][0]) == 300


def test_users_names_stay_text_everywhere(download):
    assert b"<b>" not in download["report.html"]
    assert b"&lt;b&gt;$x^$" in download["report.html"]
    drawn = " ".join(ElementTree.fromstring(download["figures/roc.svg"]).itertext())
    assert "<b>$x^$</b>" in drawn
    assert "_红细胞" in drawn
    cells = {
        cell
        for name, data in download.items()
        if name.endswith(".csv")
        for row in csv.reader(io.StringIO(data.decode()))
        for cell in row
    }
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_the_printed_confusion_matrix_is_numbered_but_its_spreadsheet_is_named(run, download):
    classes, page = run.load_report().classes, download["report.html"].decode()
    assert '<th scope="col">5</th>' in page
    assert f"<td>{classes.index('speckled') + 1}. speckled</td>" in page
    (sheet,) = (data for name, data in download.items() if "validation-confusion" in name)
    assert b"speckled" in sheet.splitlines()[0]


def test_the_methods_paragraph_tells_what_this_run_did(download):
    paragraph = download["methods.txt"].decode()
    for fact in ("119 images", "3-fold", "seed 7", "excluded 1 image", "run number 4"):
        assert fact in paragraph


def test_the_settings_file_repeats_an_edited_run_from_the_original_files(
    run, download, example_directory, tmp_path
):
    (tmp_path / "settings.json").write_bytes(download["settings.json"])
    arguments = [example_directory, "--settings", tmp_path / "settings.json", "--out", tmp_path]
    assert main(["train", *map(str, arguments)]) == 0
    repeated_table = (tmp_path / "predictions.csv").read_bytes()
    assert codecs.BOM_UTF8 + repeated_table == download["predictions.csv"]
    repeat = Report.model_validate_json((tmp_path / "report.json").read_bytes())
    assert repeat.provenance.fingerprint == run.load_report().provenance.fingerprint


def test_selected_features_export_with_a_row_per_training_image(run, tmp_path):
    export_features(run, tmp_path / "features.csv")
    header, *rows = csv.reader((tmp_path / "features.csv").read_text("utf-8").splitlines())
    assert [row[0] for row in rows] == [item.file for item in run.get_training_items()]
    assert len(set(header)) == len(rows[0]) > 10
