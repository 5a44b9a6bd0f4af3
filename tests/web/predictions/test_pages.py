"""Render the clinician's and the shared templates with constructed contexts."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from django.contrib.staticfiles import finders
from django.template.loader import render_to_string

from classifier_core.images.decoding import decode_image
from classifier_core.inference import load_model


@pytest.mark.parametrize("synthetic", [True, False])
def test_only_a_model_of_the_example_is_flagged_and_offers_a_cell(synthetic, example_run):
    card = load_model(example_run.results_directory / "model.zip").card
    version = SimpleNamespace(is_synthetic=synthetic, classes=[], card=card)
    page = render_to_string("predictions/model_summary.html", {"version": version})
    assert ("of no use on real ones" in page) == ("example-cell.png" in page) == synthetic


def test_the_example_model_classifies_the_cell_that_the_page_offers(example_run):
    images = decode_image(Path(finders.find("img/example-cell.png")).read_bytes()).frames
    (prediction,) = load_model(example_run.results_directory / "model.zip").answer(images)
    assert prediction.label == "speckled"


@pytest.mark.parametrize(("bounds", "is_shown"), [((0.01, 0.99), False), ((0.4, 0.99), True)])
def test_an_uninformative_interval_is_described_in_words(example_run, bounds, is_shown):
    report = example_run.load_report()
    rows = [row.model_copy(update={"interval": bounds}) for row in report.validation.per_class]
    score = report.validation.model_copy(update={"per_class": rows})
    context = {"report": report, "score": score, "classes": report.classes}
    page = render_to_string("runs/parts/classes.html", context)
    assert ("–99%" in page) == is_shown
    assert ("could be anything" in page) != is_shown
