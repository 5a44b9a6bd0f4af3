"""Experiments and run names, on the site and through the API."""

import io
import zipfile

import pytest
from django.urls import reverse

from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    client,  # noqa: F401
    encode_png,
    get_page,
    import_dataset,
)
from tests.web.erasure.conftest import confirm_erasure, find_text  # noqa: F401
from webapp import storage
from webapp.experiments.forms import ExperimentForm
from webapp.experiments.models import Experiment

# ruff: noqa: F811
SETTINGS = {"folds": 2, "paper_folds": 2}


@pytest.fixture
def api(researcher):
    return create_api_client(researcher)


@pytest.fixture
def post_experiment(api):
    def post_experiment(dataset, **values):
        body = {"dataset": dataset.pk, "seeds": 1, "settings": SETTINGS} | values
        return api.post("/api/v1/experiments", body, content_type="application/json")

    return post_experiment


def read_archive(response):
    return zipfile.ZipFile(io.BytesIO(b"".join(response.streaming_content)))


def test_the_form_starts_a_preset_whose_page_and_download_hold_the_results(
    client, dataset, run_jobs
):
    url = reverse("experiments:new", args=[dataset.pk], query={"method": "swin-lbp"})
    form = ExperimentForm(dataset, "swin-lbp")
    fields = (*form, *form.reference)
    values = {field.name: field.value() for field in fields if field.value() is not None}
    values |= {"folds": 2, "seeds": 1, "option-image_size": 48, "option-patch_sizes": "16, 24"}
    values |= {"name": "<b>Ablations", "vary-0": "patch_sizes", "values-0": "12, 7"}
    assert "do not tile" in client.post(url, values).content.decode()
    assert not Experiment.objects.exists()

    for _ in range(2):
        response = client.post(url, values | {"values-0": "12, 24"}, follow=True)
    assert b"Cancel" in response.content
    run_jobs()
    experiment = Experiment.objects.get()
    assert experiment.done, experiment.job.error
    page = get_page(client, "experiments:detail", experiment.pk).content.decode()
    assert "&lt;b&gt;Ablations" in page
    assert "Patch sizes: 12, 24 against Swin-LBP" in page
    archive = read_archive(get_page(client, "experiments:download", experiment.pk))
    assert len(archive.read("results.csv").splitlines()) == 1 + 11
    for name in ("descriptors", "classifiers", "fold-counts", "fold-counts-by-layer"):
        figure = get_page(client, "experiments:figure", experiment.pk, name)
        assert figure.content == archive.read(f"figures/{name}.svg")
    dataset.refresh_from_db()
    assert dataset.runs_started == 11


def test_the_api_runs_reports_and_deletes_an_experiment(api, post_experiment, dataset, run_jobs):
    assert post_experiment(dataset, vary={"seed": [1]}).status_code == 422
    created = post_experiment(dataset, name="Folds", vary={"folds": [3]}).json()
    url = f"/api/v1/experiments/{created['id']}"
    assert api.get(f"{url}/download").status_code == 409
    run_jobs()
    finished = api.get(url).json()
    assert (finished["status"], finished["name"]) == ("done", "Folds")
    assert [each["settings"]["folds"] for each in finished["report"]["variants"]] == [2, 3]
    assert "differences.csv" in read_archive(api.get(f"{url}/download")).namelist()

    directory = Experiment.objects.get().directory
    storage.delete_unrecorded(dataset.directory.parents[1], storage.list_stored_files())
    assert directory.exists()
    assert api.delete(url).status_code == 204
    assert not directory.exists()

    created = post_experiment(dataset, preset="mscs").json()
    assert created["request"]["settings"]["method"] == "mscs"
    assert api.post(f"/api/v1/experiments/{created['id']}/cancel").json()["status"] == "cancelled"


def test_erasure_and_deletion_leave_nothing_in_an_experiment(
    client, post_experiment, run_jobs, confirm_erasure, find_text
):
    files = build_two_class_files()
    files["labels.csv"] += b"\ndark/quixley.png,dark,Quixley,north"
    dataset = import_dataset(client, run_jobs, files)
    earlier = post_experiment(dataset).json()["id"]
    run_jobs()
    add_files(client, dataset, {"dark/quixley.png": encode_png(901)})
    run_jobs()
    post_experiment(dataset)
    url = reverse("erasure:patient", args=[dataset.pk])
    assert b"an experiment" in client.post(url, {"patient": "Quixley"}, follow=True).content
    run_jobs()
    assert any("experiment.zip" in hit for hit in find_text("Quixley"))

    page = confirm_erasure(dataset, "patient", patient="Quixley")
    assert str(Experiment.objects.first()) in page.content.decode()
    run_jobs()
    assert find_text("Quixley") == []
    assert Experiment.objects.get().pk == earlier
    get_page(client, "experiments:detail", earlier)

    client.post(reverse("datasets:delete", args=[dataset.pk]))
    assert not Experiment.objects.exists()
    assert find_text("0-11.png") == []


def test_a_run_is_named_through_the_api_and_on_its_page(client, api, dataset):
    body = {"dataset": dataset.pk, "name": "Baseline"}
    run = api.post("/api/v1/runs", body, content_type="application/json").json()
    url = f"/api/v1/runs/{run['id']}"
    assert run["name"] == "Baseline"
    assert "name" not in run["settings"]
    assert api.patch(url, {"name": "\0"}, content_type="application/json").status_code == 422
    api.patch(url, {"name": "<i>Second"}, content_type="application/json")
    assert b"&lt;i&gt;Second" in get_page(client, "runs:list").content
    for name in ("Third", "x" * 121):
        client.post(reverse("runs:rename", args=[run["id"]]), {"name": name})
    assert api.get(url).json()["name"] == "Third"


def test_the_navigation_marks_experiments_as_part_of_runs(client):
    assert 'aria-current="page">Runs</a>' in get_page(client, "experiments:list").text


def test_an_unknown_preset_is_explained_without_the_validator_prefix(post_experiment, dataset):
    detail = post_experiment(dataset, preset="x").json()["detail"]
    assert detail.startswith("body: There is no preset 'x'")
