import csv
import hashlib
import io
import warnings
import zipfile
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

from classifier_core.commands import main
from classifier_core.datasets.audit_issues import MetadataColumn
from classifier_core.evaluation.calibration_curve import CalibrationCurve
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.fit_figures import plot_tuning
from classifier_core.reporting.study import RunOrigin
from classifier_core.reporting.style import apply_style, encode_figure
from classifier_core.reporting.submission.tables import merge_interval_columns
from classifier_core.runs import Run, RunSettings
from classifier_core.runs.export import write_result

POSITIVE_NAME = "恶性<b>"


@pytest.fixture(scope="module")
def study_dataset(example_dataset):
    """Age belongs to the patient, and the view to the image. One patient in four is at site B."""
    patients = sorted({item.group for item in example_dataset.items})
    items = []
    for row, item in enumerate(example_dataset.items):
        index = patients.index(item.group)
        metadata = {"age": str(14 + 2 * index), "site": "AAAB"[index % 4]}
        metadata |= {"view": ["=front", "side\x07"][row % 2]} if row % 10 else {}
        items.append(replace(item, metadata=metadata, columns=metadata))
    kinds = {"age": "number", "site": "category", "view": "category"}
    import_report = replace(
        example_dataset.import_report,
        metadata_columns=[MetadataColumn(name, kind, 2) for name, kind in kinds.items()],
        group_from="column:lesion_id",
    )
    return replace(example_dataset, items=items, import_report=import_report)


@pytest.fixture(scope="module")
def result_directory(study_dataset, example_run, tmp_path_factory):
    settings = RunSettings(
        folds=3,
        paper_folds=2,
        where=("age>=18",),
        positive_class=tuple(study_dataset.classes[:2]),
        positive_name=POSITIVE_NAME,
        by=("view",),
        test_column="site",
        test_values=("B",),
    )
    directory = tmp_path_factory.mktemp("study")
    cache_directory = example_run.cache_directory
    run = Run.create(directory / "run", study_dataset, settings, cache_directory, synthetic=True)
    run.execute_pending_steps()
    write_result(run, directory / "result", png=False, origin=RunOrigin(dataset_name="cells"))
    return directory / "result"


