"""Setting a screening rule creates a draft, through the page and the API."""

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.web.clinic import create_api_client
from webapp.audit.models import Event
from webapp.registry.models import ModelVersion
from webapp.registry.services import loading, transfer


def test_a_rule_takes_effect_only_in_a_new_draft(approved, other_researcher, client_for, cell):
    client, url = client_for(other_researcher), reverse("registry:screening", args=[approved.pk])
    settings = {"positive_classes": approved.classes[:2], "sensitivity": 87.5, "prevalence": 2}
    assert "Of 1,000 patients, at a prevalence of 2%" in client.get(url, settings).text
    assert ModelVersion.objects.count() == 1

    assert "An admin must approve it" in client.post(url, settings, follow=True).text
    draft = ModelVersion.objects.get(status="draft")
    assert (draft.model, draft.number, draft.owner) == (approved.model, 2, other_researcher)
    assert Event.objects.filter(action="model.screening_set").count() == 1
    results = [
        loading.load_version(version).answer_files([cell])[0].screening
        for version in (ModelVersion.objects.get(pk=approved.pk), draft)
    ]
    assert (results[0], results[1].result) == (None, "refer")


def test_an_unsupported_target_is_explained_and_creates_nothing(draft, researcher, client_for):
    settings = {"positive_classes": draft.classes[:2], "sensitivity": 99}
    page = client_for(researcher).post(reverse("registry:screening", args=[draft.pk]), settings)
    assert "needs 99 positive patients" in page.text
    assert ModelVersion.objects.count() == 1


def test_an_imported_model_keeps_its_rule_and_can_get_another(draft, admin, clinician):
    api, classes = create_api_client(admin), draft.classes[:2]

    def post_rule(version_id, client=api, **settings):
        body = {"positive_classes": classes, "target_sensitivity": 0.8} | settings
        return client.post(f"/api/v1/models/{version_id}/screening", body, "application/json")

    assert post_rule(draft.pk, create_api_client(clinician)).status_code == 403
    assert post_rule(draft.pk, positive_classes=["none"]).status_code == 422
    created = post_rule(draft.pk).json()
    with transfer.export_version(ModelVersion.objects.get(pk=created["id"]), admin) as file:
        imported = transfer.import_version(SimpleUploadedFile("m.zip", file.read()), admin, None)
    assert imported.card_json["screening"] == created["card"]["screening"]

    query = {"positive_classes": classes, "prevalence": 0.01}
    point = api.get(f"/api/v1/models/{imported.pk}/screening", query).json()[-1]
    response = post_rule(
        imported.pk, target_sensitivity=point["target_sensitivity"], prevalence=0.01
    )
    assert (response.status_code, response.json()["status"]) == (201, "draft")
    assert response.json()["card"]["screening"] == point
