"""An installed plug-in on the site and in the API."""

import pytest
from django.urls import reverse

from classifier_core.errors import ModelFileError
from tests.core.plugin_package import activate_package, install_package
from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import client, import_dataset  # noqa: F401
from webapp.registry.models import ModelVersion
from webapp.registry.services.loading import verify_model_file
from webapp.runs.models import Run


def test_plugin_runs_finish_and_outlive_their_package(client, researcher, run_jobs, tmp_path):  # noqa: F811
    dataset, api = import_dataset(client, run_jobs), create_api_client(researcher)
    with activate_package(install_package(tmp_path)):
        names = [method["name"] for method in api.get("/api/v1/methods").json()]
        assert names[4:] == ["histogram", "tree"]
        assert "Intensity histogram" in client.get(dataset.get_absolute_url()).text
        url = reverse("runs:customise", args=[dataset.pk], query={"method": "histogram"})
        assert "The number of bins." in client.get(url).text
        for method in ("histogram", "tree"):
            body = {"dataset": dataset.pk, "method": method, "options": {"bins": 8}}
            body |= {"folds": 2, "paper_folds": 2}
            assert (
                api.post("/api/v1/runs", body, content_type="application/json").status_code == 201
            )
        run_jobs()
        stored_run, unstored_run = Run.objects.order_by("pk")
        assert (stored_run.done, unstored_run.done) == (True, True), unstored_run.job.error
        version = ModelVersion.objects.get()
        assert version.run == stored_run
        verify_model_file(version)

    assert "DecisionTreeClassifier cannot be" in client.get(unstored_run.get_absolute_url()).text
    for run in (stored_run, unstored_run):
        assert api.get(f"/api/v1/runs/{run.pk}").status_code == 200
        for page in ("method", "images", "confidence", "paper_protocol", "downloads"):
            assert client.get(reverse(f"runs:{page}", args=[run.pk])).status_code == 200, page
    assert client.get(dataset.get_absolute_url()).status_code == 200
    assert client.get(version.get_absolute_url()).status_code == 200
    with pytest.raises(ModelFileError, match=r"patchlens-intensity 1\.0, which is not installed"):
        verify_model_file(version)
