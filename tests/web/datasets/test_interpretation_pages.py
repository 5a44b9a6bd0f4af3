"""The preview, ambiguities, columns and added tables."""

import pytest
from django.urls import reverse

from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    get_page,
    import_dataset,
    list_files,
    read_messages,
    submit_edit,
)
from webapp.api.services import issue_token
from webapp.datasets.models import Dataset
from webapp.runs.models import Run


def build_ambiguous_files():
    """Return 24 images, and a table with two columns that could each be the label."""
    rows = [f"scan{n}.png,p{n // 2},{n // 2 % 2},{int(n < 12)}" for n in range(24)]
    table = "\n".join(["file,patient,Edema,Effusion", *rows])
    return {f"scan{n}.png": encode_png(n) for n in range(24)} | {"t.csv": table.encode()}


def get_overview_context(client):
    return get_page(client, "datasets:detail", Dataset.objects.get().pk).context


def post_training(client, dataset):
    return client.post(reverse("runs:train", args=[dataset.pk]))


def test_preview_offers_each_level_and_token_of_the_path(client, run_jobs):
    files = {
        f"{label}/case{index}{n // 2}_{('am', 'pm')[n % 2]}.png": encode_png(100 * index + n)
        for index, label in enumerate(("cyst", "mass"))
        for n in range(12)
    }
    dataset = import_dataset(client, run_jobs, files)
    context = get_overview_context(client)
    segments = context["pickers"][0].path_segments
    options = [segment for segment in segments if isinstance(segment, dict)]
    assert "".join(s if isinstance(s, str) else s["example_value"] for s in segments) in files
    assert [option["count"] for option in options] == [2, 12, 2]

    submit_edit(client, dataset, "source", group_from=options[1]["value"])
    dataset = submit_edit(client, dataset, "source", label_from=options[2]["value"])
    assert (dataset.classes, dataset.group_count) == (["am", "pm"], 12)
    for entry in get_overview_context(client)["preview_classes"]:
        assert len(entry["samples"]) == 3
        for sample in entry["samples"]:
            assert sample["file"].endswith(f"/{sample['patient']}_{entry['name']}.png")


def test_ambiguity_replaces_train_until_it_is_resolved(client, run_jobs):
    dataset = import_dataset(client, run_jobs, build_ambiguous_files())
    train_url = reverse("runs:train", args=[dataset.pk])
    assert train_url not in get_page(client, "datasets:detail", dataset.pk).text
    assert "--label-from column:Effusion" in read_messages(post_training(client, dataset))
    assert not Run.objects.exists()
    resolved = submit_edit(client, dataset, "ambiguity", option="--label-from column:Effusion")
    assert resolved.overview["import_report"]["label_from"] == "column:Effusion"
    assert train_url in get_page(client, "datasets:detail", dataset.pk).text


def test_api_lists_refuses_and_resolves_an_ambiguity(client, run_jobs, researcher):
    dataset = import_dataset(client, run_jobs, build_ambiguous_files())
    headers = {"Authorization": f"Bearer {issue_token(researcher, 'script')}"}
    url, arguments = f"/api/v1/datasets/{dataset.pk}", {"headers": headers}
    (ambiguity,) = client.get(url, **arguments).json()["ambiguities"]
    option = ambiguity["options"][1]
    arguments["content_type"] = "application/json"
    for collection, body in (("runs", {}), ("experiments", {"preset": "swin-lbp"})):
        refusal = client.post(f"/api/v1/{collection}", {"dataset": dataset.pk} | body, **arguments)
        assert refusal.status_code >= 400
        assert " ".join(option["flags"]) in refusal.json()["detail"]
    assert client.patch(url, {"label_from": "column:absent"}, **arguments).status_code >= 400
    assert client.patch(url, option["choices"], **arguments).json()["ambiguities"] == []
    assert client.post("/api/v1/runs", {"dataset": dataset.pk}, **arguments).status_code == 201


