import json
import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.system.sites import find_free_port, is_alive, wait_until

pytestmark = pytest.mark.server


def find_worker(site, queue):
    return next((process for process in site.list_processes() if queue in process.cmdline()), None)


def test_up_serves_on_loopback_replaces_dead_and_stalled_children_and_stops_on_ctrl_c(new_site):
    (new_site.directory / "tasks.py").write_text(
        "raise SystemExit('an unrelated tasks.py was imported')"
    )
    new_site.environment["PATCHLENS_WORKER_IDLE_SECONDS"] = "600"
    new_site.environment["PATCHLENS_WORKER_TIMEOUT_SECONDS"] = "2"
    launcher = new_site.start_site()
    assert new_site.send_request("/healthz")[0] == 200
    link = re.search(rf"{new_site.url}(/accounts/setup/\S+)", new_site.read_log())[1]
    assert b"Create the admin" in new_site.send_request(link)[1]
    assert new_site.send_request("/static/css/site.css")[0] == 200
    status, page = new_site.send_request("/no-such-page")
    assert (status, b"URLconf" in page) == (404, False)
    listening = [
        connection.laddr.ip
        for process in new_site.list_processes()
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]

    first = find_worker(new_site, "train")
    assert first.nice() > find_worker(new_site, "predict").nice() or first.nice() == 19
    first.kill()
    wait_until(lambda: find_worker(new_site, "train") not in (None, first))

    stalled = wait_until(lambda: find_worker(new_site, "predict"))
    stalled.suspend()
    wait_until(lambda: not is_alive(stalled) and find_worker(new_site, "predict"))

    processes = new_site.list_processes()
    os.killpg(launcher.pid, signal.SIGINT)  # as a terminal does
    assert launcher.wait() == 0
    assert not any(map(is_alive, processes))
    assert "Traceback" not in new_site.read_log()


def test_a_port_in_use_is_refused_in_one_line(new_site):
    with socket.create_server(("127.0.0.1", new_site.port)):
        result = new_site.run_command("up", "--port", new_site.port, check=False)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        f"patchlens: Port {new_site.port} is in use. Choose another with --port."
    ]


def test_help_loads_neither_django_nor_numpy():
    script = (
        "import sys; from webapp.cli import main; main(['--help']);"
        "sys.exit(bool({'django', 'numpy'} & sys.modules.keys()))"
    )
    usage = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(f"  {name} " in usage for name in ("up", "adduser", "train", "predict", "backup"))


def test_a_port_that_is_taken_during_start_up_is_reported(new_site):
    launcher = new_site.start_command("up", "--port", new_site.port)
    # The database is created after the first check of the port, and before the web process starts.
    wait_until((new_site.data_dir / "broker.sqlite3").exists, interval_seconds=0.01)
    with socket.create_server(("127.0.0.1", new_site.port)):
        wait_until(lambda: not is_alive(launcher) or "is running" in new_site.read_log())
    log = new_site.read_log()
    assert "is running" not in log
    assert "/accounts/setup/" not in log
    assert f"Port {new_site.port} is in use" in log.splitlines()[-1]
    assert launcher.wait() == 1


def test_a_second_up_reports_the_address_of_the_first(site):
    for port in (site.port, find_free_port()):
        result = site.run_command("up", "--port", port, check=False)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, f"already running at {site.url}," in line) == (1, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PATCHLENS_TIME_ZONE", "Europe/Atlantis"),
        ("PATCHLENS_TIME_ZONE", "Europe"),
        ("PATCHLENS_THREADS", "many"),
        ("PATCHLENS_WARM_UP", "no"),
        ("PATCHLENS_WORKER_TIMEOUT_SECONDS", "9" * 17),
        ("PATCHLENS_DATA_DIR", sys.executable),
        ("DATABASE_URL", "postgres://ada:secret@localhost:port/lens"),
        ("REDIS_URL", "localhost:6379"),
        ("REDIS_URL", "redis://127.0.0.1:1/patchlens"),
    ],
)
def test_an_invalid_setting_is_reported_in_one_line(new_site, name, value):
    new_site.environment[name] = value
    result = new_site.run_command("up", "--port", new_site.port, check=False)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.startswith(f"patchlens: {name} ")) == (1, True)
    assert "secret" not in line


def test_a_request_body_that_cannot_be_buffered_gives_507(new_site):
    web_process = new_site.start_command("web", "--port", new_site.port)
    wait_until(lambda: "is running" in new_site.read_log())
    if not hasattr(web_process, "rlimit"):
        pytest.skip("This system cannot limit the file size of another process.")
    web_process.rlimit(psutil.RLIMIT_FSIZE, (10**6, 10**6))
    status, body = new_site.send_request("/api/v1/predictions", bytes(3 * 10**6))
    assert (status, "disk is full" in json.loads(body)["detail"]) == (507, True)
    status, body = new_site.send_request("/cases/", bytes(3 * 10**6))
    assert (status, b"<h1>The disk is full" in body) == (507, True)
    status, body = new_site.send_request("/api/v1/runs?q=" + "%C3%A9" * 60_000)
    assert (status, "Too Large" in json.loads(body)["detail"]) == (431, True)
