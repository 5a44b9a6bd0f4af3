"""Edits belong to their label source, and can be undone without residue."""

import json

import pytest
from django.urls import reverse

from classifier_core.runs import RunSettings
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    get_class_counts,
    get_image_ids,
    get_page,
    import_dataset,
    read_messages,
    submit_edit,
)
from webapp.datasets.models import Dataset
from webapp.runs.services.training import start_run


def build_diagnosis_upload():
    """Return 12 images: `Diagnosis` is 1 for four, `sex` for six, and `other` names two."""
    rows = [
        f"scan{n}.png,{int(n < 4)},{n % 2},p{n // 2},scan{1 - n if n < 2 else -n}"
        for n in range(12)
    ]
    table = "\n".join(["file,Diagnosis,sex,patient,other", *rows])
    return {f"export/scan{n}.png": encode_png(n) for n in range(12)} | {"t.csv": table.encode()}


@pytest.fixture
def dataset(client, run_jobs):
    return import_dataset(client, run_jobs, build_diagnosis_upload())


def get_reading_form(client):
    return get_page(client, "datasets:labels", Dataset.objects.get().pk).context["form"]


def submit_reading(client, **changes):
    """Submit the form on the Labels tab with only `changes` altered."""
    form = get_reading_form(client)
    values = {name: form.initial[name] for name in form.fields} | changes
    return submit_edit(client, Dataset.objects.get(), "reading", **values)


def rename_class(client, old, new):
    return submit_edit(
        client,
        Dataset.objects.get(),
        "class",
        action="rename",
        name=old,
        new_name=new,
        confirmed=True,
    )


def add_and_import(client, run_jobs, files):
    add_files(client, Dataset.objects.get(), files)
    run_jobs()
    return Dataset.objects.get()


def write_format_1_choices(**changes):
    choices = {
        "label_from": "auto",
        "group_from": "auto",
        "match_column": "auto",
        "keep_columns": [],
        "use_boxes": None,
        "use_split": True,
        "margins": {"left": 0.0, "top": 0.0, "right": 0.0, "bottom": 0.0, "blank": False},
        "class_names": {},
        "left_out_classes": [],
        "relabelled": {},
        "left_out_images": [],
    }
    path = Dataset.objects.get().revision.directory / "choices.json"
    path.write_text(json.dumps(choices | changes))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_diagnosis_column_survives_addition(client, run_jobs, dataset, is_format_1):
    submit_edit(client, dataset, "columns")
    if is_format_1:
        write_format_1_choices()
    dataset = add_and_import(client, run_jobs, {"more/new.png": encode_png(99)})
    dataset = submit_edit(client, dataset, "columns")
    assert (get_class_counts(), dataset.group_count) == ({"0": 8, "1": 4}, 6)
    assert dataset.read_summary()["unlabelled"] == 1


@pytest.mark.parametrize("is_format_1", [False, True])
def test_edits_apply_only_under_their_label_source(client, dataset, is_format_1):
    rename_class(client, "1", "malignant")
    submit_edit(
        client, dataset, "images", action="relabel", file="export/scan4.png", label="malignant"
    )
    submit_edit(client, dataset, "class", action="leave-out", name="0")
    if is_format_1:
        write_format_1_choices(
            class_names={"1": "malignant"},
            relabelled={"export/scan4.png": "malignant"},
            left_out_classes=["0"],
        )
    assert submit_reading(client, label_from="column:sex").overview["excluded_classes"] == []
    assert get_class_counts() == {"0": 6, "1": 6}
    submit_edit(client, dataset, "columns")
    submit_reading(client, label_from="column:Diagnosis")
    assert get_class_counts() == {"malignant": 5}


@pytest.mark.parametrize("is_format_1", [False, True])
def test_renaming_there_and_back_leaves_no_residue(client, run_jobs, is_format_1):
    import_dataset(
        client, run_jobs, {"basophil/1.png": encode_png(1), "other/2.png": encode_png(2)}
    )
    rename_class(client, "basophil", "monocyte")
    rename_class(client, "monocyte", "basophil")
    if is_format_1:
        write_format_1_choices(class_names={"monocyte": "basophil"})
    add_and_import(client, run_jobs, {"monocyte/3.png": encode_png(3)})
    assert get_class_counts() == {"basophil": 1, "monocyte": 1, "other": 1}


