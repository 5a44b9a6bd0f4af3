"""Analyses that are chosen after a run or an external validation, on the site and by the API."""

import csv
import io
import zipfile

import pytest
from django.urls import reverse

from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import build_two_class_files, import_dataset
from webapp.registry.models import ModelVersion
from webapp.runs.models import Evaluation


def post_json(api, path, **body):
    return api.post(f"/api/v1{path}", body, content_type="application/json")


def test_chosen_analyses_reach_the_page_the_report_and_the_api(client, run, researcher):
    url, api = reverse("runs:analyses", args=[run.pk]), create_api_client(researcher)
    assert not run.read_report().decision_curve
    values = {
        "by": "site",
        "baseline_columns": "site",
        "positive_class": "light",
        "prevalence": 2.5,
    }
    page = client.post(url, values, follow=True).content.decode()
    assert "site alone" in page
    assert "At a prevalence of 2.5%" in page
    assert [row.patient_count for row in run.read_report().subgroups["site"]] == [6, 6]
    document = api.get(f"/api/v1/runs/{run.pk}/analyses").json()
    assert document["predictive_values"][0]["prevalence"] == 0.025
    assert "figures/forest-plot.pdf" in document["files"]
    assert client.get(f"{url}figures/forest-plot.pdf").content.startswith(b"%PDF")

    refused = post_json(api, f"/runs/{run.pk}/analyses", by=["weight"])
    assert (refused.status_code, "no column “weight”" in refused.json()["detail"]) == (422, True)
    assert run.read_report().metadata_baseline
    assert post_json(api, f"/runs/{run.pk}/analyses").json()["metadata_baseline"] is None
    assert "Leave at least one out" in client.post(url, {"positive_class": ["dark", "light"]}).text


def test_only_an_editor_changes_the_analyses(run, other_researcher, client_for):
    run.dataset.shared_with.add(other_researcher)
    colleague, url = client_for(other_researcher), reverse("runs:analyses", args=[run.pk])
    assert "Update the analyses" not in colleague.get(url).text
    assert colleague.post(url, {"by": "site"}).status_code == 403


@pytest.fixture
def validation(client, run, run_jobs, researcher):
    files = build_two_class_files(first_seed=100)
    files["labels.csv"] = files["labels.csv"].replace(b",p0", b",x0").replace(b",p1", b",x1")
    dataset, model = import_dataset(client, run_jobs, files), ModelVersion.objects.get(run=run)
    api = create_api_client(researcher)
    created = post_json(api, "/external-validations", model=model.pk, dataset=dataset.pk)
    run_jobs()
    return Evaluation.objects.get(pk=created.json()["id"])


def test_an_external_validation_has_predictions_until_its_dataset_is_deleted(
    client, validation, researcher, other_researcher, client_for
):
    def build_url(name, *arguments):
        return reverse(f"runs:{name}", args=[validation.pk, *arguments])

    cell_url = f"{build_url('evaluation_images')}?label=dark&predicted=dark"
    assert cell_url.replace("&", "&amp;") in client.get(validation.get_absolute_url()).text
    assert len(client.get(cell_url).context["entries"]) == validation.score["confusion"][0][0]
    page = client.post(build_url("evaluation_analyses"), {"by": "site"}, follow=True)
    assert "north" in page.text
    csv_url = build_url("evaluation_file", "predictions.csv")
    rows = list(csv.DictReader(io.StringIO(client.get(csv_url).content.decode())))
    assert (len(rows), {row["site"] for row in rows}) == (24, {"north", "south"})
    api_path = f"/api/v1/external-validations/{validation.pk}"
    content = create_api_client(researcher).get(f"{api_path}/files/result.zip").content
    assert {"report.html", "figures/roc.png"} <= set(
        zipfile.ZipFile(io.BytesIO(content)).namelist()
    )
    assert client_for(other_researcher).get(csv_url).status_code == 404
    other_client = create_api_client(other_researcher)
    assert other_client.get(f"{api_path}/files/predictions.csv").status_code == 404

    validation.refresh_from_db()
    assert "north" not in str(validation.report)
    validation.dataset.delete()
    assert client.get(csv_url).status_code == 404
    page = client.get(validation.get_absolute_url())
    assert (page.status_code, "north" in page.text) == (200, False)
    assert create_api_client(researcher).get(api_path).json()["files"] == []
