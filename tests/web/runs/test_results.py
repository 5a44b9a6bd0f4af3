import csv
import io
import re
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    build_two_class_files,
    get_page,
    import_dataset,
    read_messages,
    submit_edit,
)
from webapp.jobs import lifecycle
from webapp.predictions.services import cases
from webapp.registry.services import loading
from webapp.runs.models import Evaluation
from webapp.runs.services.results import describe_training_images

SMALL = {"option-image_size": 32, "option-patch_sizes": "16", "option-pyramid_levels": 1}


def download_file(client, run, name):
    return get_page(client, "runs:file", run.pk, name).getvalue()


def read_predictions(client, run):
    text = download_file(client, run, "predictions.csv").decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def mislabelled_run(client, dataset, train):
    return train(
        submit_edit(
            client, dataset, "images", action="relabel", file=["dark/0-0.png"], label="light"
        )
    )


def test_the_page_leads_with_validation_and_shows_the_paper_protocol_second(
    client, mislabelled_run
):
    report, text = (
        mislabelled_run.read_report(),
        get_page(client, "runs:detail", mislabelled_run.pk).text,
    )
    assert (
        re.search(r'class="huge">(.*?)<', text)[1] == f"{report.validation.balanced_accuracy:.1%}"
    )
    assert re.search(r'class="big">(.*?)<', text)[1] == f"{report.paper_protocol.accuracy:.1%}"


def test_each_cell_of_the_confusion_matrix_opens_its_images(client, mislabelled_run):
    rows = read_predictions(client, mislabelled_run)
    text = get_page(client, "runs:detail", mislabelled_run.pk).text
    cells = re.findall(r'href="([^"]*\?label=(\w+)&amp;predicted=(\w+))"[^>]*>(\d+)<', text)
    assert sum(int(count) for *_, count in cells) == 24
    for link, label, predicted, _ in cells:
        shown = client.get(link.replace("&amp;", "&")).context["page"]
        cell_rows = [row for row in rows if (row["label"], row["predicted"]) == (label, predicted)]
        assert {entry.file for entry in shown} == {row["file"] for row in cell_rows}


def test_a_planted_wrong_label_is_among_the_mistakes(client, mislabelled_run):
    mistakes = get_page(client, "runs:images", mislabelled_run.pk).context["page"]
    assert "dark/0-0.png" in [entry.file for entry in mistakes]
    assert all(entry.label != entry.predicted for entry in mistakes)


def test_similar_images_are_the_training_rows_that_the_model_names(run):
    items = run.core_run.get_training_items()
    assert [image["file"] for image in describe_training_images(run, [7, 2])] == [
        items[7].file,
        items[2].file,
    ]


@pytest.mark.parametrize(
    ("method", "changes", "expected"),
    [
        ("fusion", {}, ["How this run was made"]),
        ("mscs", {}, ["Its parts", "In validation"]),
        (
            "pfp-lhcinca",
            SMALL | {"option-tuning_evaluations": 3, "option-classifiers": ["knn", "svm"]},
            ["Its parts", "INCA kept", "Bayesian tuning", "Where the features lie"],
        ),
    ],
)
def test_every_tab_and_figure_of_a_result_opens(client, dataset, train, method, changes, expected):
    run = train(dataset, method, **changes)
    tabs = ("detail", "images", "confidence", "method", "downloads")
    text = "".join(get_page(client, f"runs:{tab}", run.pk).text for tab in tabs)
    for number in range(len(run.read_report().parts)):
        text += get_page(client, "runs:part", run.pk, number).text
    assert [heading for heading in expected if heading not in text] == []
    figures = set(re.findall(r'src="(/runs/[^"]*svg)"', text))
    assert {client.get(figure)["Content-Type"] for figure in figures} == {"image/svg+xml"}


def test_a_kept_column_breaks_scores_down_and_holds_out_a_test_set(client, dataset, train):
    reading = dataset.overview["import_report"]
    choices = {name: reading[name] for name in ("label_from", "group_from")}
    dataset = submit_edit(
        client, dataset, "reading", **choices, match_column="auto", keep_columns="site"
    )
    run = train(
        dataset,
        test_column="site",
        test_values="south",
        positive_class="light",
        target_sensitivity=72.5,
    )
    text = get_page(client, "runs:detail", run.pk).text
    assert "As a test for “light”" in text
    assert "Aiming to catch 72.5%" in text
    assert "12 images that were set aside" in get_page(client, "runs:test", run.pk).text
    assert run.read_report().validation.images == 12


