"""Missing files, a full disk, concurrent requests and oversized input give clear errors."""

import errno
import shutil
import sys
from collections import namedtuple
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.urls import reverse

from classifier_core.runs import Run as CoreRun
from tests.web.dataset_helpers import (
    build_identifying_files,
    client,  # noqa: F401
    import_dataset,
    submit_edit,
)
from tests.web.permission_rules import EXPECTED
from tests.web.route_scenario import list_http_methods, list_routes, scenario  # noqa: F401
from webapp import storage
from webapp.api.services import issue_token
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing
from webapp.runs import models as run_models
from webapp.runs.models import Run
from webapp.uploads.services import UploadError, begin_upload

DiskUsage = namedtuple("DiskUsage", "total used free")


@pytest.fixture
def api(researcher):
    headers = {"Authorization": f"Bearer {issue_token(researcher, 'test')}"}
    return Client(headers=headers, raise_request_exception=False)


def post_run(api, dataset, **settings):
    body = {"dataset": dataset.pk, "method": "fusion", **settings}
    return api.post(reverse("api:create_run"), body, content_type="application/json")


def call_once_before(monkeypatch, owner, name, action):
    """Run ``action``, as a concurrent request would, just before the next ``owner.name`` call."""
    original = getattr(owner, name)

    def call_action_first(*args, **kwargs):
        monkeypatch.undo()
        action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, call_action_first)


def delete_dataset(dataset):
    editing.delete_dataset(dataset.owner, Dataset.objects.get(pk=dataset.pk))
    shutil.rmtree(dataset.directory, ignore_errors=True)


@pytest.fixture
def opened_paths():
    """The paths that this process opens during the test, as files or as SQLite databases."""
    paths, is_recording = set(), True

    def record_path(event, arguments):
        if is_recording and event in ("open", "sqlite3.connect"):
            paths.add(Path(str(arguments[0]).removeprefix("file://").partition("?")[0]))

    sys.addaudithook(record_path)
    yield paths
    is_recording = False  # an audit hook cannot be removed


