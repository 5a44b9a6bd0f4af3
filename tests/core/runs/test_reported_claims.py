"""What a report claims is what the run did, and what its stored model does."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from classifier_core.errors import UntrainableError
from classifier_core.images.margins import Margins
from classifier_core.inference import load_model
from classifier_core.methods import METHODS
from classifier_core.reporting import paragraphs
from classifier_core.reporting.html import render_report
from classifier_core.runs import RunSettings
from classifier_core.runs.config import RunConfig
from classifier_core.runs.pooling import PooledFolds

PATIENTS = [f"p{index // 3}" for index in range(60)]


@pytest.fixture
def make_dataset(build_dataset):
    """20 patients with 3 images each, in two classes that overlap."""

    def build_instance(groups=PATIENTS):
        rng = np.random.default_rng(0)
        truth = np.arange(60) // 30
        stripes = (np.arange(32) % 8 < 4)[:, None] * (12 * truth + rng.normal(0, 5, 60))[
            :, None, None
        ]
        images = rng.normal(100, 15, (60, 32, 32)) + stripes
        return build_dataset(images, ["ab"[label] for label in truth], group=groups)

    return build_instance


def rewrite_as_format_1(run, **changes):
    path = run.results_directory / "report.json"
    report = json.loads(path.read_text()) | changes
    del report["prediction_sets"], report["screening"]
    for key in ("format_version", "images_with_patient_id", "cohort", "groups_without_verdict"):
        del report[key]
    for key in ("error_intervals", "group_count", "class_group_counts", "counts"):
        del report["abstention"][key]
    path.write_text(json.dumps(report))


def test_an_unreachable_target_sensitivity_is_refused_by_patient_count(make_dataset, create_run):
    with pytest.raises(UntrainableError, match=r"at least 19 patients.* 10\. .* 0\.909 or less"):
        create_run(make_dataset(), positive_class="b", target_sensitivity=0.95)
    assert create_run(make_dataset(), positive_class="b", target_sensitivity=0.909).list_stages()


def test_the_reported_operating_point_is_that_of_the_stored_model(make_dataset, train_run):
    run = train_run(make_dataset(), positive_class="b", target_sensitivity=0.875)
    pooled, binary = PooledFolds(run), run.load_report().binary
    labels = (
        load_model(run.results_directory / "model.zip")
        .pipeline.calibrator.predict_labels(pooled.output)
        .labels
    )
    assert binary.at_target.sensitivity.value == pytest.approx(labels[pooled.truth == 1].mean())
    assert binary.at_target.specificity.value == pytest.approx(1 - labels[pooled.truth == 0].mean())
    assert binary.at_target.sensitivity.value >= max(0.875, binary.decision.sensitivity.value)
    with (run.results_directory / "predictions.csv").open(encoding="utf-8-sig") as stream:
        column = [row["predicted_at_target"] for row in csv.DictReader(stream)]
    assert column == ["ab"[label] for label in labels]
    model = load_model(run.results_directory / "model.zip").with_target_error(0.001)
    predictions = model.pipeline.apply_thresholds(
        pooled.output, [None] * len(labels), model.card.build_decision_rule()
    )
    assert [prediction.screening.result == "refer" for prediction in predictions] == list(labels)
    assert model.with_screening(["b"], 0.875, 0.01).card.binary.at_target == binary.at_target
    assert "without that cut-off" in paragraphs.build_results_paragraph(run.load_report())
    assert "87.5% sensitivity to b" in paragraphs.build_results_paragraph(run.load_report())

    rewrite_as_format_1(
        run, binary=binary.model_dump() | {"target_sensitivity": 0.99, "cut_off": 2}
    )
    assert "99% sensitivity was missed: the stored cut-off gave 0.0%" in render_report(
        run.load_report(), run.results_directory
    )


def test_the_verdict_score_follows_the_target_error(make_dataset, train_run):
    run = train_run(make_dataset(), target_error=0.5)
    assert run.load_report().groups_without_verdict < 20
    strict = run.load_report(target_error=0.001)
    assert (strict.groups_without_verdict, strict.per_group.balanced_accuracy) == (20, 0)
    assert strict.validation == run.load_report().validation
    assert "0.1% (changed from 50% afterwards)" in paragraphs.build_results_paragraph(strict)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_partial_patient_ids_yield_no_claim_about_patients(make_dataset, train_run, is_format_1):
    run = train_run(make_dataset(PATIENTS[:21] + [None] * 39))
    assert not load_model(run.results_directory / "model.zip").card.grouped
    if is_format_1:
        rewrite_as_format_1(run, grouped=True)
    report = run.load_report()
    assert (report.grouped, report.images_with_patient_id, report.per_group) == (False, 21, None)
    html = render_report(report, run.results_directory)
    assert html.lower().count("only 21 of the 60 images had a patient id") == 2
    assert "new patients" not in html
    assert "each patient" not in html


def test_the_paragraph_states_the_fold_scheme_and_the_edits(make_dataset, train_run):
    dataset = unedited = make_dataset([f"p{index // 15}" for index in range(60)])
    class_sources = {"a": ["0"], "b": ["b", "cyst", "polyp"]}
    dataset = replace(
        dataset,
        margins=Margins(top=0.125, left=0.05, blank=True),
        excluded_items=[replace(dataset.items[0], file="x.png", label="blurred")],
        import_report=replace(
            dataset.import_report, class_sources=class_sources, relabelled_count=2
        ),
    )
    assert (
        RunConfig.from_dataset(dataset, RunSettings()).apply_to_dataset(unedited).import_report
        == dataset.import_report
    )
    paragraph = paragraphs.build_methods_paragraph(
        train_run(dataset, leave_one_group_out=True).load_report()
    )
    for expected in (
        "leave-one-cluster-out cross-validation",
        "4 independent clusters",
        "(left 5% and top 12.5%) were blanked",
        "The class 0 was renamed a.",
        "b, cyst and polyp were merged into b.",
        "excluded the class blurred (1 image)",
        "relabelled 2 images",
    ):
        assert expected in paragraph
    assert "stratified" not in paragraph
    assert "excluded 1 image" not in paragraph


def test_the_paragraph_quotes_what_each_method_fitted(method, make_dataset, train_run):
    report = train_run(make_dataset(), method).load_report()
    heading = {"fusion": "Weight of each block", "mscs": "Intensity groups"}
    paragraph = paragraphs.build_methods_paragraph(report)
    assert report.details.facts[heading.get(method, "Features kept")].rstrip(".") in paragraph
    assert f"The method was {METHODS[method].title}" in paragraph
    assert "stratified 3-fold cross-validation" in paragraph
    assert "20 independent clusters" in paragraph
    assert "synthetic" not in paragraph
    assert "DICOM" not in paragraph


def test_the_paragraph_says_when_dicom_studies_were_kept_together(make_dataset, train_run):
    dataset = make_dataset([None] * 60)
    items = [replace(item, study=index // 3) for index, item in enumerate(dataset.items)]
    report = train_run(replace(dataset, items=items)).load_report()
    assert "(seed 0), keeping each DICOM study," in paragraphs.build_methods_paragraph(report)
