import csv
import io
import json

import pytest
from django.urls import reverse

from classifier_core.errors import PatchlensError
from tests.web.clinic import create_api_client
from webapp.accounts.models import Team
from webapp.audit.models import Event
from webapp.predictions import fhir
from webapp.predictions.models import NONE_OF_THESE, Case
from webapp.predictions.services import cases, review, sign_off, specimens
from webapp.predictions.services.locking import SignedOffError

BOXES = [[index * 10, 0, index * 10 + 9, 9] for index in range(4)]


def build_objects(boxes, labels):
    return [
        {"box": box, "outcome": "answered" if label else "unsure", "label": label, "probability": 1}
        for box, label in zip(boxes, labels, strict=True)
    ]


@pytest.fixture
def field(clinician):
    """A counted field with the objects a, a, b and an unsure one."""
    return Case.objects.create(
        owner=clinician,
        model_title="Cells v1",
        gives_verdicts=True,
        reference="S-1",
        outcome="answered",
        width=40,
        height=10,
        boxes=build_objects(BOXES, ["a", "a", "b", None]),
        counts={"a": 2, "b": 1},
        unsure_count=1,
        proposed=False,
    )


def test_reviews_change_every_output_and_keep_the_model_labels(field, clinician, client_for):
    client, api = client_for(clinician), create_api_client(clinician)
    url = reverse("predictions:review_object", args=[field.pk])
    for box, label in [(BOXES[0], "b"), (BOXES[1], NONE_OF_THESE)]:
        client.post(url, {"box": json.dumps(box), "label": label})
    body = {"box": BOXES[3], "label": "b"}
    result = api.post(
        f"/api/v1/predictions/{field.pk}/objects/review", body, "application/json"
    ).json()

    assert (result["counts"], result["unsure_count"]) == ({"a": 0, "b": 3}, 0)
    assert result["model_counts"] == {"a": 2, "b": 1}
    assert [each["label"] for each in result["objects"]] == ["a", "a", "b", None]
    assert [each["final_label"] for each in result["objects"]] == ["b", NONE_OF_THESE, "b", "b"]
    page = client.get(field.get_absolute_url()).text
    assert "corrected from a" in page
    assert url in page  # although its model is no longer in use
    export = client.get(reverse("predictions:history_csv")).getvalue().decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(export))
    assert (row["counts"], row["model_counts"]) == ("a: 0; b: 3", "a: 2; b: 1")

    specimens.complete_specimen(Case.objects.all(), clinician)
    (specimen,) = specimens.summarise_specimens(Case.objects.all())
    assert specimen.verdict == "b"
    observations = fhir.build_diagnostic_report(specimen)["contained"][1:]
    means = {each["code"]["text"]: each.get("valueQuantity") for each in observations}
    assert means["Mean count of class b"]["value"] == 3
    assert means["Mean count of class b, before review"]["value"] == 1
    assert Event.objects.filter(action="case.object_corrected").count() == 3


def test_undoing_the_last_review_restores_the_model_result(field, clinician):
    review.review_object(field, BOXES[3], "a", clinician)
    review.review_object(field, BOXES[3], "", clinician)
    field.refresh_from_db()
    assert (field.counts, field.unsure_count) == ({"a": 2, "b": 1}, 1)
    assert (field.object_reviews, field.reviewer) == (None, None)


def test_a_stale_instance_does_not_overwrite_another_review(field, clinician):
    stale = Case.objects.get()
    review.review_object(field, BOXES[0], "b", clinician)
    review.review_object(stale, BOXES[1], "b", clinician)
    assert Case.objects.get().counts == {"a": 0, "b": 3}


def test_a_recount_keeps_the_reviews_of_the_remaining_boxes(field, clinician):
    for box in BOXES[:2]:
        review.review_object(field, box, "b", clinician)
    field.boxes, field.counts = build_objects(BOXES[1:3], ["a", "b"]), {"a": 1, "b": 1}
    cases.save_predictions([field])
    field.refresh_from_db()
    assert (field.counts, field.model_counts) == ({"a": 0, "b": 2}, {"a": 1, "b": 1})
    assert len(field.object_reviews) == 1


@pytest.mark.parametrize(
    ("box", "label", "cause"), [([0, 0, 1, 1], "a", "no object"), (BOXES[0], "c", "not a class")]
)
def test_an_unknown_box_or_class_is_refused(field, clinician, box, label, cause):
    with pytest.raises(PatchlensError, match=cause):
        review.review_object(field, box, label, clinician)


def test_a_sign_off_covers_and_locks_the_reviews(field, clinician, researcher):
    Case.objects.update(team=Team.objects.create(name="Laboratory"))
    digest = sign_off.compute_result_digest(Case.objects.all())
    # Exchanging two classes leaves the counts as they were.
    review.review_object(field, BOXES[0], "b", clinician)
    review.review_object(field, BOXES[2], "a", clinician)
    with pytest.raises(PatchlensError, match="has changed"):
        sign_off.sign_off_cases(Case.objects.all(), researcher, digest)
    sign_off.sign_off_cases(Case.objects.all(), researcher)
    with pytest.raises(SignedOffError):
        review.review_object(field, BOXES[0], "", clinician)
