"""The submission package on the site and in the API, and what the result pages say of edits."""

import io
import re
import zipfile

from django.urls import reverse

from tests.web.dataset_helpers import build_two_class_files, get_page, import_dataset, submit_edit
from webapp.api.services import issue_token
from webapp.runs.services.naming import rename_run


def test_the_package_is_built_on_request_and_again_after_a_rename(
    client, researcher, run, run_jobs
):
    url = f"/api/v1/runs/{run.pk}/package"
    headers = {"Authorization": f"Bearer {issue_token(researcher, 'test')}"}
    assert client.get(url, headers=headers).status_code == 404
    assert client.post(url, headers=headers).json()["status"] == "queued"
    assert client.get(f"{url}.zip", headers=headers).status_code == 409
    run_jobs()
    content = client.get(f"{url}.zip", headers=headers).getvalue()
    assert get_page(client, "runs:file", run.pk, "submission.zip").getvalue() == content
    readme = zipfile.ZipFile(io.BytesIO(content)).read("README.txt").decode()
    assert f"Dataset {run.dataset.name} · Run #{run.pk} · " in readme
    rename_run(researcher, run, "adults")
    assert "Prepare the submission package" in get_page(client, "runs:downloads", run.pk).text


def test_the_paper_protocol_report_names_the_dataset_and_the_run(client, run):
    text = get_page(client, "runs:paper_protocol_file", run.pk, "report.html").text
    assert f"Dataset {run.dataset.name} · Run #{run.pk} · " in text
    assert "landmark" not in text.lower()


def test_scored_images_show_their_later_edits(client, run):
    dataset = submit_edit(
        client, run.dataset, "images", action="relabel", file=["dark/0-0.png"], label="light"
    )
    submit_edit(client, dataset, "images", action="leave-out", file=["dark/0-1.png"])
    page = get_page(client, "runs:images", run.pk, label="dark", predicted="dark")
    assert {entry.file: edit for entry, edit in page.context["rows"] if edit} == {
        "dark/0-0.png": "Now “light”",
        "dark/0-1.png": "Now left out",
    }
    assert "Now “light”" in page.text


def test_the_runs_list_polls_only_while_a_run_is_active(client, dataset, customise, run_jobs):
    customise(dataset)
    assert "every 3s" in get_page(client, "runs:list").text
    run_jobs()
    assert "every 3s" not in get_page(client, "runs:list").text


def test_a_repeated_external_validation_supersedes_the_earlier_one(client, run, run_jobs):
    external = import_dataset(client, run_jobs, build_two_class_files(first_seed=100))
    for _ in range(2):
        client.post(reverse("runs:evaluate", args=[run.version.pk]), {"dataset": external.pk})
        run_jobs()
        resolution_url = reverse("runs:answer_evaluation", args=[external.evaluations.first().pk])
        client.post(resolution_url, {"patients": "different"})
        run_jobs()
    text = client.get(run.version.get_absolute_url()).text
    earlier_url = external.evaluations.last().get_absolute_url()
    assert re.findall(r'Superseded: <a href="(.*?)">', text) == [earlier_url]
    assert text.count(earlier_url) == 1


def test_two_classifiers_cannot_vote(customise, dataset):
    options = {"option-classifiers": ["knn", "svm"], "option-voting": True}
    response = customise(dataset, "pfp-lhcinca", **options)
    assert "cannot form a majority" in response.text
    assert not dataset.runs.exists()