def test_no_route_fails_if_a_file_that_it_reads_is_missing_or_damaged(
    scenario,  # noqa: F811
    data_dir,
    opened_paths,
):
    def send_request(method, name, url):
        run_models._read_report.cache_clear()
        return scenario.send_request("owner", method, name, url)

    originals = {path: path.read_bytes() for path in data_dir.rglob("*") if path.is_file()}
    requests = [
        (method, name, scenario.build_url(name, parameters, EXPECTED[name][1]))
        for name, parameters in list_routes()
        if name in EXPECTED
        for method in list_http_methods(name)[:2]
    ]
    failures, damaged_count = [], 0
    for request in requests:
        opened_paths.clear()
        send_request(*request)
        for path in opened_paths & originals.keys():
            for content in (None, b"\x80damaged", originals[path][: len(originals[path]) // 2]):
                path.unlink() if content is None else path.write_bytes(content)
                if (response := send_request(*request)).status_code >= 500:
                    failures.append(f"{request[:2]}, {path.name}: {response.exc_info[1]!r:.99}")
            path.write_bytes(originals[path])
            damaged_count += 1
    assert not failures, "\n".join(failures)
    assert damaged_count > 30


def test_a_dataset_with_a_missing_file_can_still_be_deleted(client, api, dataset):  # noqa: F811
    shutil.rmtree(dataset.revision.directory)
    delete_url = reverse("datasets:delete", args=[dataset.pk])
    for name in ("datasets:detail", "datasets:manage"):
        response = client.get(reverse(name, args=[dataset.pk]))
        assert response.status_code == 409
        assert "cannot be read" in response.text
        assert delete_url in response.text
    assert "missing" in api.get(reverse("api:get_dataset", args=[dataset.pk])).json()["detail"]
    client.post(delete_url)
    assert not Dataset.objects.exists()


def test_the_api_reports_a_damaged_record_as_a_conflict(api, dataset):
    (dataset.revision.directory / "dataset.json").write_bytes(b"{")
    response = post_run(api, dataset)
    assert response.status_code == 409
    assert "is damaged" in response.json()["detail"]


@pytest.mark.parametrize(("owner", "name"), [(Revision, "read_contents"), (CoreRun, "create")])
def test_a_dataset_is_deleted_while_a_run_starts(api, dataset, monkeypatch, owner, name):
    call_once_before(monkeypatch, owner, name, lambda: delete_dataset(dataset))
    response = post_run(api, dataset)
    assert response.status_code == 422
    assert "has been deleted" in response.json()["detail"]
    assert not Run.objects.exists()
    assert not dataset.directory.exists()


@pytest.mark.parametrize(("owner", "name"), [(Revision, "read_choices"), (Revision, "write")])
def test_a_dataset_is_deleted_during_an_edit(client, dataset, monkeypatch, owner, name):  # noqa: F811
    call_once_before(monkeypatch, owner, name, lambda: delete_dataset(dataset))
    form = {"action": "rename", "name": "dark", "new_name": "dim"}
    response = client.post(reverse("datasets:edit_class", args=[dataset.pk]), form, follow=True)
    assert "This dataset has been deleted" in response.text
    assert not dataset.directory.exists()


@pytest.mark.parametrize(("owner", "name"), [(Revision, "write"), (storage, "sync_directory")])
def test_simultaneous_train_posts_start_one_run(client, run_jobs, monkeypatch, owner, name):  # noqa: F811
    # Training writes a revision only if it has an identifying column to delete.
    dataset = import_dataset(client, run_jobs, build_identifying_files())
    responses = []

    def post_train():
        responses.append(client.post(reverse("runs:train", args=[dataset.pk])))

    call_once_before(monkeypatch, owner, name, post_train)
    post_train()
    run = Run.objects.get()
    assert [response.url for response in responses] == [run.get_absolute_url()] * 2
    assert list(run.directory.parent.iterdir()) == [run.directory]
    assert Dataset.objects.get().runs_started == run.core_run.history.runs_tried == 1


def test_runs_that_differ_or_follow_a_stopped_one_are_started(client, api, dataset, monkeypatch):  # noqa: F811
    call_once_before(monkeypatch, CoreRun, "create", lambda: post_run(api, dataset, seed=1))
    second_id = post_run(api, dataset, seed=2).json()["id"]
    api.post(reverse("api:cancel_run", args=[second_id]))
    post_run(api, dataset, seed=2)
    submit_edit(client, dataset, "class", action="rename", name="dark", new_name="dim")
    post_run(api, dataset, seed=2)
    assert [run.core_run.history.runs_tried for run in Run.objects.order_by("pk")] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "url", ["/cases/history/?q=", "/manage/audit/?q=", "/api/v1/predictions?reference="]
)
def test_an_oversized_search_is_rejected_with_the_limit(client_for, admin, url):
    response = client_for(admin).get(url + "x" * 60_000)
    assert response.status_code in (400, 422)
    assert "has 60,000 characters, and the limit is 2,000" in response.text
    assert client_for(admin).get(url + "\U0001f52c" * 2_000).status_code in (200, 401)


def test_every_api_error_is_json(api, monkeypatch):
    monkeypatch.setattr("webapp.api.access.get_visible_runs", lambda token: 1 / 0)
    responses = {
        400: api.get("/api/v1/runs", headers={"Host": "other.example.org"}),
        404: api.get("/api/v1/no-such-endpoint"),
        405: api.put("/api/v1/runs"),
        500: api.get("/api/v1/runs"),
    }
    for status, response in responses.items():
        assert response.status_code == status
        assert response.json()["detail"]


def test_a_full_disk_gives_507_and_an_unhealthy_status(client, api, dataset, monkeypatch):  # noqa: F811
    assert client.get("/healthz").json()["disk"]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: DiskUsage(10**9, 10**9, 0))
    assert client.get("/healthz").json()["disk"] is False
    upload = api.post("/api/v1/datasets", {"file": SimpleUploadedFile("cells.zip", b"PK")})
    for response in (upload, post_run(api, dataset)):
        assert response.status_code == 507
        assert "free some" in response.json()["detail"]
    response = client.post(reverse("uploads:begin"), {"name": "a", "size": 9, "fingerprint": "f"})
    assert (response.status_code, "no room" in response.json()["error"]) == (507, True)
    assert api.delete(f"/api/v1/datasets/{dataset.pk}").status_code == 204


def test_a_write_that_exceeds_a_quota_gives_507(client, api, dataset, monkeypatch):  # noqa: F811
    def raise_quota_error(*args):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(storage, "sync_directory", raise_quota_error)
    assert "disk is full" in post_run(api, dataset).json()["detail"]
    response = client.post(reverse("runs:train", args=[dataset.pk]))
    assert (response.status_code, "<h1>The disk is full" in response.text) == (507, True)


@pytest.mark.parametrize(
    ("size", "expected"), [(50 * 10**9 + 1, "50.000000001 GB"), (62_340_000_000, "62.3 GB")]
)
def test_an_upload_over_the_limit_is_reported_in_the_settings_unit(researcher, size, expected):
    with pytest.raises(UploadError, match=f"is {expected}, and the limit is 50 GB"):
        begin_upload(researcher, "cells.zip", size)
