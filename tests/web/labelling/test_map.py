import csv
import io

import numpy as np
import pytest
from django.urls import reverse
from PIL import Image

from classifier_core.labelling.sampling import select_test_sample
from tests.web.dataset_helpers import (
    add_files,
    client,  # noqa: F401
    encode_png,
    get_image_ids,
    get_page,
    import_dataset,
    submit_edit,
)
from tests.web.erasure.conftest import confirm_erasure  # noqa: F401
from webapp.api.services import issue_token
from webapp.datasets.services.labels import read_label_state
from webapp.labelling.map.storage import get_map_directory, load_layout

#: Two striped images have the other class's label.
MISLABELLED = ["striped-0.png", "striped-1.png"]


def build_files():
    files, rows = {}, ["file,label,patient,age"]
    for index in range(40):
        is_striped, number = divmod(index, 20)
        name = f"{'striped' if is_striped else 'plain'}-{number}.png"
        files[name] = encode_png(index, 100 * is_striped)
        label = "striped" if is_striped and name not in MISLABELLED else "plain"
        rows.append(f"{name},{label},p{index},{index * 7 % 40 + 20}")
    return files | {"labels.csv": "\n".join(rows).encode()}


class MapClient:
    def __init__(self, client, dataset, run_jobs):  # noqa: F811
        self.client, self.dataset, self.run_jobs = client, dataset, run_jobs

    def open_page(self):
        """Request the page until it enqueues no more jobs."""
        while True:
            page = get_page(self.client, "labelling:map", self.dataset.pk)
            if not self.run_jobs():
                self.dataset.refresh_from_db()
                self.layout = load_layout(self.dataset)
                return page

    def build_url(self, name):
        return reverse(f"labelling:{name}", args=[self.dataset.pk])

    def get(self, name, **query):
        return self.client.get(self.build_url(name), {"version": self.layout.version} | query)

    def find_indices(self, files):
        return [self.layout.image_ids.index(each) for each in get_image_ids(self.dataset, files)]

    def post_selection(self, action, files=(), **fields):
        body = {"version": self.layout.version, "indices": self.find_indices(files)}
        body |= {"action": action, **fields}
        return self.client.post(self.build_url("map_selection"), body, "application/json")

    def decide(self, file, decision, suggestion="striped", **fields):
        (image_id,) = get_image_ids(self.dataset, file)
        form = {"image_id": image_id, "decision": decision, "suggestion": suggestion, **fields}
        return self.client.post(self.build_url("decide_label_error"), form).context

    def list_errors(self):
        text = self.get("label_errors_csv").content.decode("utf-8-sig")
        return {row["file"]: row["suggested_label"] for row in csv.DictReader(io.StringIO(text))}

    def read_labels(self):
        return {i.file: (i.label, i.provenance) for i in read_label_state(self.dataset).items}


@pytest.fixture
def map_client(client, run_jobs):  # noqa: F811
    map_client = MapClient(client, import_dataset(client, run_jobs, build_files()), run_jobs)
    map_client.open_page()
    return map_client


def test_positions_colours_and_sprites_describe_the_same_images(map_client):
    page = map_client.open_page()
    assert list(page.context["columns"].values())[:2] == ["Class", "Patient"]
    positions = map_client.get("map_positions").json()
    assert len(positions["x"]) == len(positions["y"]) == 40
    ages = map_client.get("map_colouring", column="column:age").json()
    (plain,), (striped,) = map(map_client.find_indices, (["plain-3.png"], ["striped-3.png"]))
    assert ages["is_continuous"]
    assert ages["names"][ages["codes"][plain]] == "41"
    sheet = Image.open(io.BytesIO(map_client.get("map_sprites", sheet=0).content)).convert("L")
    columns, side = positions["sheet_columns"], positions["tile_side"]
    means = np.asarray(sheet).reshape(columns, side, columns, side).mean(axis=(1, 3)).ravel()
    assert means[[plain, striped]] == pytest.approx([64, 114], abs=6)
    assert b"plain-3.png" in map_client.post_selection("inspect", ["plain-3.png"]).content
    assert map_client.post_selection("inspect", indices=[40]).status_code == 400
    assert map_client.post_selection("exclude", ["plain-3.png"], version="x").status_code == 409


