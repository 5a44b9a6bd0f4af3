import errno
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.celery import app
from webapp.jobs import disk, dispatch, lifecycle, steps, supervisor
from webapp.jobs import work as periodic_tasks
from webapp.jobs.kinds import StepPlan
from webapp.jobs.models import Job, Step, Worker
from webapp.jobs.runner import Runner, TaskFailedError, format_attempt_name, get_attempts_directory


def reload_job(job):
    return Job.objects.get(pk=job.pk)


def claim_next_step(queue, worker):
    step = dispatch.filter_ready_steps(queue).first()
    return step and steps.claim_step(step, worker)


def run_ready_steps(runner):
    while step := dispatch.filter_ready_steps("train").first():
        with suppress(TaskFailedError):
            runner.run_step(step.pk)


def register_workers(*names, queue="train"):
    for name in names:
        Worker.objects.create(name=name, queue=queue, heartbeat=timezone.now())


@pytest.fixture
def messages(monkeypatch):
    """The name of the step of each message sent."""
    names = []
    monkeypatch.setattr(
        app,
        "send_task",
        lambda _, kwargs: names.append(Step.objects.get(pk=kwargs["step_id"]).name),
    )
    return names


def create_failing_step(error):
    def raise_error(directory, progress):
        raise error

    return raise_error


def expire_heartbeats():
    Step.objects.update(heartbeat=timezone.now() - timedelta(hours=1))


def test_steps_are_executed_and_committed_in_order_and_the_job_finishes_once(job_kind, run_jobs):
    job = job_kind.enqueue_job(["a", "b"], ["c"])
    assert run_jobs() == 3
    assert job_kind.calls == [
        *("execute a", "commit a", "execute b", "commit b", "execute c", "commit c", "finish")
    ]
    assert (reload_job(job).status, reload_job(job).progress) == ("done", 1)
    assert list(get_attempts_directory().iterdir()) == []


def test_one_stage_spreads_over_workers_and_the_next_waits_for_all_of_it(job_kind, tmp_path):
    job_kind.enqueue_job(["a", "b"], ["c"])
    first, second = claim_next_step("train", "one"), claim_next_step("train", "two")
    assert (first.name, second.name) == ("a", "b")
    steps.commit_attempt(second, tmp_path, None, 1)
    assert claim_next_step("train", "two") is None
    steps.commit_attempt(first, tmp_path, None, 1)
    assert claim_next_step("train", "two").name == "c"


def test_a_commit_can_plan_further_stages(job_kind, run_jobs):
    job_kind.additional_stages["plan"] = [[StepPlan("later", "Later")]]
    job_kind.enqueue_job(["plan"])
    run_jobs()
    assert job_kind.calls[-3:] == ["execute later", "commit later", "finish"]


def test_a_worker_takes_only_its_own_queue(job_kind):
    job_kind.enqueue_job(["a"])
    assert claim_next_step("predict", "one") is None


def test_a_small_job_runs_to_its_end_before_a_huge_one_runs_another_step(job_kind, tmp_path):
    job_kind.enqueue_job([f"huge {number}" for number in range(50)])
    steps.commit_attempt(claim_next_step("train", "one"), tmp_path, None, seconds=300)
    small = job_kind.enqueue_job(["a", "b"], ["c"])
    for _ in range(3):
        steps.commit_attempt(claim_next_step("train", "one"), tmp_path, None, seconds=2)
    assert reload_job(small).status == "done"


def test_a_long_jobs_zero_weight_last_step_waits_for_no_newer_job(job_kind, tmp_path):
    long = job_kind.enqueue_job(["fit"], ["publish"])
    long.steps.filter(name="publish").update(weight=0)
    steps.commit_attempt(claim_next_step("train", "one"), tmp_path, None, seconds=300)
    job_kind.enqueue_job(["newer"])
    assert claim_next_step("train", "one").name == "publish"


def test_waiting_jobs_report_their_queue_position(job_kind):
    jobs = [job_kind.enqueue_job(["a"]) for _ in range(3)]
    assert [reload_job(job).queue_position for job in jobs] == [1, 2, 3]
    claim_next_step("train", "one")
    assert [reload_job(job).queue_position for job in jobs] == [None, 1, 2]