def test_the_whole_result_and_the_features_download(client, run, run_jobs):
    for name in ("result.zip", "features.csv"):
        assert client.get(reverse("runs:file", args=[run.pk, name])).status_code == 404
        for _ in range(2):
            client.post(reverse("runs:prepare", args=[run.pk, name]))
    assert run_jobs() == 2
    names = zipfile.ZipFile(io.BytesIO(download_file(client, run, "result.zip"))).namelist()
    assert {"html", "svg", "png", "csv", "json"} <= {name.rpartition(".")[2] for name in names}
    assert len(download_file(client, run, "features.csv").splitlines()) == 1 + 24


def test_the_result_archive_holds_the_current_run_name(client, run, run_jobs):
    for name in ("Baseline", "Größe"):
        client.post(reverse("runs:rename", args=[run.pk]), {"name": name})
        client.post(reverse("runs:prepare", args=[run.pk, "result.zip"]))
        run_jobs()
        archive = zipfile.ZipFile(io.BytesIO(download_file(client, run, "result.zip")))
        assert archive.read("name.txt").decode() == name


def test_a_download_that_a_colleague_cancelled_can_be_prepared_again(
    client, client_for, run, run_jobs, other_researcher
):
    run.dataset.shared_with.add(other_researcher)
    prepare = reverse("runs:prepare", args=[run.pk, "features.csv"])
    client_for(other_researcher).post(prepare)
    lifecycle.cancel_job(run.downloads.get().job)
    assert prepare in get_page(client, "runs:downloads", run.pk).text
    client.post(prepare)
    run_jobs()
    assert len(download_file(client, run, "features.csv").splitlines()) == 1 + 24


def test_selected_runs_are_compared(client, run, train):
    selection = {"run": [run.pk, train(run.dataset, "mscs").pk]}
    response = client.get(reverse("runs:compare"), selection, headers={"HX-Request": "true"})
    assert response.context["comparison"].same_folds
    assert "noise" in response.text
    assert b"<svg" in get_page(client, "runs:comparison_figure", **selection).content


def test_runs_on_different_datasets_are_not_compared(client, run, run_jobs, customise):
    other = import_dataset(client, run_jobs, build_two_class_files(first_seed=100))
    customise(other)
    response = client.get(reverse("runs:compare"), {"run": [run.pk, other.runs.get().pk]})
    assert "same dataset" in read_messages(response)


def test_a_model_cannot_be_tested_on_someone_elses_dataset(
    client, client_for, run, run_jobs, other_researcher
):
    other_dataset = import_dataset(client_for(other_researcher), run_jobs)
    client.post(reverse("runs:evaluate", args=[run.version.pk]), {"dataset": other_dataset.pk})
    assert not Evaluation.objects.all()


def test_a_damaged_model_file_is_named_instead_of_evidence(client, researcher, run, run_jobs):
    case = cases.submit_case(researcher, run.version, SimpleUploadedFile("a.png", encode_png(1)))
    run_jobs()
    run.version.path.unlink()
    run.version.path.write_bytes(b"damaged")
    loading._load_cached_model.cache_clear()
    assert "cannot be read" in get_page(client, "predictions:similar", case.pk).text
    heat_map = client.get(reverse("predictions:heat_map", args=[case.pk]))
    assert heat_map.status_code == 404
    assert "cannot be read" in heat_map.text


def test_an_overlong_id_is_ignored_like_any_text(client, dataset):
    overlong_id = "9" * 1000
    assert get_page(client, "runs:list", dataset=overlong_id).context["dataset"] is None
    assert (
        get_page(client, "runs:customise", dataset.pk, like=overlong_id).context["method"]
        == "fusion"
    )


def test_relabelling_suggests_the_classes_as_they_are_now(client, mislabelled_run):
    files = [f"dark/0-{number}.png" for number in range(12)]
    submit_edit(
        client, mislabelled_run.dataset, "images", action="relabel", file=files, label="plain"
    )
    text = get_page(client, "runs:images", mislabelled_run.pk).text
    assert re.findall(r'<option value="(.*?)">', text) == ["light", "plain"]
