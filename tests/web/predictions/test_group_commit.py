from concurrent.futures import ThreadPoolExecutor

from django.db import OperationalError

from tests.system.sites import wait_until
from webapp.predictions.services.group_commit import GroupCommit


def commit_concurrent_items(items, error):
    """Commit ``items`` while another write is in progress. A write that holds "bad" raises."""
    writes = []

    def write_items(group):
        writes.append(sorted(group))
        if group == ["first"]:
            wait_until(lambda: len(group_commit._pending) == len(items), 30, 0.001)
        if "bad" in group:
            raise error

    group_commit = GroupCommit(write_items)
    with ThreadPoolExecutor(len(items) + 1) as threads:
        threads.submit(group_commit.commit_item, "first")
        wait_until(lambda: writes, 30, 0.001)
        results = [threads.submit(group_commit.commit_item, item) for item in items]
    return writes[1:], [result.exception() for result in results]


def test_items_that_arrive_during_a_write_share_the_next():
    assert commit_concurrent_items(["a", "b", "c"], None) == ([["a", "b", "c"]], [None] * 3)


def test_rejected_item_fails_no_other():
    error = ValueError()
    writes, errors = commit_concurrent_items(["a", "bad", "c"], error)
    assert errors == [None, error, None]
    assert sorted(writes[1:]) == [["a"], ["bad"], ["c"]]


def test_write_that_may_have_committed_is_not_repeated():
    error = OperationalError()
    assert commit_concurrent_items(["a", "bad"], error) == ([["a", "bad"]], [error, error])
