from concurrent.futures import Future

import pytest

from tests.web.clinic import build_upload
from webapp.jobs import lifecycle
from webapp.predictions.services import cases, completion, deletion


def test_two_queries_resolve_the_waiters_of_all_ended_cases(
    case, approved, clinician, cell, django_assert_num_queries
):
    pending, cancelled, deleted = (
        cases.submit_case(clinician, approved, build_upload(cell)) for _ in range(3)
    )
    lifecycle.cancel_job(cancelled.job)
    deletion.delete_case(deleted, clinician)
    watcher = completion.CompletionWatcher()
    watcher._case_ids = {Future(): each.pk for each in (pending, deleted, cancelled, case, case)}
    with django_assert_num_queries(2):
        watcher._resolve_futures()
        pending_result, deleted_result, *results = watcher._case_ids
        assert [result.result(0).status for result in results] == ["cancelled", "done", "done"]
    assert not pending_result.done()
    assert deleted_result.result(0) is None


def test_the_watcher_outlives_a_failed_query(monkeypatch):
    watcher, errors = completion.CompletionWatcher(), [OSError()]

    def resolve_futures():
        if errors:
            raise errors.pop()
        for future, case_id in list(watcher._case_ids.items()):
            if case_id == 1 and not future.done():
                future.set_result("case")

    monkeypatch.setattr(watcher, "_resolve_futures", resolve_futures)
    assert watcher.wait_for_case(1, timeout_seconds=30) == "case"
    with pytest.raises(TimeoutError):
        watcher.wait_for_case(2, timeout_seconds=0.05)
    assert watcher._case_ids == {}
