"""Fields sent to a model that has a trained detector."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from PIL import Image, ImageFilter

from classifier_core.detection.detector import DetectionResult, ObjectDetector
from tests.web.clinic import build_upload, build_zip, create_api_client, encode_image
from webapp.predictions.models import Case
from webapp.predictions.services import batches, cases
from webapp.predictions.services.specimens import summarise_specimens
from webapp.registry.services import transfer, versions
from webapp.uploads.services import begin_upload

RELEASE = Path(__file__).parents[2] / "core/models/releases/format-1"
FIELD = RELEASE / "field.png"


@pytest.fixture
def detector_version(admin):
    version = transfer.import_version(build_upload(RELEASE / "mscs-with-finder.zip"), admin, None)
    versions.approve_version(version, admin)
    return version


@pytest.fixture
def expected():
    """The prediction that was recorded when the model was saved."""
    return json.loads((RELEASE / "answers.json").read_text())["mscs-with-finder.zip"]["field.png"]


@pytest.fixture
def blurred():
    with Image.open(FIELD) as field:
        return encode_image(np.asarray(field.filter(ImageFilter.GaussianBlur(8))))


def test_the_page_and_the_api_count_a_field_as_the_library_does(
    detector_version, expected, clinician, client_for, run_jobs
):
    client, api = client_for(clinician), create_api_client(clinician)
    for sender, url in [(client, reverse("predictions:home")), (api, "/api/v1/predictions")]:
        sender.post(
            url, {"model": detector_version.pk, "image": build_upload(FIELD), "reference": "S"}
        )
    run_jobs()
    predictions = api.get("/api/v1/predictions").json()["items"]
    assert len(predictions) == 2
    for prediction in predictions:
        for key in ("outcome", "label", "probabilities", "counts", "unsure_count", "proposed"):
            assert prediction[key] == expected[key]
        assert [detected["box"] for detected in prediction["objects"]] == [
            detected["box"] for detected in expected["objects"]
        ]

    page = client.get(Case.objects.last().get_absolute_url()).text
    assert f"{sum(expected['counts'].values())} counted, {expected['unsure_count']} unsure" in page
    assert page.count('<g class="box') == len(expected["objects"])
    assert "(recall)" in page
    assert "Mean per field, over 1" in page
    assert "1 duplicate" in page
    for url in (detector_version.get_absolute_url(), reverse("predictions:home")):
        assert "found and rightly named" in client.get(url).text.lower()


def test_an_ood_field_never_becomes_a_zero_count(
    detector_version, blurred, clinician, client_for, run_jobs
):
    api, image = create_api_client(clinician), SimpleUploadedFile("blurred.png", blurred)
    pk = api.post("/api/v1/predictions", {"model": detector_version.pk, "image": image}).json()[
        "id"
    ]
    run_jobs()
    url = f"/api/v1/predictions/{pk}"
    response = api.post(f"{url}/boxes", {"boxes": []}, content_type="application/json")
    assert response.status_code == 422
    prediction = api.get(url).json()
    assert (prediction["outcome"], prediction["label"], prediction["counts"]) == (
        "unfamiliar",
        None,
        None,
    )
    page = client_for(clinician).get(reverse("predictions:case", args=[pk])).text
    assert "Unfamiliar, not counted" in page
    assert "Count again" not in page


def test_a_batch_leaves_an_ood_field_out_of_its_counts(
    detector_version, expected, blurred, clinician, client_for, run_jobs
):
    data = build_zip({"sharp.png": FIELD.read_bytes(), "blurred.png": blurred})
    upload = begin_upload(clinician, "fields.zip", len(data))
    upload.path.write_bytes(data)
    batch = batches.start_batch(clinician, detector_version, upload, reference="S")
    run_jobs()
    client = client_for(clinician)
    (specimen,) = client.get(batch.get_absolute_url()).context["specimens"]
    assert (specimen.mean_per_field, specimen.unfamiliar) == (expected["counts"], 1)
    text = client.get(reverse("predictions:batch_csv", args=[batch.pk])).content.decode("utf-8-sig")
    rows = {row["file"]: row for row in csv.DictReader(io.StringIO(text))}
    for name, count in expected["counts"].items():
        assert rows["sharp.png"][f"count_{name}"] == str(count)
        assert rows["blurred.png"][f"count_{name}"] == ""


def test_cropped_field_is_counted_but_not_averaged(detector_version, expected, clinician, run_jobs):
    for region in (None, (0, 0, 0.4, 0.4)):
        cases.submit_case(
            clinician, detector_version, build_upload(FIELD), reference="S", region=region
        )
    run_jobs()
    cropped = Case.objects.get(is_cropped=True)
    assert (cropped.label, cropped.is_field) == ("", True)
    (specimen,) = summarise_specimens(Case.objects.all())
    assert (specimen.mean_per_field, specimen.cropped_fields) == (expected["counts"], 1)


@pytest.mark.parametrize(("detection_count", "is_field"), [(0, True), (1, False), (2, True)])
def test_crop_rejected_as_a_field_is_classified_only_if_it_has_one_object(
    detection_count, is_field, detector_version, expected, clinician, run_jobs, monkeypatch
):
    # On real fields, the detector's checks reject most tight crops of large objects.
    detections = [(0, 0, 9, 9)] * detection_count
    monkeypatch.setattr(ObjectDetector, "detect_objects", lambda *_: DetectionResult([], "Stain."))
    monkeypatch.setattr(ObjectDetector, "detect_unchecked", lambda *_: detections)
    x0, y0, x1, y1 = expected["objects"][0]["box"]
    with Image.open(FIELD) as field:
        region = np.clip(np.divide([x0 - 12, y0 - 12, x1 + 12, y1 + 12], field.size * 2), 0, 1)
    case = cases.submit_case(clinician, detector_version, build_upload(FIELD), region=tuple(region))
    run_jobs()
    case.refresh_from_db()
    assert (case.status, case.is_field) == ("done", is_field)


def test_batch_of_fields_and_single_images_gives_both_scores(
    detector_version, admin, clinician, client_for, run_jobs
):
    data = build_zip({path.name: path.read_bytes() for path in (FIELD, RELEASE / "nucleolar.png")})
    upload = begin_upload(clinician, "images.zip", len(data))
    upload.path.write_bytes(data)
    batch = batches.start_batch(clinician, detector_version, upload)
    run_jobs()
    page = client_for(clinician).get(batch.get_absolute_url()).text
    assert "(balanced accuracy" in page
    assert "(recall" in page
    versions.delete_version(detector_version, admin)
    page = client_for(clinician).get(batch.get_absolute_url()).text
    assert "(deleted)" in page
    assert "(recall" in page
