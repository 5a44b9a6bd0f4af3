import io
from datetime import timedelta

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape
from PIL import Image

from classifier_core.inference import Model, Prediction
from classifier_core.reporting.wording import format_percent
from tests.web.clinic import build_upload, create_api_client, encode_image, list_files
from webapp.audit.models import Event
from webapp.predictions.models import Case, DeletedVersion
from webapp.predictions.services import case_images, cases, deletion, review
from webapp.predictions.services.inference import apply_prediction
from webapp.registry.services import versions

HOME = reverse("predictions:home")


def get_case_url(name, case):
    return reverse(f"predictions:{name}", args=[case.pk])


@pytest.fixture
def client(client_for, clinician):
    return client_for(clinician)


@pytest.fixture
def classify(client, approved, run_jobs):
    def submit_image(name, data, **form):
        image = SimpleUploadedFile(name, data)
        client.post(HOME, {"model": approved.pk, "image": image, **form})
        run_jobs()
        return Case.objects.first()

    return submit_image


def test_an_image_is_classified_by_a_worker(client, approved, cell, run_jobs):
    pending_page = client.post(
        HOME, {"model": approved.pk, "image": build_upload(cell)}, follow=True
    )
    assert "Classifying…" in pending_page.text
    assert run_jobs() == 1
    page = client.get(Case.objects.get().get_absolute_url()).text
    assert f"<h2>{cell.parent.name}</h2>" in page
    score = approved.card.validation.balanced_accuracy
    assert (
        f"right on <strong>{escape(format_percent(score, 0))}</strong> of images from new patients"
        in page
    )
    assert "cells v1" in page
    assert "This is not a diagnosis" in page


def test_an_ood_image_gets_a_reason_and_no_label(classify, client):
    case = classify("blank.png", encode_image(np.full((64, 64), 255, np.uint8)))
    assert (case.outcome, case.label, case.probabilities) == ("unfamiliar", "", None)
    assert case.reason[:20] in client.get(case.get_absolute_url()).text
    assert client.get(get_case_url("heat_map", case)).status_code == 404


@pytest.mark.parametrize(("data", "reason"), [(b"", "empty"), (b"%PDF-1.7", "not a PNG")])
def test_an_unreadable_file_says_why_and_is_not_kept(data, reason, classify, client, data_dir):
    case = classify("scan.png", data)
    assert (case.outcome, case.status) == ("unreadable", "done")
    assert reason in client.get(case.get_absolute_url()).text
    assert client.get(get_case_url("image", case)).status_code == 404
    assert not (data_dir / "cases").exists()
    preview = client.post(reverse("predictions:preview"), {"image": SimpleUploadedFile("a", data)})
    assert reason in preview.text


def test_a_crop_keeps_only_the_chosen_pixels(classify):
    pixels = np.random.default_rng(0).integers(0, 255, (50, 100, 3), dtype=np.uint8)
    case = classify("photo.png", encode_image(pixels), left=10, top=20, right=30, bottom=40)
    np.testing.assert_array_equal(case_images.load_image(case).pixels, pixels[10:30, 10:70])


def test_a_crop_that_leaves_nothing_is_refused(classify, cell):
    assert classify("a.png", cell.read_bytes(), left=60, right=60) is None


def test_no_metadata_is_kept(classify, client, cell, data_dir):
    exif = Image.Exif()
    exif[0x010E] = "Wilhelmina Plantedname"
    data = encode_image(np.asarray(Image.open(cell)), "JPEG", exif=exif, quality=98)
    assert b"Plantedname" in data
    case = classify("photo.jpg", data)
    stored = [path.read_bytes() for path in list_files(data_dir)]
    served = [
        client.get(get_case_url(name, case)).content for name in ("case", "image", "heat_map")
    ]
    rows = repr([*Case.objects.values(), *Event.objects.values()]).encode()
    assert not any(b"Plantedname" in content for content in [*stored, *served, rows])


def test_a_stack_says_which_frame_was_read(classify, client, cell):
    frame = Image.open(cell)
    data = encode_image(np.asarray(frame), "TIFF", save_all=True, append_images=[frame, frame])
    assert "3 frames" in client.get(classify("stack.tif", data).get_absolute_url()).text