@pytest.mark.parametrize(
    ("form", "values"),
    [
        ("class", {"action": "rename", "name": "1", "new_name": "0"}),
        ("class", {"action": "rename", "name": "0", "new_name": "1"}),
        ("images", {"action": "relabel", "label": "0"}),
    ],
)
def test_merging_with_excluded_class_is_refused(client, dataset, form, values):
    submit_edit(client, dataset, "class", action="leave-out", name="0")
    values = values | {"image_id": get_image_ids(dataset, "export/scan0.png")}
    response = client.post(reverse(f"datasets:edit_{form}", args=[dataset.pk]), values)
    assert "“0” is left out. Put it back first" in read_messages(response)
    assert get_class_counts() == {"1": 4}


@pytest.mark.parametrize("column", ["other", "sex", "patient"])
def test_wrong_match_column_can_be_undone_after_columns_are_deleted(client, dataset, column):
    expected = rename_class(client, "1", "malignant").revision.read_contents().items
    submit_reading(client, match_column=column)
    submit_edit(client, dataset, "columns")
    assert submit_reading(client, match_column="auto").revision.read_contents().items == expected


def test_table_that_matches_nothing_under_wrong_column_is_retained(client, run_jobs):
    files = {f"{'ab'[n % 2]}/scan{n}.png": encode_png(n) for n in range(4)}
    table = "file,note\n" + "".join(f"{file},n{index}\n" for index, file in enumerate(files))
    dataset = import_dataset(client, run_jobs, files | {"t.csv": table.encode()})
    assert submit_reading(client, match_column="note").overview["import_report"]["tables"] == []
    submit_edit(client, dataset, "columns")
    assert submit_reading(client, match_column="auto").overview["import_report"]["tables"]


def test_format_1_wrong_match_column_can_be_undone(client, dataset):
    write_format_1_choices(match_column="sex", class_names={"1": "malignant"})
    assert get_reading_form(client).initial["match_column"] == "sex"
    submit_reading(client, match_column="auto")
    assert get_class_counts() == {"0": 8, "malignant": 4}


def test_format_1_class_directory_of_earlier_upload_keeps_its_label(client, run_jobs):
    import_dataset(client, run_jobs, {"cyst/1.png": encode_png(500)})
    add_and_import(client, run_jobs, build_two_class_files())
    write_format_1_choices()
    rename_class(client, "dark", "dim")
    assert get_class_counts() == {"cyst": 1, "dim": 12, "light": 12}


def test_original_name_of_renamed_class_is_not_revived(client, dataset):
    rename_class(client, "1", "malignant")
    submit_edit(client, dataset, "images", action="relabel", file="export/scan4.png", label="1")
    assert get_class_counts() == {"0": 7, "malignant": 5}


class TestRelabellingFromEarlierRun:
    @pytest.fixture
    def submit_label(self, client, run_jobs, researcher):
        """Queue a run on the classes "dim" and "light", and return its relabelling action."""
        import_dataset(client, run_jobs, build_two_class_files())
        rename_class(client, "dark", "dim")
        dataset = submit_reading(client, keep_columns=["site"])
        run = start_run(researcher, dataset, RunSettings())
        url = reverse("datasets:edit_images", args=[dataset.pk])
        values = {
            "action": "relabel",
            "image_id": get_image_ids(dataset, "light/1-0.png"),
            "run": run.pk,
        }
        return lambda label: read_messages(client.post(url, values | {"label": label}))

    def test_renamed_class_gets_its_present_name(self, client, submit_label):
        rename_class(client, "dim", "black")
        submit_label("dim")
        assert get_class_counts() == {"black": 13, "light": 11}

    def test_reassigned_name_is_refused(self, client, submit_label):
        rename_class(client, "dim", "black")
        rename_class(client, "light", "dim")
        assert "is now called “black”" in submit_label("dim")

    def test_other_label_source_is_refused(self, client, submit_label):
        submit_reading(client, label_from="column:site")
        assert "took its labels from the column “label”" in submit_label("dim")
        assert get_class_counts() == {"north": 12, "south": 12}
