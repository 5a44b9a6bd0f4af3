"""Inject faults into real processes, on the embedded set-up and on Redis and PostgreSQL."""

import json
import re
import subprocess
import sys

import pytest
from celery import Celery

from tests.system.deployments import DEPLOYMENT_FACTORIES, SERVICES
from tests.system.fault_harness import SHORT_WORKER_TIMEOUT, FaultHarness
from tests.system.sites import is_alive, wait_until

pytestmark = pytest.mark.server

DUPLICATE_SENDER = """
import time
from webapp.jobs.dispatch import send_step
from webapp.jobs.models import Step
while True:
    for step in Step.objects.filter(is_sent=True) | Step.objects.filter(state="running"):
        send_step(step)
    print("duplicated", flush=True)
    time.sleep(0.1)
"""


@pytest.fixture(scope="module", params=["production", "embedded"])
def shared_harness(request, tmp_path_factory, example):
    with DEPLOYMENT_FACTORIES[request.param](
        tmp_path_factory.mktemp("lab"), **SHORT_WORKER_TIMEOUT
    ) as site:
        yield FaultHarness(site, example)


@pytest.fixture
def harness(shared_harness):
    shared_harness.site.start_missing_services()
    yield shared_harness
    print(shared_harness.site.read_log())


in_production = pytest.mark.parametrize("shared_harness", ["production"], indirect=True)
#: For logic that is the same on either database and broker.
in_embedded = pytest.mark.parametrize("shared_harness", ["embedded"], indirect=True)


def kill_process(process):
    process.kill()
    process.wait()


def test_a_worker_killed_mid_fold_repeats_only_that_fold(harness):
    worker = harness.suspend_mid_fold()
    interrupted = harness.find_running_fold()
    kill_process(worker)
    harness.site.start_service("train")
    harness.assert_result_matches_baseline()
    assert harness.query_steps("attempt > 1").keys() == interrupted.keys()


def test_killing_everything_loses_no_run_upload_or_prediction(harness, example):
    harness.suspend_mid_fold()
    kill_process(harness.site.service_processes["predict"])
    case = harness.submit_case()
    dataset = harness.site.call_api(harness.user, "datasets", form={"file": example.archive})
    harness.site.kill_processes()
    if harness.site.redis:
        harness.site.redis.kill_server()
        harness.site.postgres.kill_server()
        harness.site.redis.start_server()
        harness.site.postgres.start_server()
    harness.site.start_missing_services()
    harness.assert_result_matches_baseline()
    assert harness.site.wait_for_result(harness.user, case)["status"] == "done"
    assert (
        harness.site.wait_for_result(harness.user, f"datasets/{dataset['id']}")["status"] == "done"
    )


def test_a_stalled_worker_that_resumes_after_its_fold_was_reassigned_changes_nothing(harness):
    stalled = harness.suspend_mid_fold()
    harness.site.start_service("train")
    harness.assert_result_matches_baseline()
    steps = harness.query_steps("state = 'done'")
    stalled.resume()
    stalled.terminate()  # it first ends its current attempt
    assert stalled.wait() == 0
    harness.assert_result_matches_baseline()
    assert harness.query_steps("state = 'done'") == steps


def test_two_workers_share_a_run_and_messages_delivered_twice_repeat_nothing(harness):
    second = harness.site.start_command("worker", "train")
    sender = harness.site.start_command("shell", "--no-imports", "--command", DUPLICATE_SENDER)
    workers = "SELECT DISTINCT worker FROM jobs_step WHERE job_id = {0.job}"
    harness.finished_steps = {}

    def is_run_distributed():
        harness.start_run()
        harness.assert_result_matches_baseline()
        assert harness.query_steps("attempt <> 1") == {}
        return len(harness.site.execute_query(workers.format(harness))) == 2

    wait_until(lambda: "duplicated" in harness.site.read_log())
    wait_until(is_run_distributed)
    kill_process(sender)
    second.terminate()
    second.wait()


@in_embedded
def test_a_step_that_kills_its_worker_every_time_fails_with_a_reason_and_can_be_retried(harness):
    """The system ends a process that exhausts memory with SIGKILL, as is done here."""
    worker = harness.suspend_mid_fold()
    (fold,) = harness.find_running_fold()
    for attempt in (2, 3):
        kill_process(worker)
        wait_until(lambda: not harness.find_running_fold())
        worker = harness.site.start_service("train")
        # A new worker spends its first moments in a step on imports, so the fold is still running.
        assert wait_until(harness.find_running_fold, interval_seconds=0.03) == {fold: attempt}
    kill_process(worker)
    run = harness.wait_for_run(harness.run)
    assert (run["status"], "lack of memory" in run["error"]) == ("failed", True)
    harness.site.start_service("train")
    harness.submit_job_action("retry")
    harness.assert_result_matches_baseline()