def test_the_heat_map_is_rendered_once_and_on_demand(case, client, monkeypatch):
    assert not case.heat_map_path.exists()
    first = client.get(get_case_url("heat_map", case)).content
    assert Image.open(io.BytesIO(first)).format == "PNG"
    monkeypatch.delattr(Model, "render_heatmap")
    assert client.get(get_case_url("heat_map", case)).content == first


def test_nobody_else_sees_or_changes_a_case(case, admin, researcher, client_for):
    for client in map(client_for, (admin, researcher)):
        for name in ("case", "image", "thumbnail", "heat_map", "similar"):
            assert client.get(get_case_url(name, case)).status_code == 404
        for name in ("review", "delete"):
            assert client.post(get_case_url(name, case)).status_code == 404
        assert "U-17" not in client.get(reverse("predictions:history")).text
        assert "U-17" not in client.get(HOME).text
    assert "U-17" not in client_for(admin).get(reverse("administration:audit")).text


def test_a_clinician_cannot_use_a_draft_or_a_retired_model(
    client, approved, new_draft, admin, cell
):
    versions.retire_version(approved, admin)
    for version in (approved, new_draft()):
        page = client.post(HOME, {"model": version.pk, "image": build_upload(cell)})
        assert "no longer in use" in page.text
    assert not Case.objects.exists()


def test_the_chosen_model_is_remembered_across_versions(
    approved, new_draft, admin, clinician, client_for
):
    chosen = new_draft()
    versions.approve_version(chosen, admin)
    assert client_for(clinician).get(HOME).context["version"] == approved
    client_for(clinician).post(reverse("predictions:choose_model"), {"model": chosen.pk})
    assert client_for(clinician).get(HOME).context["version"] == chosen
    versions.approve_version(successor := new_draft(chosen.model), admin)
    assert client_for(clinician).get(HOME).context["version"] == successor


def test_a_prediction_is_confirmed_corrected_and_reset(case, client):
    def post_review(label):
        return client.post(get_case_url("review", case), {"label": label}, follow=True).text

    other = case.ranking[-1][0]
    assert "Confirmed" in post_review(case.label)
    corrected_page = post_review(other)
    assert f"<h2>{other}</h2>" in corrected_page
    assert f"<h2>{case.label}</h2>" not in corrected_page
    for list_url in (HOME, reverse("predictions:history")):
        list_page = client.get(list_url).text
        assert f"<strong>{other}</strong>" in list_page
        assert f"<strong>{case.label}</strong>" not in list_page
    assert "Choose from the list" in post_review("invented")
    assert Case.objects.values_list("label", "correction").get() == (case.label, other)
    assert "Corrected" not in post_review("")


def test_deleting_a_case_deletes_its_image_and_heat_map(case, client, on_commit, data_dir):
    client.get(get_case_url("heat_map", case))
    assert len(list_files(data_dir / "cases")) == 2
    with on_commit():
        client.post(get_case_url("delete", case))
    assert list_files(data_dir / "cases") == []
    assert not Case.objects.exists()
    assert Event.objects.first().action == "case.deleted"


def test_a_case_whose_model_is_deleted_while_it_waits_says_so(
    approved, clinician, admin, cell, client, run_jobs
):
    case = cases.submit_case(clinician, approved, build_upload(cell))
    versions.delete_version(approved, admin)
    run_jobs()
    assert "v1 has been deleted" in client.get(case.get_absolute_url()).text


def test_history_is_searched_by_text_outcome_and_date(case, classify, client):
    other = classify("<i>.txt", b"text", reference="B-2")
    Case.objects.filter(pk=other.pk).update(created_at=timezone.now() - timedelta(days=9))
    last_week = (timezone.localdate() - timedelta(days=7)).isoformat()

    def search_cases(**query):
        return list(client.get(reverse("predictions:history"), query).context["page"])

    assert search_cases() == [other, case]
    assert (
        search_cases(q="u-1")
        == search_cases(q=case.label)
        == search_cases(since=last_week)
        == [case]
    )
    assert search_cases(outcome="unreadable") == search_cases(until=last_week) == [other]
    assert search_cases(q="%") == search_cases(q="\0") == search_cases(since="soon") == []
    assert "&lt;i&gt;.txt" in client.get(reverse("predictions:history")).text


