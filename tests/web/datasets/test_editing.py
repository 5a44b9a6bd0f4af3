import io

import pytest
from django.urls import reverse
from PIL import Image

from classifier_core.datasets import Choices
from classifier_core.errors import DatasetError
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    build_identifying_files,
    build_two_class_files,
    get_image_ids,
    get_page,
    import_dataset,
    read_messages,
    submit_edit,
)
from webapp.datasets import work
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.jobs import lifecycle


def build_reading_values(dataset, **changes):
    """Return the POST data of the reading form with only ``changes`` altered."""
    reading = dataset.overview["import_report"]
    initial = {"label_from": reading["label_from"], "group_from": reading["group_from"]}
    return initial | {"match_column": "auto"} | changes


def test_renaming_a_class_to_another_merges_them(client, dataset):
    merged = submit_edit(
        client, dataset, "class", action="rename", name="dark", new_name="light", confirmed=True
    )
    assert merged.read_summary()["classes"] == {"light": 24}


def test_a_class_can_be_excluded_and_restored(client, dataset):
    assert submit_edit(client, dataset, "class", action="leave-out", name="dark").classes == [
        "light"
    ]
    assert "Put back" in get_page(client, "datasets:labels", dataset.pk).text
    assert submit_edit(client, dataset, "class", action="restore", name="dark").image_count == 24


def test_images_can_be_relabelled_excluded_and_restored(client, dataset):
    files = ["dark/0-0.png", "dark/0-1.png"]
    changed = submit_edit(client, dataset, "images", action="relabel", file=files, label="light")
    assert changed.read_summary()["classes"] == {"dark": 10, "light": 14}
    assert submit_edit(client, dataset, "images", action="leave-out", file=files).image_count == 22
    left_out = get_page(client, "datasets:images", dataset.pk, show="left-out").context["page"]
    assert [entry.file for entry in left_out] == files
    assert submit_edit(client, dataset, "images", action="restore", file=files).image_count == 24


def test_another_column_can_be_made_the_label_or_the_group(client, dataset):
    relabelled = submit_edit(
        client, dataset, "reading", **build_reading_values(dataset, label_from="column:site")
    )
    assert relabelled.classes == ["north", "south"]
    regrouped = submit_edit(
        client, dataset, "reading", **build_reading_values(relabelled, group_from="none")
    )
    assert (regrouped.classes, regrouped.group_count) == (["north", "south"], 0)


def test_a_kept_column_survives_the_deletion_of_the_others(client, dataset):
    submit_edit(client, dataset, "reading", **build_reading_values(dataset, keep_columns=["site"]))
    assert submit_edit(client, dataset, "columns").overview["import_report"]["kept_columns"] == [
        "site"
    ]


def test_the_audit_offers_a_fix_when_patients_cross_the_split(client, run_jobs):
    files = build_two_class_files()
    header, *rows = files["labels.csv"].decode().splitlines()
    rows = [f"{row},{'train' if index % 4 else 'test'}" for index, row in enumerate(rows)]
    table = "\n".join([f"{header},split", *rows]).encode()
    dataset = import_dataset(client, run_jobs, files | {"labels.csv": table})
    assert dataset.overview["splits"] == {"test": 6, "train": 18}
    fixed = submit_edit(client, dataset, "audit_issue", issue="groups-cross-split")
    assert fixed.overview["splits"] == {}


def test_copies_with_different_labels_are_shown_side_by_side(client, run_jobs):
    files = build_two_class_files()
    dataset = import_dataset(client, run_jobs, files | {"light/copy.png": files["dark/0-0.png"]})
    kinds = [issue["kind"] for issue in dataset.overview["audit_issues"]]
    response = get_page(
        client, "datasets:audit_issue", dataset.pk, kinds.index("copies-labelled-differently")
    )
    (pair,) = response.context["page"]
    assert {(entry["file"], entry["label"]) for entry in pair} == {
        ("dark/0-0.png", "dark"),
        ("light/copy.png", "light"),
    }


def test_images_are_shown_without_the_margins(client, dataset):
    digest = dataset.overview["classes"][0]["examples"][0]
    url = reverse("datasets:thumbnail", args=[dataset.pk, digest])
    unchanged = {"If-None-Match": client.get(url)["ETag"]}
    assert client.get(url, headers=unchanged).status_code == 304
    submit_edit(client, dataset, "margins", left=25, top=0, right=0, bottom=12.5)
    assert Image.open(io.BytesIO(client.get(url, headers=unchanged).content)).size == (24, 28)


@pytest.mark.parametrize(
    ("form_name", "values", "reason"),
    [
        ("margins", {"left": 80, "top": 0, "right": 0, "bottom": 0}, "less than or equal to 45"),
        ("class", {"action": "rename", "name": "dark", "new_name": " "}, "Give the class a name"),
        ("class", {"action": "leave-out", "name": "absent"}, "Nothing was changed"),
        ("images", {"action": "leave-out"}, "Tick at least one"),
    ],
)
def test_an_impossible_edit_is_refused_with_its_reason(client, dataset, form_name, values, reason):
    response = client.post(reverse(f"datasets:edit_{form_name}", args=[dataset.pk]), values)
    assert reason in read_messages(response)
    assert [path.name for path in dataset.revision.directory.parent.iterdir()] == [
        dataset.revision_key
    ]


@pytest.mark.parametrize("max_inline_count", [0, 100])
def test_of_two_edits_at_once_the_later_is_refused_and_not_lost_silently(
    dataset, run_jobs, monkeypatch, max_inline_count
):
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", max_inline_count)
    assert dataset.classes == ["dark", "light"]
    editing.apply_choices(dataset.owner, Dataset.objects.get(), Choices().exclude_class("dark"))
    run_jobs()
    with pytest.raises(DatasetError, match="changed meanwhile"):
        editing.apply_choices(dataset.owner, dataset, Choices().exclude_class("light"))
    assert Dataset.objects.get().classes == ["light"]


