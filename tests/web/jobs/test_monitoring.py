"""Job outcomes, alerts, metrics and per-user limits."""

import json
import logging
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from classifier_core.runs import RunSettings
from webapp.accounts.models import Policy
from webapp.datasets.models import Dataset
from webapp.jobs import alerts, lifecycle, outcomes, quotas, supervisor
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Queue, Worker
from webapp.jobs.runner import register_worker
from webapp.notifications.models import Alert, Notification
from webapp.runs.models import Run
from webapp.uploads.services import begin_upload

SENTINEL = "zebrafish"
TOKEN = "a-token-of-twenty-characters"


@pytest.fixture
def enqueue_run(researcher, monkeypatch):
    """Enqueue a run that has one step, and no files."""
    job_kind = get_job_kinds()["run"]
    step = SimpleNamespace(name="step", title=SENTINEL, weight=1)
    monkeypatch.setattr(job_kind, "plan_stages", lambda row: [[step]])
    for name in ("execute_step", "commit_step", "finish_job"):
        monkeypatch.setattr(job_kind, name, lambda *_: None)

    def create_run(owner=researcher):
        dataset = Dataset.objects.create(owner=owner, name=SENTINEL)
        settings = RunSettings().model_dump(mode="json")
        run = Run.objects.create(owner=owner, dataset=dataset, name=SENTINEL, settings=settings)
        lifecycle.enqueue_job("run", run, owner)
        return run

    return create_run


def list_texts():
    return list(Notification.objects.order_by("pk").values_list("text", flat=True))


def test_each_ended_job_is_logged_once_and_its_owner_is_notified(
    enqueue_run, researcher, run_jobs, caplog, monkeypatch, django_capture_on_commit_callbacks
):
    caplog.set_level(logging.INFO, outcomes.logger.name)
    monkeypatch.setattr(outcomes.logger, "handlers", [caplog.handler])
    failed, cancelled, done = enqueue_run(), enqueue_run(), enqueue_run()
    with django_capture_on_commit_callbacks(execute=True):
        lifecycle.fail_job(failed.job, SENTINEL)
        lifecycle.fail_job(failed.job, SENTINEL)
        lifecycle.cancel_job(cancelled.job)
    run_jobs()
    assert list_texts() == [f"Run #{failed.pk} has failed.", f"Run #{done.pk} has finished."]
    assert researcher.notifications.first().path == f"/runs/{done.pk}/"
    assert [(line["job_id"], line["status"]) for line in map(json.loads, caplog.messages)] == [
        (failed.job_id, "failed"),
        (cancelled.job_id, "cancelled"),
        (done.job_id, "done"),
    ]
    assert SENTINEL not in caplog.text


def test_a_lasting_problem_is_reported_once(admin, monkeypatch):
    usage = SimpleNamespace(total=100 * 10**9, free=11 * 10**9)
    monkeypatch.setattr(alerts.shutil, "disk_usage", lambda path: usage)
    monitor = alerts.HealthMonitor()
    monitor.report_problems()  # at start-up, before the workers have registered
    for queue in Queue.values:
        register_worker(queue, queue)
    monitor.report_problems()
    assert list_texts() == []

    usage.free = 9 * 10**9
    Worker.objects.filter(queue="train").update(heartbeat=timezone.now() - timedelta(minutes=5))
    for _ in range(3):
        monitor.report_problems()
    assert [text.partition(". ")[0] for text in list_texts()] == [
        "A worker of the train queue died",
        "The disk is filling up",
        "The train queue has no worker",
    ]
    register_worker("train", "train")
    Alert.objects.update(raised_at=timezone.now() - timedelta(hours=2))
    monitor.report_problems()
    assert list(Alert.objects.values_list("key", flat=True)) == ["health:disk"]


@pytest.mark.parametrize("crashed", [True, False])
def test_a_worker_that_is_replaced_at_once_is_reported_if_it_crashed(admin, crashed):
    register_worker("worker", "predict")
    supervisor.remove_worker("worker", crashed=crashed)
    assert len(list_texts()) == crashed


def test_metrics_need_their_token(client, client_for, admin, settings, enqueue_run):
    assert client.get("/metrics", headers={"Authorization": "Bearer None"}).status_code == 404
    settings.METRICS_TOKEN = TOKEN
    assert client_for(admin).get("/metrics").status_code == 401
    assert client.get("/metrics", headers={"Authorization": "Bearer é"}).status_code == 401
    for _ in range(2):
        lifecycle.fail_job(enqueue_run().job, SENTINEL)
    enqueue_run()
    register_worker("worker", "predict")
    text = client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    values = {
        (sample.name.removeprefix("patchlens_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert (values["queued_jobs", "train"], values["ended_jobs", "run", "failed"]) == (1, 2)
    assert (values["up", "predict"], values["up", "train"]) == (1, 0)
    assert SENTINEL not in text


def test_queued_runs_are_limited_for_each_user(enqueue_run, client_for, admin, researcher):
    client = client_for(admin)
    client.post("/manage/policy/", {"max_queued_runs": 2})
    first_run, _ = enqueue_run(), enqueue_run()
    with pytest.raises(quotas.QuotaError, match="which is 2"):
        enqueue_run()
    enqueue_run(admin)
    lifecycle.cancel_job(first_run.job)
    enqueue_run()
    with pytest.raises(quotas.QuotaError):
        lifecycle.retry_job(first_run.job)
    client.post(f"/manage/users/{researcher.pk}/settings/", {"max_queued_runs": 3})
    researcher.refresh_from_db()
    enqueue_run()


def test_storage_counts_datasets_and_unfinished_uploads(
    enqueue_run, researcher, admin, monkeypatch
):
    monkeypatch.setattr("webapp.jobs.disk.is_full", lambda *_: False)
    Policy.objects.create(max_storage_gb=1)
    directory = enqueue_run().directory
    directory.mkdir(parents=True)
    (directory / "file").write_bytes(bytes(1000))
    begin_upload(researcher, "first", 10**9 - 1010)
    with pytest.raises(quotas.QuotaError, match="limit is 1 GB"):
        begin_upload(researcher, "second", 11)
    begin_upload(researcher, "second", 10)
    begin_upload(admin, "first", 10**9)
    (directory / "another-file").write_bytes(bytes(1))
    with pytest.raises(quotas.QuotaError):
        enqueue_run()