def test_history_takes_as_many_queries_for_many_cases_as_for_one(
    case, client, django_assert_max_num_queries
):
    client.get(reverse("predictions:history"))
    with CaptureQueriesContext(connection) as single_case_queries:
        client.get(reverse("predictions:history"))
    fields = {"owner": case.owner, "outcome": "unsure", **cases.get_version_fields(case.version)}
    Case.objects.bulk_create(Case(**fields) for _ in range(80))
    with django_assert_max_num_queries(len(single_case_queries)):
        assert len(client.get(reverse("predictions:history")).context["page"]) == 50


def test_a_prediction_under_a_target_sensitivity_shows_its_own_probability():
    case = Case()
    probabilities = {"benign": 0.7, "malignant": 0.3}
    apply_prediction(
        case, Prediction(outcome="answered", label="malignant", probabilities=probabilities)
    )
    assert (case.confidence, case.ranking[0]) == (0.3, ("malignant", 0.3))


def test_model_note_is_kept_beside_the_frame_note():
    case = Case(frames=3)
    apply_prediction(case, Prediction(outcome="unsure", note="The display window was ignored."))
    assert "3 frames" in case.note
    assert case.note.endswith("The display window was ignored.")


def test_undoing_a_review_is_not_logged_as_a_correction(case, clinician):
    review.review_case(case, case.label, clinician)
    review.review_case(case, "", clinician)
    assert [event.action for event in Event.objects.all()[:2]] == [
        "case.review_undone",
        "case.confirmed",
    ]


@pytest.mark.parametrize("remove_version", [versions.retire_version, versions.delete_version])
def test_no_unrelated_model_replaces_the_chosen_one(
    remove_version, approved, new_draft, admin, client
):
    versions.approve_version(new_draft(), admin)
    client.post(reverse("predictions:choose_model"), {"model": approved.pk})
    version_id = approved.pk
    remove_version(approved, admin)
    for page_url in (HOME, reverse("predictions:new_batch")):
        for query in ({}, {"model": version_id}):
            page = client.get(page_url, query)
            assert page.context["version"] is None
            assert '<option value="" selected' in page.text


def test_many_images_link_keeps_the_model(approved, new_draft, admin, client):
    versions.approve_version(chosen := new_draft(), admin)
    link = f"{reverse('predictions:new_batch')}?model={chosen.pk}"
    assert f'href="{link}"' in client.get(HOME, {"model": chosen.pk}).text
    assert client.get(link).context["version"] == chosen


def test_model_warnings_outlive_the_model_until_its_last_case_is_deleted(
    case, approved, admin, clinician, client
):
    assert "Not for patients" not in client.get(case.get_absolute_url()).text
    approved.card_json["synthetic"] = True
    approved.save()
    versions.update_description(approved.model, "cells", "Not for <adults>", admin)
    api = create_api_client(clinician)

    def assert_warnings_shown():
        page = client.get(case.get_absolute_url()).text
        assert "Not for patients" in page
        assert "Not for &lt;adults&gt;" in page
        (prediction,) = api.get("/api/v1/predictions").json()["items"]
        assert (prediction["synthetic"], prediction["intended_use"]) == (True, "Not for <adults>")

    assert_warnings_shown()
    versions.delete_version(approved, admin)
    assert_warnings_shown()
    deletion.delete_case(case, clinician)
    assert not DeletedVersion.objects.exists()


def test_case_page_gives_error_counts_and_claims_no_new_patients_without_ids(
    case, approved, client
):
    abstention = approved.card_json["abstention"]
    zeros = [0] * len(approved.classes)
    abstention["images"] = [19, *[1] * (len(zeros) - 1)]
    abstention["answered"] = [[19, *zeros[1:]]] * len(abstention["thresholds"])
    abstention["wrong"] = [zeros] * len(abstention["thresholds"])
    abstention["group_count"], abstention["error_intervals"] = None, []
    abstention["counts"] = None
    approved.card_json["grouped"] = False
    approved.save()
    Case.objects.update(target_error=0.1)
    page = client.get(case.get_absolute_url()).text
    assert "new patients or specimens" not in page
    assert "0 of those answers were wrong" in page
    # Clopper-Pearson upper bound for 0 of 19: 1 - 0.025 ** (1 / 19) = 17.6%.
    assert "0.0% to 17.6%" in page


def test_intended_use_keeps_its_line_breaks(case, approved, admin, client):
    versions.update_description(approved.model, "cells", "For: children\nNot for: adults", admin)
    assert "For: children<br>Not for: adults" in client.get(case.get_absolute_url()).text
