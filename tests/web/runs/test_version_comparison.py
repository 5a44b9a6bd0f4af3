from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.stripes import encode_png
from tests.web.clinic import create_api_client
from webapp.audit.models import Event
from webapp.contributions.services import contributing
from webapp.predictions.models import Case
from webapp.predictions.services import cases, review
from webapp.registry.services import versions
from webapp.runs.models import VersionComparison


def test_retraining_on_contributed_cases_gives_a_version_to_compare(
    run, dataset, train, researcher, admin, client_for, run_jobs
):
    current = run.version
    versions.approve_version(current, admin)
    for seed, label in enumerate(["dark", "light"] * 2, 100):
        upload = SimpleUploadedFile("cell.png", encode_png(seed, 100 * (label == "light")))
        case = cases.submit_case(researcher, current, upload, reference=f"S-{seed}")
        run_jobs()
        case.refresh_from_db()
        review.review_case(case, label, researcher)
    contributing.contribute_cases(researcher, Case.objects.all(), dataset)
    run_jobs()
    dataset.refresh_from_db()
    candidate = train(dataset).version
    assert (candidate.model, candidate.number) == (current.model, 2)

    client, url = client_for(admin), reverse("runs:compare_versions", args=[candidate.pk])
    approval_url = reverse("registry:approve", args=[candidate.pk])
    card_page = client.get(candidate.get_absolute_url()).text
    assert url in card_page
    assert approval_url not in card_page
    client.post(url)
    run_jobs()
    page = client.get(url)
    result = page.context["result"]
    assert (result["image_count"], result["patient_count"]) == (28, 16)
    assert result["baseline"]["cross_validated_count"] == 24
    assert result["candidate"]["cross_validated_count"] == 28
    assert approval_url in page.text

    # Without its run, the current version has held out only the images that are new to it.
    run.delete()
    VersionComparison.objects.all().delete()
    api = create_api_client(admin)
    created = api.post(f"/api/v1/models/{candidate.pk}/comparisons", {}, "application/json").json()
    run_jobs()
    result = api.get(f"/api/v1/comparisons/{created['id']}").json()["result"]
    assert (result["image_count"], result["omitted_count"]) == (4, 24)

    assert "now use" in client.post(approval_url, follow=True).text
    assert Event.objects.filter(action="model.approved").latest("pk").detail == "compared: yes"


def test_a_version_is_never_scored_on_its_training_images(run, admin, client_for, run_jobs):
    current = run.version
    versions.approve_version(current, admin)
    imported = versions.add_version(
        current.model, current.path, current.card, owner=admin, origin=""
    )
    client, url = client_for(admin), reverse("runs:compare_versions", args=[imported.pk])
    client.post(url)
    run_jobs()
    page = client.get(url)
    assert page.context["comparison"].done
    assert "no held-out images in common" in page.text
    refusal = client.post(reverse("registry:approve", args=[imported.pk]), follow=True)
    assert "has not been compared" in refusal.text