def test_a_large_dataset_is_edited_by_a_job(client, run_jobs, monkeypatch):
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", 23)
    submit_edit(client, dataset, "images", action="leave-out", file=["dark/0-0.png"])
    assert "Cancel" in get_page(client, "datasets:images", dataset.pk).text
    second = client.post(reverse("datasets:edit_columns", args=[dataset.pk]))
    assert "still saving an edit" in read_messages(second)
    run_jobs()
    edited = Dataset.objects.get()
    assert (edited.image_count, edited.table_expires_at) == (23, dataset.table_expires_at)

    submit_edit(client, dataset, "columns")
    run_jobs()
    edited = Dataset.objects.get()
    assert (edited.image_count, edited.overview["import_report"]["unused_columns"]) == (23, [])


def test_a_large_dataset_deletes_its_columns_outside_the_request(client, run_jobs, monkeypatch):
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", 0)
    editing.request_column_deletion(dataset)
    assert Dataset.objects.get().revision_key == dataset.revision_key
    dataset.revision.read_contents().save(dataset.directory / "snapshot")
    assert b"north" not in (dataset.directory / "snapshot").read_bytes()
    work.delete_expired_columns()
    assert Dataset.objects.get().overview["import_report"]["unused_columns"] == []


def test_a_cancelled_edit_changes_nothing(client, dataset, run_jobs, monkeypatch):
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", 0)
    lifecycle.cancel_job(submit_edit(client, dataset, "class", action="leave-out", name="dark").job)
    submit_edit(client, dataset, "class", action="rename", name="light", new_name="pale")
    run_jobs()
    assert Dataset.objects.get().classes == ["dark", "pale"]


def test_edit_of_an_image_that_left_the_dataset_is_refused(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    image_ids = [*get_image_ids(dataset, "dark/0-0.png"), "img_0000000000000000"]
    url = reverse("datasets:edit_images", args=[dataset.pk])
    response = client.post(url, {"action": "leave-out", "image_id": image_ids})
    assert "no longer in the dataset" in read_messages(response)
    assert Dataset.objects.get().image_count == 24


def test_merge_waits_for_confirmation_in_any_letter_case(client, dataset):
    url = reverse("datasets:edit_class", args=[dataset.pk])
    response = client.post(url, {"action": "rename", "name": "dark", "new_name": "LIGHT"})
    assert "Merge “dark” into “light”?" in response.text
    renamed = submit_edit(client, dataset, "class", action="rename", name="dark", new_name="Dark")
    assert renamed.classes == ["Dark", "light"]


def test_relabelling_in_another_letter_case_uses_the_existing_class(client, dataset):
    edited = submit_edit(
        client, dataset, "images", action="relabel", file="dark/0-0.png", label="LIGHT"
    )
    assert edited.read_summary()["classes"] == {"dark": 11, "light": 13}


def test_image_of_an_excluded_class_can_be_restored_alone(client, dataset):
    submit_edit(client, dataset, "class", action="leave-out", name="dark")
    edited = submit_edit(client, dataset, "images", action="restore", file="dark/0-0.png")
    assert edited.read_summary()["classes"] == {"dark": 1, "light": 12}


@pytest.mark.parametrize(("match_count", "expected"), [(12, 12), (11, 24)])
def test_selection_covers_the_query_unless_its_count_changed(
    client, dataset, match_count, expected
):
    values = {"match_count": match_count, "query": "label=dark&page=2", "file": "dark/0-0.png"}
    edited = submit_edit(client, dataset, "images", action="leave-out", **values)
    assert edited.image_count == expected


def test_stale_page_is_explained(client, dataset):
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    url = reverse("datasets:edit_class", args=[dataset.pk])
    message = read_messages(client.post(url, {"action": "leave-out", "name": "dark"}))
    assert "out of date" in message
    assert "valid choice" not in message


def test_audit_classifies_copies_and_separates_a_false_match(client, run_jobs):
    def encode_image(seed, image_format):
        buffer = io.BytesIO()
        image = Image.open(io.BytesIO(encode_png(seed))).resize((96, 96), Image.Resampling.BICUBIC)
        image.save(buffer, image_format, quality=95)
        return buffer.getvalue()

    def list_copies(dataset):
        issues = [i for i in dataset.overview["audit_issues"] if i["kind"].startswith("copies")]
        return {i["kind"]: {entry["file"] for each in i["sets"] for entry in each} for i in issues}

    files = build_two_class_files()
    for name, seed, patient in [
        *(("a.png", 100, "x"), ("b.png", 100, "x")),
        *(("c.png", 101, "y"), ("d.jpeg", 101, "y")),
        *(("e.png", 102, "v"), ("f.png", 102, "w")),
    ]:
        files[f"dark/{name}"] = encode_image(seed, name[2:])
        files["labels.csv"] += f"\ndark/{name},dark,{patient},north".encode()
    dataset = import_dataset(client, run_jobs, files)
    expected = {
        "copies": {"dark/a.png", "dark/b.png"},
        "copies-under-several-patients": {"dark/e.png", "dark/f.png"},
    }
    assert list_copies(dataset) == expected | {"copies-altered": {"dark/c.png", "dark/d.jpeg"}}
    for file in ("dark/a.png", "dark/d.jpeg"):
        dataset = submit_edit(client, dataset, "images", action="not-a-copy", file=file)
    assert list_copies(dataset) == expected
