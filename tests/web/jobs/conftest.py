"""A job kind that records the calls that it receives."""

from types import SimpleNamespace

import pytest

from webapp.jobs import kinds, lifecycle
from webapp.jobs.kinds import JobKind, StepPlan


class ScriptedKind(JobKind):
    task_name = "tasks.training.fit_fold"

    def __init__(self):
        self.rows, self.calls, self.scripts, self.additional_stages = [], [], {}, {}
        self.retryable = True

    def get_row(self, job):
        return next((row for row in self.rows if row.job.pk == job.pk), None)

    def plan_stages(self, row):
        return [[StepPlan(name, name.title()) for name in stage] for stage in row.stages]

    def execute_step(self, row, step, output_directory, progress):
        self.calls.append(f"execute {step}")
        return self.scripts.get(step, lambda *_: None)(output_directory, progress)

    def commit_step(self, row, step, output_directory, result):
        self.calls.append(f"commit {step}")
        return self.additional_stages.get(step)

    def finish_job(self, row):
        self.calls.append("finish")

    def clean_up(self, row):
        self.calls.append("clean up")

    def can_retry(self, row):
        return self.retryable

    def enqueue_job(self, *stages, owner=None):
        row = SimpleNamespace(stages=stages, save=lambda **_: None)
        job = lifecycle.enqueue_job("scripted", row, owner)
        self.rows.append(row)
        return job


@pytest.fixture
def job_kind(monkeypatch):
    monkeypatch.setitem(kinds.get_job_kinds(), "scripted", ScriptedKind())
    return kinds.get_job_kinds()["scripted"]
