import json

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.template.loader import render_to_string
from django.urls import reverse
from scipy.stats import binomtest

from classifier_core.datasets.example import write_example_fields
from classifier_core.detection.scores import FieldOutcome, score_fields
from tests.web.clinic import build_upload, create_api_client, encode_image
from webapp.jobs import lifecycle
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, cases, review
from webapp.predictions.services.specimens import summarise_specimens
from webapp.registry.services import versions
from webapp.registry.services.usage import compute_usage


@pytest.fixture
def field(approved, clinician, run_jobs, tmp_path):
    """A whole field, sent to a model that was trained on crops."""
    directory = write_example_fields(tmp_path / "fields", specimens=1, fields_per_specimen=1)
    case = cases.submit_case(clinician, approved, build_upload(min(directory.rglob("*.png"))))
    run_jobs()
    case.refresh_from_db()
    return case


def post_boxes(client, case, boxes):
    return client.post(reverse("predictions:boxes", args=[case.pk]), {"boxes": boxes}, follow=True)


def test_proposed_boxes_are_counted_only_once_confirmed(field, clinician, client_for, run_jobs):
    client = client_for(clinician)
    assert (field.label, field.counts) == ("", None)
    assert "Check the 14 proposed boxes" in client.get(field.get_absolute_url()).text

    confirmed_boxes = [detected["box"] for detected in field.boxes[1:]]
    post_boxes(client, field, json.dumps(confirmed_boxes))
    run_jobs()
    field.refresh_from_db()
    assert [detected["box"] for detected in field.boxes] == confirmed_boxes
    assert sum(field.counts.values()) + field.unsure_count == 13
    page = client.get(field.get_absolute_url()).text
    assert f"{13 - field.unsure_count} counted" in page
    assert "never been scored" in page


def test_bad_boxes_are_refused_and_the_prediction_is_unchanged(field, clinician, client_for):
    client, before = client_for(clinician), field.boxes
    overlapping = json.dumps([[0, 0, field.width, field.height]] * 11)
    for boxes, cause in [
        ("[[1, 2]", "did not arrive"),
        ("[[0, 0, 9999, 5]]", "reaches outside"),
        (overlapping, "10 times over"),
    ]:
        assert cause in post_boxes(client, field, boxes).text
    field.refresh_from_db()
    assert (field.boxes, field.given_boxes) == (before, None)


def test_an_ood_field_shows_its_reason_and_no_count(field):
    field.outcome, field.reason, field.boxes, field.proposed = "unfamiliar", "Blurred.", [], False
    page = render_to_string("fields/prediction.html", {"case": field})
    assert "Blurred." in page
    assert "0 counted" not in page
    assert "<form" not in page


def test_names_stay_text_in_the_prediction_and_the_scores(field):
    name, box = '"><i>', (0, 0, 9, 9)
    field.outcome, field.proposed, field.counts = "answered", False, {name: 1, "items": 0}
    field.boxes = [{"box": box, "label": name, "probability": 0.9}]
    scores = score_fields([FieldOutcome(name, [box], [name], [box], [name])], [name, "items"])
    for page in (
        render_to_string("fields/prediction.html", {"case": field}),
        render_to_string("fields/scores.html", {"scores": scores}),
    ):
        assert "<i>" not in page
        assert "&quot;&gt;&lt;i&gt;" in page
        assert "items</th>" in page


def test_a_retired_model_neither_counts_again_nor_retries(
    field, approved, admin, clinician, client_for, cell
):
    client, stopped = (
        client_for(clinician),
        cases.submit_case(clinician, approved, build_upload(cell)),
    )
    lifecycle.cancel_job(stopped.job)
    assert lifecycle.can_retry_job(stopped.job)
    versions.retire_version(approved, admin)
    assert not lifecycle.can_retry_job(stopped.job)
    page = post_boxes(client, field, "[[0, 0, 50, 50]]").text
    assert "Send the field to another model" in page
    assert "Confirm boxes" not in page
    field.refresh_from_db()
    assert field.given_boxes is None


def test_unconfirmed_boxes_are_not_abstentions_on_the_card(field, case, approved):
    usage = compute_usage(approved)
    assert (usage.case_count, usage.abstention_count) == (1, 0)


