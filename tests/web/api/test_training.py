"""From an archive to an approved model, through the API."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.web.clinic import build_upload, build_zip, create_api_client, list_files
from webapp.datasets.models import Dataset
from webapp.runs.models import Run
from webapp.runs.services.model_files import register_run


def post_json(client, path, **body):
    return client.post(f"/api/v1/{path}", body, content_type="application/json")


@pytest.fixture
def api(researcher):
    return create_api_client(researcher)


@pytest.fixture
def dataset(api, example_directory, run_jobs):
    images = {
        path.relative_to(example_directory).as_posix(): path.read_bytes()
        for path in example_directory.rglob("*.png")
    }
    form = {
        "file": SimpleUploadedFile("Cells.zip", build_zip(images)),
        "labels": build_upload(example_directory / "labels.csv"),
    }
    created = api.post("/api/v1/datasets", form).json()
    assert (created["status"], created["images"]) == ("queued", None)
    run_jobs()
    return api.get(f"/api/v1/datasets/{created['id']}").json()


def test_a_dataset_has_the_keys_of_inspect(dataset, example_dataset):
    assert dataset["status"] == "done"
    for key in ("images", "classes", "groups", "unlabelled", "ignored", "rejected", "copies"):
        assert dataset[key] == example_dataset.build_summary()[key]


def test_a_run_that_cannot_work_is_refused_with_the_reason(api, dataset):
    for body, word in [({"method": "magic"}, "swin-lbp"), ({"folds": 1}, "folds")]:
        response = post_json(api, "runs", dataset=dataset["id"], **body)
        assert response.status_code == 422
        assert word in response.json()["detail"]
    assert not Run.objects.exists()


def test_datasets_and_runs_are_private(api, dataset, researcher, other_researcher, clinician):
    run = post_json(api, "runs", dataset=dataset["id"], method="fusion").json()
    outsiders = [
        *map(create_api_client, (other_researcher, clinician)),
        create_api_client(researcher, device=True),
    ]
    for outsider, expected_status in zip(outsiders, (404, 403, 403), strict=True):
        assert outsider.get(f"/api/v1/datasets/{dataset['id']}").status_code == 404
        assert outsider.get(f"/api/v1/runs/{run['id']}").status_code == 404
        assert outsider.get("/api/v1/runs").json() == {"items": [], "count": 0}
        assert post_json(outsider, f"runs/{run['id']}/cancel").status_code == 404
        assert post_json(outsider, "runs", dataset=dataset["id"]).status_code == expected_status
    assert post_json(api, f"runs/{run['id']}/cancel").json()["status"] == "cancelled"


def test_a_run_s_model_is_approved_used_and_outlives_its_dataset(
    api, dataset, researcher, clinician, admin, cell, client_for, run_jobs, on_commit, data_dir
):
    created = post_json(api, "runs", dataset=dataset["id"], folds=2, paper_folds=2).json()
    assert (created["report"], created["model"]) == (None, None)
    run_jobs()
    run = api.get(f"/api/v1/runs/{created['id']}").json()
    assert run["report"]["validation"]["balanced_accuracy"] > 0.5
    assert register_run(Run.objects.get()).pk == run["model"]
    model = api.get(f"/api/v1/models/{run['model']}").json()
    assert (model["name"], model["version"], model["status"]) == ("cells", 1, "draft")
    assert post_json(api, f"models/{model['id']}/approve").status_code == 403
    post_json(create_api_client(admin), f"models/{model['id']}/approve")

    def get_similar_images(user):
        form = {"model": "cells", "image": build_upload(cell)}
        case = create_api_client(user).post("/api/v1/predictions", form).json()
        run_jobs()
        assert (
            create_api_client(user).get(f"/api/v1/predictions/{case['id']}").json()["probabilities"]
        )
        page = client_for(user).get(reverse("predictions:similar", args=[case["id"]]))
        return page.context["images"] if page.status_code == 200 else None

    assert get_similar_images(researcher)[0]["file"].endswith(cell.name)
    assert get_similar_images(clinician) is None
    with on_commit():
        assert api.delete(f"/api/v1/datasets/{dataset['id']}").status_code == 204
    assert not Dataset.objects.exists()
    assert list_files(data_dir / "datasets") == []
    assert get_similar_images(researcher) is None
