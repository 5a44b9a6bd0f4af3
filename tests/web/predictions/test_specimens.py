from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from classifier_core.inference.specimens import find_verdict_rule
from tests.web.clinic import build_upload, create_api_client
from webapp.predictions.models import NONE_OF_THESE, Batch, Case
from webapp.predictions.services import cases
from webapp.predictions.services.specimens import summarise_specimens
from webapp.registry.services import versions


@pytest.fixture
def summarise_results(clinician):
    """Each result is a label, an outcome, or the fields of a case."""

    def create_and_summarise(*results, **shared):
        shared = {"reference": "S1", "model_title": "m v1", "gives_verdicts": True, **shared}
        shared["completed_at"] = timezone.now()
        for result in results:
            if result in ("unsure", "unfamiliar", "unreadable"):
                result = {"outcome": result}
            elif isinstance(result, str):
                result = {"label": result}
            Case.objects.create(owner=clinician, **{"outcome": "answered", **shared, **result})
        return summarise_specimens(Case.objects.all())

    return create_and_summarise


CENTROMERE, NUCLEOLAR = "centromere", "nucleolar"
REJECTED = {"label": CENTROMERE, "correction": NONE_OF_THESE}


@pytest.mark.parametrize(
    ("results", "outcome", "verdict"),
    [
        ([CENTROMERE], "too_few", None),
        ([CENTROMERE] * 5, "answered", CENTROMERE),
        ([{"label": CENTROMERE, "image_checksum": "same"}] * 6, "too_few", None),
        ([CENTROMERE] * 9 + [NUCLEOLAR] * 7, "mixed", None),
        ([CENTROMERE] * 5 + ["unreadable"] * 10, "unsure", None),
        ([{"label": CENTROMERE, "correction": NUCLEOLAR}] * 5, "answered", NUCLEOLAR),
        ([REJECTED] * 6, "unsure", None),
        ([CENTROMERE] * 5 + [{"label": CENTROMERE, "completed_at": None}], "incomplete", None),
    ],
)
def test_the_verdict_follows_the_stored_rule(
    results, outcome, verdict, summarise_results, approved
):
    (specimen,) = summarise_results(*results, version=approved)
    assert (specimen.verdict_outcome, specimen.verdict) == (outcome, verdict)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_the_verdict_uses_each_distinct_images_probabilities(
    is_migrated, summarise_results, approved, monkeypatch
):
    classes = sorted(approved.classes, reverse=True)
    rule = find_verdict_rule(approved.card).model_copy(update={"classes": classes, "threshold": 0})
    monkeypatch.setattr("classifier_core.inference.specimens.find_verdict_rule", lambda *_: rule)
    rows = np.random.default_rng(0).dirichlet([1, 9, *[1] * (len(classes) - 2)], 8)
    results = [
        {"outcome": "unsure", "probabilities": dict(zip(classes, row, strict=True))}
        | {"image_checksum": str(min(index, 6))}
        for index, row in enumerate(rows.tolist())
    ]
    (specimen,) = summarise_results(*results, version=approved)
    if is_migrated:
        Case.objects.update(probability_vector=None)
        migration = import_module("webapp.predictions.migrations.0008_case_probability_vector")
        migration.fill_probability_vectors(apps, SimpleNamespace(connection=connection))
        (specimen,) = summarise_specimens(Case.objects.all())
    # The last image replaces its duplicate.
    score = np.delete(rows, 6, axis=0)[:, 1].mean()
    assert (specimen.verdict, specimen.result.object_count) == (classes[1], 7)
    assert specimen.result.probability == pytest.approx(rule.calibration.predict_probability(score))


def test_a_specimen_without_a_card_or_a_label_is_unsure(summarise_results):
    abstention = {"outcome": "unsure", "probabilities": {"a": 0.5, "b": 0.5}}
    (specimen,) = summarise_results(abstention, abstention)
    assert (specimen.verdict_outcome, specimen.result.object_count) == ("unsure", 2)


