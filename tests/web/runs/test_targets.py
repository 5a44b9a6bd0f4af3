"""Cohorts, targets and further datasets, on the Customise page and through the API."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from classifier_core.images.margins import Margins
from tests.stripes import encode_png
from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import build_two_class_files, get_page, import_dataset
from webapp.erasure.impact import assess_margin_erasure
from webapp.runs.forms import RunForm
from webapp.runs.models import Run


def post_draft(client, dataset, method="fusion", **values):
    return client.post(
        reverse("runs:customise", args=[dataset.pk], query={"method": method}), values
    )


def read_values(response):
    form = response.context["form"]
    return {field.name: field.value() for field in form if field.value() is not None}


def test_counts_follow_the_conditions_and_start_no_run(client, dataset):
    condition = {"where-0-column": "site", "where-0-operator": "=", "where-0-value": "north"}
    assert "12 <small>of 24" in post_draft(client, dataset, count=1, **condition).text
    condition["where-0-value"] = "east"
    assert "No image has “east”" in post_draft(client, dataset, count=1, **condition).text
    assert not Run.objects.exists()


def test_changing_the_method_keeps_the_settings_and_each_methods_options(client, dataset):
    values = read_values(get_page(client, "runs:customise", dataset.pk, method="swin-lbp"))
    values |= {"seed": "7", "option-patch_sizes": "60", "positive_class": ["light"]}
    values = read_values(post_draft(client, dataset, "pfp-lhcinca", refresh="swin-lbp", **values))
    default_sizes = RunForm(dataset, "pfp-lhcinca")["option-patch_sizes"].value()
    assert (values["seed"], values["option-patch_sizes"]) == ("7", default_sizes)
    values = read_values(post_draft(client, dataset, "swin-lbp", refresh="pfp-lhcinca", **values))
    assert (values["option-patch_sizes"], values["positive_class"]) == ("60", ["light"])


def test_percentages_and_a_test_value_with_a_comma_reach_the_run(client, run_jobs, customise):
    files = build_two_class_files()
    files["labels.csv"] = files["labels.csv"].replace(b"south", b'"Rome, Italy"')
    dataset = import_dataset(client, run_jobs, files)
    assert "above 0% and at most 50%" in customise(dataset, target_error=80).text
    customise(dataset, target_error=2.5, test_column="site", test_values="Rome, Italy")
    run = Run.objects.get()
    assert (run.settings["target_error"], len(run.core_run.partition.test)) == (0.025, 12)
    assert "Target error: 2.5%" in run.changes
    values = read_values(get_page(client, "runs:customise", dataset.pk, like=run.pk))
    assert (values["target_error"], values["test_values"]) == ("2.5", ["Rome, Italy"])


@pytest.fixture
def other_dataset(client, run_jobs):
    return import_dataset(client, run_jobs, build_two_class_files(first_seed=100))


def test_a_run_over_two_datasets_holds_out_each_and_ends_with_either(
    client, dataset, other_dataset, customise, run_jobs, other_researcher
):
    customise(dataset, other_datasets=[other_dataset.pk], leave_one_out_by="dataset")
    run_jobs()
    run = Run.objects.get()
    assert [site.score.images for site in run.read_report().sites.per_site] == [24, 24]
    assert "All, pooled" in client.get(run.get_absolute_url()).text
    for entry in run.catalogue[:]:
        url = reverse("datasets:thumbnail", args=[dataset.pk, entry.digest])
        assert client.get(url).status_code == 200

    for each in (dataset, other_dataset):
        assert assess_margin_erasure(each, each.revision.read_scan(), Margins()).deleted_runs == [
            run
        ]

    other_researcher.shared_datasets.add(dataset)
    assert not Run.objects.visible_to(other_researcher).exists()
    other_researcher.shared_datasets.add(other_dataset)
    assert Run.objects.visible_to(other_researcher).exists()
    other_dataset.delete()
    assert not Run.objects.exists()


def test_a_multi_label_model_gives_each_findings_probability(client, researcher, run_jobs):
    files, rows = build_two_class_files(), ["file,stripes,odd"]
    del files["labels.csv"]
    rows += [f"{name},{int('light' in name)},{row % 2}" for row, name in enumerate(files)]
    dataset = import_dataset(client, run_jobs, files | {"labels.csv": "\n".join(rows).encode()})
    api, body = create_api_client(researcher), {"findings": ["stripes", "odd"], "folds": 2}
    body |= {"dataset": dataset.pk, "paper_folds": 2}
    run_id = api.post("/api/v1/runs", body, content_type="application/json").json()["id"]
    run_jobs()
    run = api.get(f"/api/v1/runs/{run_id}").json()
    assert run["report"]["findings"]["per_finding"][0]["auc"]["value"] == 1
    text = get_page(client, "runs:detail", run_id).text
    assert text.index("Each finding") < text.index("The scores below are for")
    analyses_url = reverse("runs:analyses", args=[run_id])
    assert "the AUC of each finding" in client.post(analyses_url, {"by": "odd"}, follow=True).text
    assert "mean AUC of the findings" in get_page(client, "runs:list").text

    upload = {"model": run["model"], "image": SimpleUploadedFile("a.png", encode_png(500, 100))}
    case_id = api.post("/api/v1/predictions", upload).json()["id"]
    run_jobs()
    findings = api.get(f"/api/v1/predictions/{case_id}").json()["findings"]
    assert findings["stripes"] > 0.8 > findings["odd"] > 0.2
    assert 'aria-label="stripes"' in get_page(client, "predictions:case", case_id).text
