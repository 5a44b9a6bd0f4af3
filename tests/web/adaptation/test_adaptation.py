from types import SimpleNamespace

from django.urls import reverse

from tests.stripes import encode_png
from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import build_zip, import_dataset
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import labels
from webapp.erasure.impact import assess_patient_erasure
from webapp.predictions.services import batches
from webapp.runs.external_validation.services import start_validation
from webapp.runs.models import Run
from webapp.uploads.services import begin_upload

OFFER = "Adapt to these images"


def start_batch(user, version, files):
    data = build_zip(files)
    upload = begin_upload(user, "images.zip", len(data))
    upload.path.write_bytes(data)
    return batches.start_batch(user, version, upload, by_folder=True)


def test_an_unfamiliar_batch_becomes_the_next_draft(
    client, approved, researcher, run_jobs, monkeypatch
):
    monkeypatch.setattr("classifier_core.runs.steps.report.write_figures", lambda *_: {})
    files = {f"Smith{n // 2}/{n}.png": encode_png(n, 100 * (n // 2 % 2)) for n in range(12)}
    batch = start_batch(researcher, approved, files)
    run_jobs()
    assert OFFER in client.get(batch.get_absolute_url()).text
    assert not Dataset.objects.exists()

    url = client.post(reverse("adaptation:copy_batch", args=[batch.pk])).url
    run_jobs()
    dataset = Dataset.objects.get()
    assert "Adapt the model" not in client.get(url).text
    assert "two classes or more" in client.post(url, follow=True).text
    assert "per_class=10" in client.post(url, {"label": ""}).url
    run_jobs()
    state = labels.read_label_state(dataset)
    assert state.class_names == approved.classes
    assert len({item.group for item in state.items}) == 6
    assert "Smith" not in repr(state.items)

    def choose_label(item):
        is_striped = dataset.store.load_image(item.digest).pixels.max() > 127
        return labels.LabelChange(item.id, approved.classes[int(is_striped)])

    assert not labels.set_labels(researcher, dataset, list(map(choose_label, state.items[:11])))
    assert f"No image is labelled {approved.classes[2]}" in client.get(url).text
    approved.card_json["intended_use"] = "For research on adults only."
    approved.save()
    run_url = client.post(url).url
    run_jobs()
    run = Run.objects.get()
    version = run.version
    assert (version.model, version.number, version.status) == (approved.model, 2, "draft")
    assert version.card.adaptation.adapted_score.value == 1
    assert "For research on adults only." in version.intended_use
    assert not run.core_run.base_model_path.exists()
    # The twelfth image has no label, and so no fingerprint in the model.
    scan = dataset.read_revision(Revision.read_scan)
    selection = SimpleNamespace(all_files={state.items[11].source})
    assert assess_patient_erasure(dataset, scan, selection).trained_versions == [version]
    for page in (run_url, version.get_absolute_url()):
        text = client.get(page).text
        assert "Before and after adaptation" in text
        assert "never gives that label" in text


def test_a_clinician_is_referred_and_a_familiar_batch_has_no_offer(
    approved, clinician, client_for, run_jobs, example_directory
):
    foreign = start_batch(clinician, approved, {f"a/{n}.png": encode_png(n) for n in range(4)})
    paths = sorted(example_directory.rglob("*.png"))[:4]
    familiar = start_batch(clinician, approved, {f"a/{p.name}": p.read_bytes() for p in paths})
    run_jobs()
    text = client_for(clinician).get(foreign.get_absolute_url()).text
    assert "Ask a researcher or an admin" in text
    assert OFFER not in text
    assert "adapt the model" not in client_for(clinician).get(familiar.get_absolute_url()).text


def test_an_external_validation_offers_it_and_the_api_starts_it(
    client, approved, researcher, run_jobs
):
    files = {f"{approved.classes[n % 2]}/{n}.png": encode_png(n) for n in range(6)}
    dataset = import_dataset(client, run_jobs, files)
    validation = start_validation(researcher, approved, dataset)
    run_jobs()
    expected_url = reverse("adaptation:prepare", args=[approved.pk, dataset.pk])
    assert expected_url in client.get(validation.get_absolute_url()).text

    body = {"model": approved.pk, "dataset": dataset.pk}
    response = create_api_client(researcher).post("/api/v1/adaptations", body, "application/json")
    assert response.status_code == 201, response.text
    assert response.json()["settings"]["base_version"] == approved.pk