@pytest.fixture(scope="module")
def package(result_directory):
    assert main(["package", str(result_directory)]) == 0
    with zipfile.ZipFile(result_directory / "submission.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_document(content):
    """Return the text, and each table as a mapping from a row's first cell to its others."""
    document = docx.Document(io.BytesIO(content))
    tables = [
        {row.cells[0].text.strip(): [cell.text for cell in row.cells[1:]] for row in table.rows}
        for table in document.tables
    ]
    return "\n".join(paragraph.text for paragraph in document.paragraphs), tables


def read_predictions(package, name="predictions.csv"):
    return pd.read_csv(io.BytesIO(package[name]))


def test_table_1_counts_age_by_lesion_and_view_by_image(package):
    table = read_document(package["manuscript.docx"])[1][0]
    for column, name in ((0, "predictions.csv"), (-1, "test-predictions.csv")):
        images = read_predictions(package, name)
        ages = images.drop_duplicates("group").age
        quartiles = (f"{value:g}" for value in ages.quantile([0.5, 0.25, 0.75]))
        assert ages.min() >= 18
        assert table["Images"][column] == str(len(images))
        assert table["Lesions"][column] == str(len(ages))
        assert table["Median (quartiles)"][column] == "{} ({} to {})".format(*quartiles)
        missing = images["view"].isna()
        assert table["Missing"][column] == f"{missing.sum()} ({missing.mean():.1%})"
    assert {"Age, of lesions", "View, of images"} <= table.keys()


def test_the_text_and_the_table_agree_with_the_predictions(package, study_dataset):
    text, tables = read_document(package["manuscript.docx"])
    for column, name in enumerate(("predictions.csv", "test-predictions.csv")):
        images = read_predictions(package, name)
        is_positive = images.label == POSITIVE_NAME
        auc = f"{roc_auc_score(is_positive, images[f'p_{POSITIVE_NAME}']):.3f}"
        found_count = (images.predicted[is_positive] == POSITIVE_NAME).sum()
        assert f"the AUC was {auc}" in text
        assert tables[1]["AUC"][column].startswith(auc)
        assert (
            tables[1]["True positives / all positives"][column]
            == f"{found_count} / {is_positive.sum()}"
        )
    minor_count = sum(int(item.metadata["age"]) < 18 for item in study_dataset.items)
    assert f"age>=18, n = {minor_count}" in text
    assert f"The test set had {len(images)} images from {images.group.nunique()} lesions" in text


def test_every_document_names_the_dataset_and_the_synthetic_data(package, result_directory):
    texts = [read_document(data)[0] for name, data in package.items() if name.endswith(".docx")]
    texts += [package["README.txt"].decode(), (result_directory / "report.html").read_text("utf-8")]
    assert len(texts) == 5
    assert all("Dataset cells" in text and "were synthetic" in text for text in texts)


def test_the_checklist_leaves_what_was_not_recorded_to_the_author(package):
    tables = read_document(package["checklist.docx"])[1]
    topics = {title: cells for table in tables for title, cells in table.items()}
    for title in ("Ethics", "Annotators", "Variation between sites", "External testing"):
        assert topics[title][0] == "For the author"
        assert topics[title][1].startswith("[Author: ")
    assert topics["Partitions"][0] == "Filled in"
    assert "3-fold" in topics["Partitions"][1]
    assert "can one patient have several?" in topics["Independence of the partitions"][1]


def test_figures_are_vector_and_300_dpi_and_every_file_has_its_checksum(package):
    stems = [name.removesuffix(".pdf") for name in package if name.endswith(".pdf")]
    assert "figures/figure-1-flow" in stems
    for stem in stems:
        assert round(Image.open(io.BytesIO(package[f"{stem}.png"])).info["dpi"][0]) == 300
    assert b"/Type3" not in package["figures/figure-2-roc.pdf"]
    assert b"/Subtype /Image" not in package["figures/figure-1-flow.pdf"]
    assert package["SHA256SUMS"].decode().splitlines() == [
        f"{hashlib.sha256(data).hexdigest()}  {name}"
        for name, data in sorted(package.items())
        if name != "SHA256SUMS"
    ]
    for name, data in package.items():
        if name.endswith(".csv"):
            rows = csv.reader(io.StringIO(data.decode("utf-8-sig")))
            assert not any(cell.lstrip().startswith("=") for row in rows for cell in row)


def test_a_directory_without_a_result_is_refused(tmp_path, capsys):
    assert main(["package", str(tmp_path)]) == 1
    assert "is not the whole result of a run" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_bounds_are_merged_into_the_cell_of_their_value():
    table = ResultTable(
        title="",
        columns=["Class", "Recall", "95% CI lower", "95% CI upper", "Images"],
        rows=[["a", 0.5, 0.25, 0.75, 1200], ["b", 1.0, None, None, 2]],
    )
    merged = merge_interval_columns(table)
    assert merged.columns == ["Class", "Recall (95% CI)", "Images"]
    assert merged.rows == [["a", "50.0% (25.0–75.0)", "1,200"], ["b", "100.0%", "2"]]


def test_calibration_slope_and_intercept_match_statsmodels():
    rng = np.random.default_rng(0)
    groups = rng.integers(150, size=400)
    logits = rng.normal(size=150)[groups] + rng.normal(size=400)
    outcomes = rng.random(400) < 1 / (1 + np.exp(-0.4 - 0.6 * logits))
    curve = CalibrationCurve.from_probabilities(outcomes, 1 / (1 + np.exp(-logits)), groups)
    for estimate, design, offset in (
        (curve.fit.slope, sm.add_constant(logits), None),
        (curve.fit.intercept, np.ones(400), logits),
    ):
        model = sm.GLM(outcomes.astype(float), design, sm.families.Binomial(), offset=offset)
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert estimate.value == pytest.approx(fit.params[-1], abs=1e-5)
        assert estimate.interval == pytest.approx(fit.conf_int()[-1], abs=0.005)
    assert np.mean([each.value for each in curve.observed]) == pytest.approx(outcomes.mean())


@apply_style()
def test_chinese_japanese_and_korean_names_have_glyphs():
    figure = Figure(figsize=(2, 1))
    figure.text(0, 0.5, "红细胞 赤血球 がん 적혈구")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure.savefig(io.BytesIO(), format="png")
    pdf = encode_figure(figure, "pdf")
    assert b"NotoSansCJK" in pdf
    assert b"/CIDFontType2" not in pdf


@apply_style()
@pytest.mark.parametrize("name", ["kNN", "Naive Bayes", "120 px patches, Linear discriminant"])
def test_the_tuning_legend_fits_in_its_figure(name):
    figure = plot_tuning({f"{name} {index}": [0.3, 0.2] for index in range(6)})
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert figure.bbox.contains(box.x0, box.y0)
    assert figure.bbox.contains(box.x1, box.y1)