def test_a_verdict_waits_for_completion_and_outlives_its_model(
    approved, admin, clinician, client_for, example_directory, run_jobs
):
    api, client = create_api_client(clinician), client_for(clinician)
    paths = sorted(example_directory.glob(f"**/{CENTROMERE}/*.png"))

    def submit_images(images):
        return [
            cases.submit_case(clinician, approved, build_upload(path), reference="W")
            for path in images
        ]

    def get_specimen():
        return api.get("/api/v1/specimens", {"reference": "W"}).json()[0]

    first_case = submit_images([*paths[:6], paths[0]])[0]
    response = api.post("/api/v1/specimens/complete", {"reference": "W"}, "application/json")
    assert response.json()[0]["verdict_outcome"] == "incomplete"
    run_jobs()
    specimen = get_specimen()
    assert (specimen["verdict"], specimen["complete"]) == (CENTROMERE, True)
    assert (specimen["object_count"], specimen["duplicates"]) == (6, 1)
    assert 0.5 < specimen["verdict_probability"] < 1

    submit_images(paths[6:7])
    run_jobs()
    assert (get_specimen()["verdict"], get_specimen()["complete"]) == (None, False)
    assert "Mark as complete" in client.get(first_case.get_absolute_url()).text
    page = client.post(f"/cases/{first_case.pk}/complete/", follow=True)
    assert "from 7 images" in page.text
    specimen = get_specimen()
    versions.delete_version(approved, admin)
    assert get_specimen() | {"model_name": ""} == specimen | {"model_name": ""}


def test_objects_in_unconfirmed_boxes_give_a_verdict(summarise_results, approved):
    probabilities = {CENTROMERE: 0.9, NUCLEOLAR: 0.1}
    box = {"box": [0, 0, 9, 9], "label": CENTROMERE, "probabilities": probabilities}
    field = {"outcome": "unsure", "proposed": True, "boxes": [box] * 30}
    (specimen,) = summarise_results(field, version=approved)
    assert (specimen.verdict, specimen.result.object_count, specimen.fields) == (CENTROMERE, 30, 0)


@pytest.mark.parametrize("overrides", [{"gives_verdicts": False}, {"reference": ""}])
def test_mixed_or_unnamed_specimens_get_counts_only(overrides, summarise_results):
    (specimen,) = summarise_results("b", "a", "b", "unsure", "b", **overrides)
    assert (specimen.ranking, specimen.unsure) == ([("b", 3), ("a", 1)], 1)
    assert specimen.verdict is None


def test_the_mean_per_field_leaves_out_fields_that_were_not_counted(summarise_results):
    (specimen,) = summarise_results(
        {"counts": {"a": 4, "b": 0}, "unsure_count": 1, "proposed": False},
        {"counts": {"a": 1, "b": 1}, "unsure_count": 0, "proposed": False},
        {"outcome": "unfamiliar", "boxes": [], "proposed": False},
        {"outcome": "unsure", "proposed": True},
    )
    assert specimen.mean_per_field == {"a": 2.5, "b": 0.5}
    assert (specimen.fields, specimen.mean_unsure_per_field) == (2, 0.5)
    assert (specimen.unfamiliar, specimen.pending, specimen.verdict) == (1, 1, None)


def test_predictions_of_different_models_are_not_pooled(summarise_results):
    specimens = summarise_results("a", {"label": "b", "model_title": "m v2"})
    assert [specimen.counts for specimen in specimens] == [{"a": 1}, {"b": 1}]


def test_directories_of_one_name_in_different_batches_are_not_pooled(summarise_results, clinician):
    first, second = (
        Batch.objects.create(owner=clinician, gives_verdicts=True, classes=[]) for _ in range(2)
    )
    specimens = summarise_results(
        *[{"label": "a", "batch": first}, {"label": "b", "batch": second}, "c"] * 2
    )
    assert [(specimen.batch, specimen.verdict) for specimen in specimens] == [
        (None, "c"),
        (first.pk, "a"),
        (second.pk, "b"),
    ]


def test_cropped_field_is_excluded_from_the_mean(summarise_results):
    field = {"unsure_count": 0, "proposed": False}
    (specimen,) = summarise_results(
        {**field, "counts": {"a": 12}}, {**field, "counts": {"a": 2}, "is_cropped": True}
    )
    assert (specimen.mean_per_field, specimen.fields, specimen.cropped_fields) == ({"a": 12}, 1, 1)


def test_specimens_are_grouped_by_version_after_rename_and_deletion(
    approved, new_draft, admin, clinician, client_for, cell, run_jobs
):
    other_version = new_draft()
    first_case = cases.submit_case(clinician, approved, build_upload(cell), reference="S")
    versions.update_description(approved.model, "renamed", "", admin)
    for version in (approved, other_version):
        cases.submit_case(clinician, version, build_upload(cell), reference="S")
    run_jobs()
    api = create_api_client(clinician)

    def get_image_counts():
        page = client_for(clinician).get(first_case.get_absolute_url())
        specimens = api.get("/api/v1/specimens", {"reference": "S"}).json()
        return page.context["specimen"].images, [specimen["images"] for specimen in specimens]

    assert get_image_counts() == (2, [2, 1])
    for version in (approved, other_version):
        versions.delete_version(version, admin)
    Case.objects.update(model_title="one title")
    assert get_image_counts() == (2, [2, 1])
