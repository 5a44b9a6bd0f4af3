"""Labels keep their author and origin, whichever page sets them and whatever is edited later."""

from datetime import datetime, timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from classifier_core.errors import DatasetError
from tests.stripes import build_unlabelled_files, encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    get_class_counts,
    get_image_ids,
    get_page,
    import_dataset,
    submit_edit,
)
from tests.web.labelling_helpers import (
    IMAGE_COUNT,
    download_csv,
    post_json,
    read_exported_rows,
    save_label,
)
from webapp.datasets import work
from webapp.datasets.models import Dataset, PendingLabel
from webapp.datasets.services import editing, label_snapshots

HEADINGS = ("label", "label_origin", "labelled_by")


def test_an_upload_without_labels_leads_to_labelling_without_a_warning(client, run_jobs):
    dataset = import_dataset(client, run_jobs, build_unlabelled_files(6))
    page = get_page(client, "datasets:detail", dataset.pk)
    assert reverse("labelling:label", args=[dataset.pk]) in page.text
    assert page.context["warnings"] == []


def test_directories_that_are_not_classes_can_be_dismissed(client, dataset):
    dataset = submit_edit(client, dataset, "source", label_from="none")
    assert (dataset.classes, dataset.overview["unlabelled"]) == ([], 24)


@pytest.mark.parametrize(
    ("url", "expected"), [("/runs/", "/runs/"), ("//other.invalid/", ""), ("javascript:0", "")]
)
def test_the_continue_link_stays_on_the_site(client, dataset, url, expected):
    assert (
        get_page(client, "labelling:label", dataset.pk, next=url).context["return_url"] == expected
    )


def test_the_export_is_the_same_before_and_after_publication(
    client, unlabelled_dataset, researcher
):
    dataset = unlabelled_dataset
    save_label(client, dataset, "0.png", "plain")
    save_label(client, dataset, "1.png", "striped", "accepted")
    save_label(client, dataset, "2.png", "")
    save_label(client, dataset, "3.png", "plain")
    save_label(client, dataset, "3.png", None)
    expected = {
        "0.png": ("plain", "entered", researcher.username),
        "1.png": ("striped", "accepted", researcher.username),
        "2.png": ("", "undecided", researcher.username),
    }
    assert read_exported_rows(client, dataset, *HEADINGS) == expected
    (labelled_at,) = read_exported_rows(client, dataset, "labelled_at")["0.png"]
    assert timezone.now() - datetime.fromisoformat(labelled_at) < timedelta(minutes=5)
    pending_csv = download_csv(client, dataset)

    edits = get_page(client, "datasets:edits", dataset.pk)
    assert "Labelled 2 images, and marked 1 image as “cannot tell”" in edits.text
    assert not PendingLabel.objects.exists()
    assert get_class_counts() == {"plain": 1, "striped": 1}
    assert download_csv(client, dataset) == pending_csv

    client.post(reverse("datasets:undo", args=[dataset.pk]), {"edit": edits.context["page"][0].id})
    assert read_exported_rows(client, dataset, *HEADINGS) == {}


def test_the_export_is_spreadsheet_safe_and_imports_again(client, unlabelled_dataset, run_jobs):
    dataset = unlabelled_dataset
    post_json(client, "classes", dataset, action="add", names=["=1+1", "é"])
    for number, label in enumerate(["=1+1", "é", "=1+1", "é", ""]):
        save_label(client, dataset, f"{number}.png", label, "accepted" if number else "entered")
    table = download_csv(client, dataset)
    assert b"0.png,'=1+1," in table
    copy = import_dataset(
        client, run_jobs, build_unlabelled_files(IMAGE_COUNT) | {"labels.csv": table}
    )
    assert copy.read_summary()["classes"] == {"=1+1": 2, "é": 2}
    headings = ("label", "label_origin")
    assert read_exported_rows(client, copy, *headings) == read_exported_rows(
        client, dataset, *headings
    )


def test_two_people_do_not_overwrite_each_other(
    client, colleague_client, unlabelled_dataset, researcher, other_researcher
):
    dataset = unlabelled_dataset
    assert save_label(colleague_client, dataset, "0.png", "plain") == []
    assert save_label(client, dataset, "1.png", "striped") == []
    for _ in ("pending", "published"):
        for label in ("striped", "", None):
            assert save_label(client, dataset, "0.png", label) == [
                f"{other_researcher} has labelled it “plain”."
            ]
        assert save_label(colleague_client, dataset, "0.png", "plain") == []
        editing.publish_pending_labels(dataset)
    post_json(colleague_client, "save", dataset, 409, labels=[], overwrite=True)
    post_json(colleague_client, "classes", dataset, 409, action="add", names=["other"])
    assert read_exported_rows(client, dataset, "labelled_by") == {
        "0.png": (other_researcher.username,),
        "1.png": (researcher.username,),
    }
    client.post(reverse("datasets:share_labelling", args=[dataset.pk]), {"forbid": ""})
    post_json(colleague_client, "save", dataset, 404, labels=[])


def test_a_label_outlasts_its_author(
    client, colleague_client, unlabelled_dataset, other_researcher
):
    save_label(colleague_client, unlabelled_dataset, "0.png", "plain")
    other_researcher.delete()
    editing.publish_pending_labels(unlabelled_dataset)
    assert read_exported_rows(client, unlabelled_dataset, *HEADINGS) == {
        "0.png": ("plain", "entered", "")
    }


