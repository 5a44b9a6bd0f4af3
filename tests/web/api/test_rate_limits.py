"""Each dictionary of reservations stands for the memory of one web process."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from webapp.api import rate_limits
from webapp.api.services import find_token, issue_token


@pytest.fixture
def count_allowed(clinician, monkeypatch):
    token = find_token(issue_token(clinician, "test", per_minute=500))

    def send_requests(reservations, request_count, minute=1000):
        monkeypatch.setattr(rate_limits, "_reservations", reservations)
        monkeypatch.setattr(rate_limits.time, "time", lambda: 60 * minute)
        return sum(not rate_limits.count_request(token) for _ in range(request_count))

    return send_requests


def test_processes_share_the_limit_and_rarely_write(count_allowed):
    processes = [{}, {}, {}]
    with CaptureQueriesContext(connection) as queries:
        assert sum(count_allowed(process, 7) for process in processes * 50) == 500
    assert sum(query["sql"].startswith("UPDATE") for query in queries) < 60


def test_a_process_with_a_slow_clock_does_not_reset_the_count(count_allowed):
    assert count_allowed({}, 300, minute=1001) == 300
    assert count_allowed({}, 300, minute=1000) == 200
    assert count_allowed({}, 300, minute=1001) == 0
    assert count_allowed({}, 300, minute=1002) == 300


def test_the_limit_renews_after_the_clock_is_set_back(count_allowed):
    assert count_allowed({}, 600, minute=1000) == 500
    assert count_allowed({}, 600, minute=940) == 500
