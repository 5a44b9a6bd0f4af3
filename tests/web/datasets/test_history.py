"""Every edit is listed, and can be undone."""

import random

import pytest
from django.urls import reverse

from classifier_core.datasets import Choices
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    get_class_counts,
    get_page,
    import_dataset,
    read_messages,
    submit_edit,
)
from webapp.datasets.history import EditHistory
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing


def list_edits():
    return Dataset.objects.get().revision.read_history().edits


def post_undo(client, edit, later=()):
    url = reverse("datasets:undo", args=[Dataset.objects.get().pk])
    return client.post(url, {"edit": edit.id, "later": [each.id for each in later]})


@pytest.mark.parametrize("max_inline_count", [0, 100])
def test_undoing_in_reverse_restores_each_earlier_state(
    client, dataset, run_jobs, monkeypatch, max_inline_count
):
    monkeypatch.setattr(editing, "MAX_IMAGES_FOR_INLINE_EDIT", max_inline_count)

    def read_state():
        run_jobs()
        contents = Dataset.objects.get().revision.read_contents()
        return contents.items, contents.margins

    states = []
    for form, values in [
        ("images", {"action": "relabel", "file": "dark/0-0.png", "label": "other"}),
        ("class", {"action": "rename", "name": "dark", "new_name": "light", "confirmed": True}),
        ("source", {"label_from": "column:site"}),
        ("class", {"action": "leave-out", "name": "north"}),
        ("source", {"group_from": "none"}),
        ("margins", {"left": 10, "top": 0, "right": 0, "bottom": 0}),
    ]:
        states.append(read_state())
        submit_edit(client, dataset, form, **values)
        assert read_state() != states[-1]
    assert (
        "Merged the class “dark” into “light”"
        in get_page(client, "datasets:edits", dataset.pk).text
    )
    for edit, expected in zip(list_edits()[::-1], states[::-1], strict=True):
        post_undo(client, edit)
        assert read_state() == expected, edit.summary


@pytest.mark.parametrize("seed", range(20))
def test_undoing_any_edit_equals_replaying_the_others(seed):
    generator = random.Random(seed)
    initial = choices = Choices(source_labels=["a", "b", "c"])
    history, operations = EditHistory(), {}
    for index in range(8):
        image_ids = generator.sample("uvwxyz", 2)
        method, *arguments = generator.choice(
            [
                ("relabel_images", image_ids, f"class {index}"),
                ("rename_class", generator.choice("abc"), f"class {index}"),
                ("exclude_images", [f"image {index}"]),
            ]
        )
        edited = getattr(choices, method)(*arguments)
        if edited != choices:
            history = history.begin_edit(method, 1).complete_edit(choices, edited)
            history, choices = EditHistory.decode(history.encode()), edited
            operations[history.edits[-1].id] = method, arguments
    undone = history.list_edits_to_undo(generator.choice(history.edits).id)
    expected = initial
    for edit_id, (method, arguments) in operations.items():
        if edit_id not in {edit.id for edit in undone}:
            expected = getattr(expected, method)(*arguments)
    assert history.undo_edits(undone, choices)[1] == expected


def test_dependent_edits_are_confirmed_and_independent_ones_stay(client, dataset, run_jobs):
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    submit_edit(client, dataset, "images", action="leave-out", file="light/1-0.png")
    submit_edit(client, dataset, "images", action="relabel", file="light/1-1.png", label="dim")
    add_files(client, dataset, {"new.png": encode_png(500)})
    run_jobs()
    rename, _, relabel, _ = list_edits()
    assert post_undo(client, rename).context["later_edits"] == [relabel]
    assert get_class_counts() == {"dim": 13, "light": 10}
    post_undo(client, rename, [relabel])
    assert get_class_counts() == {"dark": 12, "light": 11}
    assert "has been undone" in read_messages(post_undo(client, rename))


def test_edit_without_effect_is_not_listed(client, dataset):
    url = reverse("datasets:edit_class", args=[dataset.pk])
    response = client.post(url, {"action": "restore", "name": "dark"})
    assert "like that already" in read_messages(response)
    assert list_edits() == []


def test_an_addition_is_listed_and_can_be_undone_and_is_independent_of_earlier_edits(
    client, dataset, run_jobs
):
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    files = {f"extra/{number}.png": encode_png(100 + number) for number in range(3)}
    rows = ["file,label,patient", *(f"{name},light,p9" for name in files)]
    add_files(client, dataset, files | {"extra.csv": "\n".join(rows).encode()})
    run_jobs()
    renaming, addition = list_edits()
    assert addition.summary == "Added 3 images and 1 table"
    post_undo(client, renaming)
    assert get_class_counts() == {"dark": 12, "light": 15}
    post_undo(client, addition)
    summary = Dataset.objects.get().read_summary()
    assert summary["classes"] == {"dark": 12, "light": 12}
    assert (summary["patients"], summary["unlabelled"], summary["ambiguities"]) == (12, 0, [])


def test_added_directories_join_their_class_and_a_patient_is_no_class(client, run_jobs):
    def build_files(directory, first_seed):
        return {
            f"{directory}/{seed}.png": encode_png(seed)
            for seed in range(first_seed, first_seed + 2)
        }

    files = {}
    for index in range(12):
        files |= build_files(f"{('Benign', 'Tumour')[index % 2]}/P{index:02}", 2 * index)
    dataset = import_dataset(client, run_jobs, files)
    for addition in (build_files("benign/P77", 100), build_files("P88", 200)):
        add_files(client, dataset, addition)
        run_jobs()
        assert get_class_counts() == {"Benign": 14, "Tumour": 12}
    for edit in list_edits():
        post_undo(client, edit)
    summary = Dataset.objects.get().read_summary()
    assert (summary["images"], summary["patients"], summary["ambiguities"]) == (24, 12, [])