def test_the_time_left_is_extrapolated_from_the_rate(job_kind):
    job = job_kind.enqueue_job(["a", "b"])
    step = claim_next_step("train", "one")
    assert reload_job(job).time_left == ""
    steps.record_heartbeat(step, fraction_done=0.5, seconds=0)
    Job.objects.update(started=timezone.now() - timedelta(minutes=2))
    assert (reload_job(job).percent, reload_job(job).time_left) == (25, "about 6 minutes")


def test_a_reassigned_step_cannot_be_committed_or_failed_by_its_first_worker(job_kind, tmp_path):
    job = job_kind.enqueue_job(["a"])
    stalled = claim_next_step("train", "one")
    expire_heartbeats()
    supervisor.requeue_timed_out_steps()
    current = claim_next_step("train", "two")

    assert not steps.record_heartbeat(stalled, 0.9, 1)
    assert not steps.commit_attempt(stalled, tmp_path, None, 1)
    steps.fail_attempt(stalled, "Too late to matter")
    steps.requeue_steps([stalled], crashed=False)
    assert steps.commit_attempt(current, tmp_path, None, 1)
    assert not steps.commit_attempt(current, tmp_path, None, 1)
    assert (reload_job(job).status, job_kind.calls) == ("done", ["commit a", "finish"])


def test_a_crash_is_detected_after_the_clock_was_set_back(job_kind):
    job_kind.enqueue_job(["a"])
    register_workers("one")
    claim_next_step("train", "one")
    for model in (Step, Worker):
        model.objects.update(heartbeat=timezone.now() + timedelta(days=1))
    assert not Worker.objects.filter_alive().exists()
    supervisor.requeue_timed_out_steps()
    assert Step.objects.get().state == "ready"


def test_a_duplicate_message_repeats_nothing(job_kind):
    step = job_kind.enqueue_job(["a"], ["b"]).steps.first()
    for _ in range(2):
        Runner().run_step(step.pk)
    assert job_kind.calls == ["execute a", "commit a"]


def test_a_step_with_a_heartbeat_is_not_requeued(job_kind):
    job_kind.enqueue_job(["a"])
    claim_next_step("train", "one")
    supervisor.requeue_timed_out_steps()
    assert Step.objects.get().state == "running"


def test_three_crashes_fail_the_job_but_orderly_stops_never_do(job_kind):
    job = job_kind.enqueue_job(["fold"])
    for crashed in [False] * 5 + [True] * 3:
        assert reload_job(job).active
        claim_next_step("train", "one")
        supervisor.remove_worker("one", crashed=crashed)
    assert reload_job(job).status == "failed"
    assert "3 times at “Fold”" in reload_job(job).error


def test_cancel_interrupts_the_running_step_and_commits_nothing(job_kind):
    job, runner = job_kind.enqueue_job(["a", "b"]), Runner()

    def cancel_during_step(directory, progress):
        lifecycle.cancel_job(reload_job(job))
        runner.send_heartbeat()
        progress(0.5)
        job_kind.calls.append("went on")

    job_kind.scripts["a"] = cancel_during_step
    run_ready_steps(runner)
    assert reload_job(job).status == "cancelled"
    assert set(job_kind.calls) == {"execute a", "clean up"}


def test_a_finished_job_cannot_be_cancelled(job_kind, run_jobs):
    job = job_kind.enqueue_job(["a"])
    run_jobs()
    lifecycle.cancel_job(job)
    assert reload_job(job).status == "done"


def test_a_job_whose_row_was_deleted_ends(job_kind, run_jobs):
    job = job_kind.enqueue_job(["a"])
    job_kind.rows.clear()
    run_jobs()
    assert (reload_job(job).status, job_kind.calls) == ("cancelled", [])


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (PatchlensError("Class B has one patient."), "Class B has one patient."),
        (MemoryError(), "ran out of memory"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk is full"),
        (KeyError("patient 007"), "unexpected went wrong (KeyError)"),
        (OperationalError("too many SQL variables"), "unexpected"),
    ],
)
def test_a_failure_gives_a_reason_and_retry_repeats_no_finished_step(job_kind, error, reason):
    job_kind.scripts["b"] = create_failing_step(error)
    job = job_kind.enqueue_job(["a"], ["b"], ["c"])
    run_ready_steps(Runner())
    assert reload_job(job).status == "failed"
    assert reason in reload_job(job).error
    assert "007" not in reload_job(job).error
    assert "Retry" not in reload_job(job).error  # an import or a batch has no such button

    job_kind.scripts.clear()
    job_kind.calls.clear()
    lifecycle.retry_job(job)
    run_ready_steps(Runner())
    assert job_kind.calls == ["execute b", "commit b", "execute c", "commit c", "finish"]
    assert (reload_job(job).status, reload_job(job).error) == ("done", "")