def test_a_renamed_class_keeps_its_labels_and_its_shortcut(client, unlabelled_dataset):
    dataset = unlabelled_dataset
    save_label(client, dataset, "1.png", "striped")
    result = post_json(client, "classes", dataset, action="rename", names=["striped", "zebra"])
    assert result["classes"] == [
        {"name": "zebra", "image_count": 1},
        {"name": "plain", "image_count": 0},
    ]
    assert "no class “striped”" in save_label(client, dataset, "3.png", "striped")[0]
    post_json(client, "classes", dataset, 409, action="rename", names=["zebra", "PLAIN"])
    post_json(client, "classes", dataset, 409, action="remove", names=["zebra"])
    result = post_json(client, "classes", dataset, action="remove", names=["plain"])
    assert [entry["name"] for entry in result["classes"]] == ["zebra"]


def test_an_edit_is_refused_if_a_newer_label_needs_the_class(
    client, unlabelled_dataset, researcher
):
    dataset = unlabelled_dataset
    renamed = dataset.revision.read_choices().rename_class("plain", "smooth")
    save_label(client, dataset, "0.png", "plain")
    with pytest.raises(DatasetError, match="just labelled"):
        editing.apply_choices(researcher, dataset, renamed)


def test_the_editing_pages_record_the_author(client, client_for, dataset, researcher, admin):
    submit_edit(
        client_for(admin), dataset, "images", action="relabel", file="dark/0-0.png", label="light"
    )
    dataset = submit_edit(client, dataset, "class", action="rename", name="light", new_name="pale")
    rows = read_exported_rows(client, dataset, *HEADINGS)
    assert rows["dark/0-0.png"] == ("pale", "entered", admin.username)
    assert rows["light/1-0.png"] == ("pale", "imported", researcher.username)
    assert dataset.overview["import_report"]["relabelled_count"] == 1


def test_labels_survive_an_addition_that_brings_a_label_source(
    client, client_for, unlabelled_dataset, run_jobs, researcher, admin
):
    dataset = unlabelled_dataset
    save_label(client, dataset, "0.png", "plain")
    editing.publish_pending_labels(dataset)
    files = {
        f"{name}/{n}.png": encode_png(100 * len(name) + n)
        for name in ("plain", "spotted")
        for n in (100, 101)
    }
    add_files(client_for(admin), dataset, files)
    save_label(client, dataset, "1.png", "striped", "accepted")
    run_jobs()
    editing.check_ready(Dataset.objects.get())
    assert get_class_counts() == {"plain": 3, "spotted": 2, "striped": 1}
    rows = read_exported_rows(client, dataset, *HEADINGS)
    assert rows["0.png"] == ("plain", "entered", researcher.username)
    assert rows["1.png"] == ("striped", "accepted", researcher.username)
    assert rows["spotted/100.png"] == ("spotted", "imported", admin.username)


def test_a_second_batch_does_not_turn_directories_into_classes(client, run_jobs):
    first, second = (
        {f"{name}/{n}.png": encode_png(len(name) + 10 * n) for n in range(4)}
        for name in ("monday", "tuesday")
    )
    dataset = import_dataset(client, run_jobs, first)
    post_json(client, "classes", dataset, action="add", names=["plain"])
    save_label(client, dataset, "monday/0.png", "plain")
    add_files(client, dataset, second)
    run_jobs()
    assert read_exported_rows(client, dataset, "label") == {"monday/0.png": ("plain",)}
    assert Dataset.objects.get().image_count == 8


def test_an_overwrite_is_restored_with_its_provenance(client, client_for, dataset, admin):
    files = ["dark/0-0.png", "dark/0-1.png"]
    assert save_label(client, dataset, files[0], "light") == ["It has the label “dark” already."]
    save_label(client, dataset, files[0], "light", "accepted", overwrite=True)
    expected = download_csv(client, dataset)
    token = label_snapshots.capture_labels(dataset, get_image_ids(dataset, files))
    for file, label in zip(files, ("dark", "light"), strict=True):
        save_label(client_for(admin), dataset, file, label, overwrite=True)
    editing.publish_pending_labels(dataset)
    assert label_snapshots.restore_labels(admin, dataset, token) == 2
    assert download_csv(client, dataset) == expected


def test_an_idle_journal_is_published(client, unlabelled_dataset):
    save_label(client, unlabelled_dataset, "0.png", "plain")
    work.publish_idle_journals()
    assert get_class_counts() == {}
    PendingLabel.objects.update(created_at=timezone.now() - work.JOURNAL_IDLE_TIME)
    work.publish_idle_journals()
    assert get_class_counts() == {"plain": 1}


def test_an_erasure_removes_the_labels_of_its_patient(client, run_jobs, data_dir):
    dataset = import_dataset(client, run_jobs, build_two_class_files())
    erased_id, retained_id = get_image_ids(dataset, ["dark/0-0.png", "dark/0-2.png"])
    for file in ("dark/0-0.png", "dark/0-2.png"):
        save_label(client, dataset, file, "light", "accepted", overwrite=True)
    url = reverse("erasure:patient", args=[dataset.pk])
    token = client.post(url, {"patient": "p0-0"}).context["confirmation"]
    client.post(url, {"patient": "p0-0", "confirmation": token})
    run_jobs()
    choices = Dataset.objects.get().revision.read_choices()
    assert list(choices.authors_by_image_id) == [retained_id]
    assert erased_id.encode() not in choices.encode()
    assert not PendingLabel.objects.exists()