def test_a_region_is_labelled_and_excluded_with_undo(map_client):
    before = map_client.read_labels()
    result = map_client.post_selection("label", MISLABELLED, label="artefact").json()
    assert {map_client.read_labels()[file][0] for file in MISLABELLED} == {"artefact"}
    map_client.post_selection("unlabel", undo_token=result["undo_token"])
    assert map_client.read_labels() == before
    map_client.post_selection("exclude", MISLABELLED)
    assert before.keys() - map_client.read_labels().keys() == set(MISLABELLED)
    assert map_client.get("map_colouring").json()["codes"].count(-2) == 2
    map_client.post_selection("restore", MISLABELLED)
    assert map_client.read_labels() == before


def test_a_region_skips_the_random_test_sample(client, run_jobs):  # noqa: F811
    files = {f"{index}.png": encode_png(index) for index in range(20)}
    map_client = MapClient(client, import_dataset(client, run_jobs, files), run_jobs)
    map_client.open_page()
    contents = read_label_state(map_client.dataset).contents
    sample = {contents.items[row].file for row in select_test_sample(contents)}
    assert sample
    map_client.post_selection("label", list(files), label="cell")
    assert map_client.read_labels() == {
        file: (None, None) if file in sample else ("cell", "entered") for file in files
    }


def test_a_kept_label_is_not_listed_again_and_a_changed_one_is_accepted(map_client):
    confirmed, changed = MISLABELLED
    assert map_client.list_errors() == dict.fromkeys(MISLABELLED, "striped")
    assert "suggestion is “striped”" in map_client.decide(changed, "change", "other")["failure"]
    map_client.decide(confirmed, "keep")
    token = map_client.decide(changed, "change")["undo_token"]
    map_client.open_page()
    assert map_client.list_errors() == {}
    labels = map_client.read_labels()
    assert (labels[confirmed], labels[changed]) == (("plain", None), ("striped", "accepted"))
    map_client.decide(confirmed, "undo")
    map_client.decide(changed, "undo", undo_token=token)
    map_client.open_page()
    assert map_client.list_errors() == dict.fromkeys(MISLABELLED, "striped")


def test_the_api_lists_and_decides_and_a_colleague_only_looks(
    map_client, researcher, other_researcher, client_for
):
    url = reverse("api:list_label_errors", args=[map_client.dataset.pk])
    headers = {"Authorization": f"Bearer {issue_token(researcher, 'script')}"}
    listing = map_client.client.get(url, {"limit": 1}, headers=headers).json()
    assert (listing["status"], listing["count"], len(listing["items"])) == ("done", 2, 1)
    (entry,) = listing["items"]
    map_client.client.post(url, entry | {"decision": "change"}, "application/json", headers=headers)
    labels = map_client.read_labels()
    assert labels[entry["file"]] == ("striped", "accepted")
    map_client.dataset.shared_with.add(other_researcher)
    map_client.client = client_for(other_researcher)
    assert map_client.get("map_sprites", sheet=0).status_code == 200
    for action in ("label", "exclude"):
        assert map_client.post_selection(action, MISLABELLED, label="plain").status_code == 409
    assert map_client.read_labels() == labels


def test_an_added_batch_that_lies_apart_is_named(map_client):
    files = {f"large-{index}.png": encode_png(100 + index, 50, size=96) for index in range(12)}
    add_files(map_client.client, map_client.dataset, files)
    map_client.run_jobs()
    page = map_client.open_page()
    (observation,) = page.context["review"].separation.observations
    assert (observation.title, observation.values) == ("Upload 2 lies apart", ["Upload 2"])
    assert len(map_client.layout.image_ids) == 52


def test_new_margins_and_an_erasure_retire_the_sprites(map_client, confirm_erasure):  # noqa: F811
    map_client.decide(MISLABELLED[0], "keep")
    map_client.decide(MISLABELLED[1], "keep")
    directory = get_map_directory(map_client.dataset)
    confirm_erasure(map_client.dataset, "patient", patient="p20")
    assert map_client.get("map_sprites", sheet=0).status_code == 409
    map_client.run_jobs()
    assert not directory.exists()
    confirmed_ids = map_client.dataset.kept_labels.values_list("image_id", flat=True)
    assert list(confirmed_ids) == get_image_ids(map_client.dataset, MISLABELLED[1])
    map_client.open_page()
    assert len(map_client.layout.image_ids) == 39
    submit_edit(map_client.client, map_client.dataset, "margins", left=10, top=0, right=0, bottom=0)
    assert map_client.get("map_sprites", sheet=0).status_code == 409