def test_cancel_ends_a_run_at_once_and_frees_its_worker(harness):
    worker = harness.suspend_mid_fold()
    harness.submit_job_action("cancel")
    assert harness.site.call_api(harness.user, f"runs/{harness.run}")["status"] == "cancelled"
    worker.resume()
    wait_until(lambda: not any((harness.site.data_dir / "attempts").iterdir()))
    assert harness.query_steps("state = 'done'") == harness.finished_steps
    assert is_alive(worker)


@in_embedded
def test_a_crash_is_recovered_after_the_clock_was_set_back(harness):
    kill_process(harness.suspend_mid_fold())
    for table in ("jobs_step", "jobs_worker"):
        harness.site.execute_query(f"UPDATE {table} SET heartbeat = '2999-01-01' RETURNING id")
    harness.site.start_service("train")
    harness.assert_result_matches_baseline()


def test_an_import_does_not_wait_for_a_run(harness, example):
    worker = harness.suspend_mid_fold()
    harness.site.create_and_wait(harness.user, "datasets", form={"file": example.archive})
    assert harness.query_steps("state = 'done'") == harness.finished_steps
    harness.submit_job_action("cancel")
    worker.resume()


@in_production
def test_celery_shows_the_named_tasks_and_sends_their_events(harness):
    celery = [sys.executable, "-P", "-m", "celery", "--app", "webapp"]
    inspect = [*celery, "inspect", "--json", "--timeout", "3", "registered"]
    replies = json.loads(subprocess.check_output(inspect, env=harness.site.environment))
    assert {name.partition("-")[0] for name in replies} >= {"train", "predict", "maintenance"}
    assert all("tasks.training.fit_fold" in names for names in replies.values())

    app = Celery(broker=harness.site.redis.url, set_as_current=False, fixups=[])
    state = app.events.State()

    def is_training_task_active():
        if not harness.query_steps("state <> 'done'"):
            harness.start_run()
        replies = app.control.inspect(timeout=0.2).active() or {}
        return any("training" in task["name"] for tasks in replies.values() for task in tasks)

    def find_finished_fold():
        event_connection.drain_events(timeout=30)
        folds = (task for task in state.tasks.values() if task.name == "tasks.training.fit_fold")
        return next((task for task in folds if task.state == "SUCCESS"), None)

    with app, app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": state.event})
        with receiver.consumer_context(wakeup=False) as (event_connection, _, _):
            harness.start_run()
            wait_until(is_training_task_active)
            fold = wait_until(find_finished_fold, interval_seconds=0)
    assert re.fullmatch(r"\{'step_id': \d+\}", fold.kwargs)
    harness.wait_for_run(harness.run)


@in_production
def test_redis_restarted_empty_loses_nothing(harness):
    harness.site.redis.kill_server()
    assert harness.site.send_request("/healthz")[0] == 503
    case = harness.submit_case()
    harness.start_run()
    harness.finished_steps = {}
    harness.site.redis.start_server()
    assert harness.site.wait_for_result(harness.user, case)["status"] == "done"
    harness.assert_result_matches_baseline()


@in_production
def test_a_worker_that_was_busy_while_redis_was_gone_takes_new_work_afterwards(harness):
    worker = harness.suspend_mid_fold()
    warning_count = harness.site.read_log().count("Connection to broker lost")
    harness.site.redis.kill_server()
    worker.resume()
    try:
        assert harness.wait_for_run(harness.run)["status"] == "done"
        # One each for the training, prediction and maintenance workers.
        wait_until(
            lambda: harness.site.read_log().count("Connection to broker lost") >= warning_count + 3
        )
    finally:
        harness.site.redis.start_server()
    harness.start_run()
    harness.finished_steps = {}
    harness.assert_result_matches_baseline()


@in_production
def test_a_run_survives_a_database_outage(harness):
    worker = harness.suspend_mid_fold()
    warning_count = harness.site.read_log().count("does not answer")
    harness.site.postgres.kill_server()
    worker.resume()
    assert harness.site.send_request("/healthz")[0] == 503
    # Eight supervisor iterations exceed the heartbeat timeout.
    wait_until(lambda: harness.site.read_log().count("does not answer") > warning_count + 8)
    harness.site.postgres.start_server()
    harness.site.wait_until_healthy()
    harness.assert_result_matches_baseline()


@in_production
def test_the_containers_health_checks_pass(harness):
    for service in ("web", "train", "supervisor"):
        _, *command = SERVICES[service]["healthcheck"]["test"]
        assert harness.site.run_as_in_container(command) == 0


def test_no_log_holds_a_token_a_password_or_a_file_name(harness):
    for secret in (harness.user.token, harness.user.password, harness.image.stem):
        assert secret not in harness.site.read_log()