def test_a_commit_that_raises_leaves_its_step_unfinished(job_kind, monkeypatch):
    monkeypatch.setattr(job_kind, "finish_job", lambda row: 1 / 0)
    job = job_kind.enqueue_job(["a"])
    run_ready_steps(Runner())
    assert (reload_job(job).status, Step.objects.get().state) == ("failed", "blocked")


def test_work_that_cannot_be_retried_says_so(job_kind):
    job_kind.retryable = False
    job = job_kind.enqueue_job(["a"])
    lifecycle.cancel_job(job)
    with pytest.raises(PatchlensError, match="Send the files again"):
        lifecycle.retry_job(job)


def test_a_broker_that_is_down_loses_no_job(
    job_kind, monkeypatch, django_capture_on_commit_callbacks, run_jobs
):
    monkeypatch.setattr("webapp.celery.app.send_task", lambda *_, **__: 1 / 0)
    register_workers("one")
    with django_capture_on_commit_callbacks(execute=True):
        job = job_kind.enqueue_job(["a"])
    run_jobs()
    assert reload_job(job).status == "done"


def test_one_message_is_outstanding_for_each_idle_worker(job_kind, messages):
    job_kind.enqueue_job(["a", "b", "c", "d"])
    register_workers("one", "two")
    for _ in range(2):
        dispatch.send_ready_steps("train")
    assert messages == ["a", "b"]
    claim_next_step("train", "one")
    job_kind.enqueue_job(["short"])
    dispatch.send_ready_steps("train")
    assert messages == ["a", "b"]
    register_workers("three")
    dispatch.send_ready_steps("train")
    assert messages == ["a", "b", "short"]


def test_an_unclaimed_step_is_resent_only_while_a_worker_is_idle(job_kind, messages):
    job_kind.enqueue_job(["a", "b"])
    register_workers("one")
    unclaimed_ids = supervisor.resend_lost_messages(set())
    assert messages == ["a"]
    unclaimed_ids = supervisor.resend_lost_messages(unclaimed_ids)
    assert messages == ["a", "a"]
    steps.claim_step(Step.objects.get(name="b"), "one")
    supervisor.resend_lost_messages(unclaimed_ids)
    assert messages == ["a", "a"]


def test_only_the_directories_of_abandoned_attempts_are_deleted(job_kind):
    job_kind.enqueue_job(["a"])
    live = get_attempts_directory() / format_attempt_name(claim_next_step("train", "one"))
    live.mkdir(parents=True)
    (get_attempts_directory() / "0-1").mkdir()
    periodic_tasks.delete_abandoned_attempts()
    assert list(get_attempts_directory().iterdir()) == [live]


def test_the_reserve_is_released_when_the_disk_is_full(data_dir, monkeypatch):
    disk.update_reserve_file()
    assert (data_dir / "reserve").stat().st_size == disk.RESERVE_BYTES
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    disk.update_reserve_file()
    assert not (data_dir / "reserve").exists()


def test_healthz_needs_a_live_worker_on_each_queue(client):
    register_workers("one")
    register_workers("two", queue="import")
    Worker.objects.create(
        name="three", queue="predict", heartbeat=timezone.now() - timedelta(hours=1)
    )
    response = client.get("/healthz")
    assert response.status_code == 503
    assert [name for name, is_alive in response.json().items() if not is_alive] == ["predict"]
    Worker.objects.update(heartbeat=timezone.now())
    assert client.get("/healthz").status_code == 200


def test_the_owner_cancels_and_retries_and_is_sent_back_only_within_the_site(
    job_kind, researcher, client_for
):
    job, client = job_kind.enqueue_job(["a"], owner=researcher), client_for(researcher)
    response = client.post(f"/jobs/{job.pk}/cancel/", headers={"Referer": "/runs/7/"})
    assert (response.url, reload_job(job).status) == ("/runs/7/", "cancelled")
    response = client.post(f"/jobs/{job.pk}/retry/", headers={"Referer": "https://example.org/"})
    assert (response.url, reload_job(job).status) == ("/", "queued")
