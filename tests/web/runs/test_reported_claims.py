"""A run's pages and downloads show what it was trained on, and what is deployed."""

import io
import json
import re
import zipfile

import pytest
from django.urls import reverse

from classifier_core.inference import load_model
from classifier_core.reporting import label_provenance
from classifier_core.reporting.paragraphs import build_methods_paragraph
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    get_page,
    import_dataset,
    list_files,
    submit_edit,
)
from webapp.datasets.models import Dataset
from webapp.registry.services import versions
from webapp.runs.models import Run
from webapp.runs.work import correct_format_1_runs


def download_file(client, run, name):
    return get_page(client, "runs:file", run.pk, name).getvalue()


def download_result(client, run, run_jobs):
    client.post(reverse("runs:prepare", args=[run.pk, "result.zip"]))
    run_jobs()
    return zipfile.ZipFile(io.BytesIO(download_file(client, run, "result.zip")))


def compare_runs(client, *runs):
    query = {"run": [run.pk for run in runs]}
    return client.get(reverse("runs:compare"), query, headers={"HX-Request": "true"})


def test_pages_give_a_fact_and_the_bias_note_once(client, run, monkeypatch):
    report, sha256 = run.read_report().model_copy(deep=True), "ab" * 32
    report.details.facts["SHA-256"] = report.settings["options"]["backbone"] = sha256
    monkeypatch.setattr(Run, "read_report", lambda _: report)
    page = get_page(client, "runs:method", run.pk).text
    assert (page.count(sha256), "pretrained off" in page) == (1, True)

    monkeypatch.setattr(label_provenance, "describe_validation_bias", lambda _: "Biased.")
    assert "Biased." not in get_page(client, "runs:detail", run.pk).context["abstention_note"]
    assert "Biased." in get_page(client, "runs:confidence", run.pk).text


def test_pages_and_downloads_follow_a_changed_target_error(
    client, run, researcher, run_jobs, tmp_path
):
    old_figure = get_page(client, "runs:figure", run.pk, "abstention").content
    versions.set_target_error(run.version, 0.125, researcher)
    assert "At a target of 12.5% wrong" in get_page(client, "runs:confidence", run.pk).text
    assert "under 12.5%" in get_page(client, "runs:detail", run.pk).text
    figure = get_page(client, "runs:figure", run.pk, "abstention").content
    assert figure != old_figure
    (tmp_path / "model.zip").write_bytes(download_file(client, run, "model.zip"))
    assert load_model(tmp_path / "model.zip").card.abstention.target_error == 0.125
    result = download_result(client, run, run_jobs)
    for content in (result.read("report.json"), download_file(client, run, "report.json")):
        assert json.loads(content)["abstention"]["target_error"] == 0.125
    assert json.loads(result.read("settings.json"))["settings"]["target_error"] == 0.125
    assert b"12.5% (changed from 5% afterwards)" in result.read("report.html")
    assert result.read("figures/abstention.svg") != old_figure


@pytest.mark.parametrize(("action", "expected"), [("target_error", 0.2), ("delete", 0.05)])
def test_a_prepared_result_is_rebuilt_when_its_target_error_is_outdated(
    client, run, researcher, run_jobs, action, expected
):
    versions.set_target_error(run.version, 0.125, researcher)
    download_result(client, run, run_jobs)
    client.post(reverse(f"registry:{action}", args=[run.version.pk]), {"percent": 20})
    result = download_result(client, run, run_jobs)
    for content in (result.read("report.json"), download_file(client, run, "report.json")):
        assert json.loads(content)["abstention"]["target_error"] == expected


def test_runs_started_together_have_their_own_numbers(client, dataset, customise):
    client.post(reverse("runs:train", args=[dataset.pk]), {"all": ""})
    customise(dataset)
    histories = [run.core_run.history for run in Run.objects.order_by("pk")]
    assert [history.runs_tried for history in histories] == [1, 2, 3, 4, 5]
    assert [history.batch_size for history in histories] == [4, 4, 4, 4, 1]