def test_one_class_gets_advice_in_place_of_train(client, run_jobs):
    files = {f"cats/{n}.png": encode_png(n) for n in range(4)}
    dataset = import_dataset(client, run_jobs, files)
    text = get_page(client, "datasets:detail", dataset.pk).text
    assert "add the other classes" in text
    assert reverse("runs:train", args=[dataset.pk]) not in text
    add_files(client, dataset, {f"dogs/{n}.png": encode_png(10 + n) for n in range(4)})
    run_jobs()
    assert Dataset.objects.get().read_summary()["classes"] == {"cats": 4, "dogs": 4}


class TestColumns:
    @pytest.fixture
    def dataset(self, client, run_jobs):
        files = build_two_class_files()
        header, *rows = files["labels.csv"].decode().splitlines()
        rows = [f"{row},{40 + n},Quillfeather {n}" for n, row in enumerate(rows)]
        table = "\n".join([f"{header},age,Patient name", *rows])
        return import_dataset(client, run_jobs, files | {"labels.csv": table.encode()})

    def read_columns(self, client, dataset):
        rows = get_page(client, "datasets:labels", dataset.pk).context["columns"]
        return {row["name"]: row.get("kind") for row in rows}

    def is_stored(self, dataset, text):
        return any(text in path.read_bytes() for path in list_files(dataset.directory))

    def test_training_deletes_only_identifying_columns(self, client, dataset):
        assert "Quillfeather" not in get_page(client, "datasets:detail", dataset.pk).text
        post_training(client, dataset)
        expected = {"site": "category", "age": "number", "Patient name": None}
        assert self.read_columns(client, dataset).items() >= expected.items()
        assert Run.objects.exists()
        assert not self.is_stored(dataset, b"Quillfeather")

    def test_owner_can_keep_and_drop_columns(self, client, dataset):
        submit_edit(client, dataset, "column", keep="Patient name")
        submit_edit(client, dataset, "column", drop="site")
        dataset = submit_edit(client, dataset, "columns")
        assert self.is_stored(dataset, b"Quillfeather")
        assert not self.is_stored(dataset, b"north")
        assert not dataset.revision.read_history().edits[1].is_undoable


class TestAddedTable:
    def test_changed_labels_override_the_class_directories(self, client, run_jobs):
        files = build_two_class_files()
        dataset = import_dataset(client, run_jobs, files)
        table = files["labels.csv"].replace(b",dark,", b",light,", 4)
        add_files(client, dataset, {"corrected.csv": table})
        run_jobs()
        assert get_overview_context(client)["pending_tables"].transitions == [("dark", "light", 4)]
        dataset = submit_edit(client, dataset, "table")
        assert dataset.read_summary()["classes"] == {"dark": 8, "light": 16}

    @pytest.fixture
    def dataset(self, client, run_jobs):
        """Add a table that changes two labels and empties a third."""
        files = {name.rpartition("/")[2]: data for name, data in build_two_class_files().items()}
        table = files["labels.csv"].replace(b"dark/", b"").replace(b"light/", b"")
        dataset = import_dataset(client, run_jobs, files | {"labels.csv": table})
        table = table.replace(b",dark,", b",light,", 2).replace(b",dark,", b",,", 1)
        add_files(client, dataset, {"corrected.csv": table})
        run_jobs()
        return Dataset.objects.get()

    def test_changes_are_counted_and_wait_for_confirmation(self, client, dataset):
        pending = get_overview_context(client)["pending_tables"]
        assert pending.transitions == [("dark", "light", 2), ("dark", "", 1)]
        assert dataset.read_summary()["classes"] == {"dark": 12, "light": 12}
        dataset = submit_edit(client, dataset, "table")
        assert dataset.read_summary()["classes"] == {"dark": 9, "light": 14}
        assert get_overview_context(client)["pending_tables"] is None
        dataset = submit_edit(client, dataset, "table", remove=pending.keys[0])
        assert dataset.read_summary()["classes"] == {"dark": 12, "light": 12}

    def test_declined_table_changes_nothing(self, client, dataset):
        client.post(reverse("datasets:discard_tables", args=[dataset.pk]))
        assert get_overview_context(client)["pending_tables"] is None
        assert Dataset.objects.get().read_summary()["classes"] == {"dark": 12, "light": 12}
