"""Two web processes on one data directory, and the connections that a web process holds."""

import copy
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from tests.system.sites import find_free_port, wait_until

pytestmark = pytest.mark.server
REQUESTS_PER_MINUTE = 15


@pytest.fixture
def second_site(site):
    port, second_site = find_free_port(), copy.copy(site)
    second_site.url, second_site.started_processes = f"http://127.0.0.1:{port}", []
    second_site.start_command("web", "--port", port, "--prepared")

    def is_listening():
        with suppress(OSError):
            return second_site.send_request("/healthz")

    try:
        wait_until(is_listening)
        yield second_site
    finally:
        second_site.kill_processes()


def test_a_rate_limit_holds_across_web_processes(site, second_site):
    account = site.add_user("clinician")
    with closing(sqlite3.connect(site.data_dir / "patchlens.sqlite3", 30)) as database, database:
        database.execute(
            "UPDATE api_token SET per_minute = ? "
            "WHERE user_id = (SELECT id FROM accounts_user WHERE username = ?)",
            [REQUESTS_PER_MINUTE, account.name],
        )
    headers = {"Authorization": f"Bearer {account.token}"}

    def send_requests():
        """Return each response's minute and status, without any that spans two minutes."""
        for each in [site, second_site] * 2 * REQUESTS_PER_MINUTE:
            minute = time.time() // 60
            status, _ = each.send_request("/api/v1/models", headers=headers)
            if minute == time.time() // 60:
                yield minute, status

    responses = list(send_requests())
    allowed_counts = [responses.count((minute, 200)) for minute in dict(responses)]
    # If the minute changes, one of its two parts still has more requests than the limit.
    assert REQUESTS_PER_MINUTE - 1 <= max(allowed_counts) <= REQUESTS_PER_MINUTE
    assert {status for _, status in responses} == {200, 429}


POOL_USAGE_SCRIPT = """
import gc
from kombu.transport.sqlalchemy import Channel
from webapp.jobs import broker
gc.disable()
broker.create_tables()
assert broker.is_reachable()
print(*(engine.pool.checkedout() for engine, _ in Channel._engines.values()))
"""


def test_a_health_check_returns_its_connection_to_the_pool_of_the_embedded_broker(new_site):
    assert new_site.run_command("shell", "--no-imports", "--command", POOL_USAGE_SCRIPT) == "0\n"