def test_the_paragraph_counts_edits_to_images_that_any_earlier_run_scored(
    client, run, train, run_jobs
):
    dataset = submit_edit(
        client, run.dataset, "class", action="rename", name="dark", new_name="dim"
    )
    table = b"file,label,patient\ndark/x.png,dark,q1\ndark/y.png,dark,q2\ndark/z.png,dark,q3"
    images = {f"dark/{name}.png": encode_png(500 + ord(name)) for name in "xyz"}
    add_files(client, dataset, images | {"more.csv": table})
    run_jobs()
    dataset = submit_edit(client, dataset, "images", action="leave-out", file=["dark/z.png"])
    train(dataset)
    submit_edit(client, dataset, "images", action="relabel", file=["dark/x.png"], label="light")
    dataset = submit_edit(client, dataset, "images", action="leave-out", file=["dark/y.png"])
    paragraph = build_methods_paragraph(train(dataset).read_report())
    assert "We excluded 2 images by hand" in paragraph
    assert "run number 3 on this dataset." in paragraph
    assert "After seeing a result, we changed 1 label and excluded 1 image." in paragraph
    assert "The class dark was renamed dim." in paragraph


def test_the_report_of_synthetic_data_says_so(client, dataset, train, run_jobs):
    Dataset.objects.update(synthetic=True)
    run = train(dataset)
    Dataset.objects.update(synthetic=False)
    result = download_result(client, run, run_jobs)
    assert b"<strong>Synthetic data." in result.read("report.html")
    assert b"images were synthetic" in result.read("methods.txt")
    assert load_model(run.results_directory / "model.zip").card.synthetic


def test_a_format_1_claim_of_new_patients_is_corrected(client, run_jobs, train):
    files = build_two_class_files()
    files["labels.csv"] = files["labels.csv"].replace(b",p0-0,", b",,")
    run = train(import_dataset(client, run_jobs, files))
    path = run.results_directory / "report.json"
    claims = {"grouped": True, "images_with_patient_id": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | claims | {"format_version": 1}))
    run.version.card_json |= claims
    run.version.target_error = 0.2
    run.version.save()
    Run.objects.update(headline={"validation": 1, "grouped": True})

    assert (
        "Only 22 of the 24 images had a patient id" in get_page(client, "runs:detail", run.pk).text
    )
    correct_format_1_runs()
    run = Run.objects.get()
    assert not run.headline["grouped"]
    assert (run.version.card.grouped, run.version.card.images_with_patient_id) == (False, 22)


def test_a_comparison_ranks_across_a_rename_but_not_across_an_exclusion(client, run, train):
    dataset = submit_edit(
        client, run.dataset, "class", action="rename", name="dark", new_name="plain"
    )
    renamed = train(dataset)
    response = compare_runs(client, run, renamed)
    assert response.context["comparison"].images == 24
    assert "not ranked" not in response.text
    assert len(response.context["comparison"].differences) == 1

    for path in list_files(dataset.cache_directory / "comparisons"):
        path.write_bytes(path.read_bytes()[:40])
    assert compare_runs(client, run, renamed).text == response.text

    reduced = train(
        submit_edit(client, dataset, "images", action="leave-out", file=["dark/0-0.png"])
    )
    text = compare_runs(client, run, reduced).text
    assert "not ranked, because they scored different images" in text
    assert "On the 23 common images" in text
    assert "leads" not in text


def test_an_older_run_shows_its_own_margins_and_the_present_class_names(client, run):
    def fetch_first_image():
        text = get_page(client, "runs:images", run.pk, label="dark", predicted="dark").text
        return client.get(re.search(r'<img src="(/datasets[^"]*)"', text)[1])

    before = fetch_first_image().content
    dataset = submit_edit(client, run.dataset, "margins", left=0, top=25, right=0, bottom=0)
    assert dataset.margins["top"] == 0.25
    assert fetch_first_image().content == before
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    assert "“dark” has become “dim”" in get_page(client, "runs:images", run.pk).text
