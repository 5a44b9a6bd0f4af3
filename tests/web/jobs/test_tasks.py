"""The tasks' names, routes and schedule, and jobs that format 1 left unfinished."""

from datetime import timedelta

import pytest
from celery.beat import Scheduler
from django.utils import timezone

from tests.web.upgrading import use_earlier_schema
from webapp.celery import app
from webapp.jobs import broker, supervisor
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Job
from webapp.jobs.runner import TaskFailedError


@pytest.fixture(autouse=True)
def task_names():
    app.loader.import_default_modules()
    return {name for name in app.tasks if name.startswith("tasks.")}


@pytest.mark.parametrize(
    ("kind", "step", "function", "queue"),
    [
        ("import", "read", "import_dataset", "import"),
        ("run", "extract-12", "extract_features", "train"),
        ("run", "fold-0", "fit_fold", "train"),
        ("run", "report", "build_report", "train"),
        ("run", "remember", "index_images", "train"),
        ("run", "finder", "train_detector", "train"),
        ("case", "answer", "predict_cases", "predict"),
    ],
)
def test_a_step_is_routed_by_the_name_of_its_task(kind, step, function, queue):
    name = get_job_kinds()[kind].get_task_name(step)
    assert (app.tasks[name].__name__, broker.get_task_queue(name)) == (function, queue)


def test_every_job_kind_has_a_task(task_names):
    assert {job_kind.task_name for job_kind in get_job_kinds().values()} <= task_names


def test_beat_sends_every_maintenance_task_at_start_up(task_names, monkeypatch):
    sent_names, scheduler = set(), Scheduler(app)
    monkeypatch.setattr(scheduler, "apply_entry", lambda entry, **_: sent_names.add(entry.task))
    while scheduler.tick() <= 0:
        pass
    assert sent_names == {name for name in task_names if name.startswith("tasks.maintenance.")}
    for name in sent_names:
        app.tasks[name]()


def test_a_failed_maintenance_task_reports_only_the_type_of_its_error(monkeypatch):
    monkeypatch.setattr("webapp.storage.delete_orphans", lambda: {}["patient 007"])
    monkeypatch.setattr("django.db.connection.close", lambda: None)
    with pytest.raises(TaskFailedError, match=r"^KeyError$"):
        app.tasks["tasks.maintenance.purge_orphaned_files"]()


def test_a_job_that_was_running_in_format_1_finishes(transactional_db, job_kind, run_jobs):
    with use_earlier_schema("jobs", "0001_initial") as apps:
        jobs = apps.get_model("jobs", "Job").objects
        import_id = jobs.create(kind="import", queue="train", status="failed", untidy=True).pk
        job = jobs.create(kind="scripted", queue="train", status="running", share=0.25, spent=7)
        heartbeat = timezone.now() - timedelta(hours=1)
        for stage, state in enumerate(["done", "running", "ready", "blocked"]):
            job.steps.create(
                stage=max(stage, 2), name=state, state=state, weight=1, heartbeat=heartbeat
            )
    job = Job.objects.get(pk=job.pk)
    assert (job.progress, job.worker_seconds) == (0.25, 7)
    assert Job.objects.filter(pk=import_id, queue="import", needs_cleanup=True).exists()
    job_kind.rows.append(type("Row", (), {"job": job}))
    supervisor.requeue_timed_out_steps()
    run_jobs()
    assert job_kind.calls[1::2] == ["commit running", "commit ready", "commit blocked"]
    assert Job.objects.get(pk=job.pk).status == "done"