@pytest.mark.parametrize("status", ["failed", "cancelled"])
def test_stopped_recount_keeps_the_earlier_result(status, field, clinician, client_for, run_jobs):
    client, api = client_for(clinician), create_api_client(clinician)
    api_url = f"/api/v1/predictions/{field.pk}"
    boxes = [detected["box"] for detected in field.boxes]
    post_boxes(client, field, json.dumps(boxes))
    run_jobs()
    earlier = api.get(api_url).json()

    post_boxes(client, field, json.dumps(boxes[:2]))
    queued = api.get(api_url).json()
    assert (queued["status"], queued["outcome"], queued["counts"]) == ("queued", None, None)
    assert summarise_specimens(Case.objects.all())[0].pending == 1
    field.refresh_from_db()
    if status == "failed":
        lifecycle.fail_job(field.job, "Out of memory.")
    else:
        lifecycle.cancel_job(field.job)
    stopped = api.get(api_url).json()
    assert stopped["status"] == status
    for key in ("outcome", "objects", "counts", "unsure_count"):
        assert stopped[key] == earlier[key]
    assert summarise_specimens(Case.objects.all())[0].mean_per_field == earlier["counts"]
    page = client.get(field.get_absolute_url()).text
    assert "These are the earlier boxes and counts" in page
    assert page.count('<g class="box') == len(boxes)

    lifecycle.retry_job(field.job)
    run_jobs()
    assert [detected["box"] for detected in api.get(api_url).json()["objects"]] == boxes[:2]


@pytest.mark.parametrize("margin_percent", [30, 60, 70])
def test_cropped_field_is_not_labelled_as_one_object(
    margin_percent, field, approved, clinician, client_for, run_jobs
):
    image = SimpleUploadedFile("field.png", encode_image(case_images.load_image(field).pixels))
    form = {"model": approved.pk, "image": image, "right": margin_percent, "bottom": margin_percent}
    client_for(clinician).post(reverse("predictions:home"), form)
    run_jobs()
    cropped = Case.objects.first()
    assert cropped.width < field.width
    assert (cropped.is_field, cropped.is_cropped, cropped.label) == (True, True, "")


def test_one_object_cropped_from_a_field_is_classified(field, approved, clinician, run_jobs):
    x0, y0, x1, y1 = field.boxes[0]["box"]
    region = (x0 / field.width, y0 / field.height, x1 / field.width, y1 / field.height)
    image = SimpleUploadedFile("field.png", encode_image(case_images.load_image(field).pixels))
    cropped = cases.submit_case(clinician, approved, image, region=region)
    run_jobs()
    cropped.refresh_from_db()
    assert not cropped.is_field
    assert cropped.probabilities


def build_field_outcome(group, object_count, correct_count):
    boxes = [(10 * index, 0, 10 * index + 9, 9) for index in range(object_count)]
    labels = ["a"] * correct_count + ["b"] * (object_count - correct_count)
    return FieldOutcome(str(group), boxes, ["a"] * object_count, boxes, labels)


def test_field_intervals_are_exact_for_independent_objects_and_wider_for_clustered_ones():
    expected = binomtest(30, 40).proportion_ci()
    independent = score_fields([build_field_outcome(i, 1, int(i < 30)) for i in range(40)], "ab")
    np.testing.assert_allclose(independent.recall_interval, expected, atol=0.005)
    clustered = score_fields([build_field_outcome(i, 5, 5 * (i < 6)) for i in range(8)], "ab")
    assert clustered.recall_interval[0] < expected.low - 0.1


@pytest.mark.parametrize("specimen_count", [2, 20])
def test_field_page_gives_intervals_and_the_missing_patient_warning(
    specimen_count, field, approved, clinician, client_for, run_jobs
):
    scores = score_fields([build_field_outcome(i, 1, 1) for i in range(specimen_count)], "ab")
    approved.card_json |= {"fields": scores.model_dump(mode="json"), "grouped": False}
    approved.save()
    review.enqueue_recount(field, [], clinician)
    run_jobs()
    page = client_for(clinician).get(field.get_absolute_url()).text
    # Clopper-Pearson lower bound for 20 of 20: 0.025 ** (1 / 20) = 83.2%.
    for metric in ("recall", "precision"):
        assert (f"({metric}; probably 83% to 100%)" in page) == (specimen_count == 20)
    assert ("without a range" in page) == (specimen_count == 2)
    assert "may do worse on patients that it has not seen" in page
