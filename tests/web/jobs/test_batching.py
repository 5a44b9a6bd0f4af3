"""Many one-step jobs in one task."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from classifier_core.errors import PatchlensError
from webapp.jobs import batching, lifecycle, supervisor
from webapp.jobs.models import Job, Step


class RowList(list):
    def values_list(self, field, flat):
        return [getattr(row, field) for row in self]


@pytest.fixture
def batch_kind(job_kind):
    """``job_kind`` with batches of up to 8. ``calls`` has the job ids of each commit."""

    def get_rows(job_ids):
        for row in job_kind.rows:
            row.job_id = row.job.pk
        return RowList(row for row in job_kind.rows if row.job_id in job_ids)

    job_kind.kind, job_kind.max_batch_size, job_kind.get_rows = "scripted", 8, get_rows
    job_kind.execute_batch = lambda rows: [None] * len(rows)
    job_kind.commit_batch = lambda rows: job_kind.calls.append([row.job_id for row in rows])
    return job_kind


def enqueue_jobs(batch_kind, count):
    return [batch_kind.enqueue_job(["a"]) for _ in range(count)]


def list_statuses():
    return list(Job.objects.order_by("pk").values_list("status", flat=True))


def test_the_number_of_queries_does_not_depend_on_the_size_of_a_batch(batch_kind, run_jobs):
    query_counts = []
    for size in (1, 8):
        enqueue_jobs(batch_kind, size)
        with CaptureQueriesContext(connection) as queries:
            assert run_jobs() == 1
        query_counts.append(len(queries))
    assert query_counts[0] == query_counts[1]
    assert list_statuses() == ["done"] * 9


def test_a_failure_a_cancellation_or_a_deletion_affects_only_its_own_job(batch_kind, run_jobs):
    jobs = enqueue_jobs(batch_kind, 4)
    batch_kind.rows.pop()

    def execute_batch(rows):
        lifecycle.cancel_job(jobs[1])
        return [PatchlensError("Too small."), None, None]

    batch_kind.execute_batch = execute_batch
    run_jobs()
    assert list_statuses() == ["failed", "cancelled", "done", "cancelled"]
    assert [call for call in batch_kind.calls if call != "clean up"] == [[jobs[2].pk]]


def test_after_a_crash_each_job_runs_alone_and_the_first_attempt_commits_nothing(
    batch_kind, run_jobs
):
    jobs = enqueue_jobs(batch_kind, 2)
    stalled = batching.claim_batch(list(Step.objects.all()), "one")
    supervisor.remove_worker("one", crashed=True)
    current = batching.claim_batch(stalled, "two")
    assert not batching.record_heartbeat(stalled, "one")
    batching.commit_batch(batch_kind, dict(zip(stalled, batch_kind.rows, strict=True)))
    assert batching.record_heartbeat(current, "two")
    supervisor.remove_worker("two", crashed=False)
    run_jobs()
    assert batch_kind.calls == [[jobs[0].pk], [jobs[1].pk]]
