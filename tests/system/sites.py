"""A driver for an installation of real processes, through its commands, pages and API."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TIMEOUT_SECONDS = 240
PASSWORD = "plum-orbit-lantern"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, interval_seconds=0.05):
    """Return the first truthy value of ``condition()``. Fail after ``timeout_seconds``."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"The condition was still false after {timeout_seconds} s"
        )
        time.sleep(interval_seconds)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Account:
    name: str
    password: str
    token: str


class Site:
    def __init__(self, directory, command=(sys.executable, "-P", "-m", "webapp"), **environment):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.directory / "data"
        self.command = list(command)
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        setting_prefixes = ("PATCHLENS_", "DATABASE_URL", "REDIS_URL", "DJANGO_")
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(setting_prefixes)
            },
            "PATCHLENS_DATA_DIR": str(self.data_dir),
            "PATCHLENS_WARM_UP": "0",
            **environment,
        }
        self.started_processes = []
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_processes()
        print(self.read_log(), file=sys.stderr)

    def run_command(self, *arguments, input="", check=True):
        """Run a command. Return its stdout, or the CompletedProcess if ``check`` is false."""
        result = subprocess.run(
            [*self.command, *map(str, arguments)],
            env=self.environment,
            cwd=self.directory,
            input=input,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        if not check:
            return result
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start_command(self, *arguments, **environment):
        with (self.directory / "log.txt").open("ab") as log:
            process = psutil.Popen(
                [*self.command, *map(str, arguments)],
                env={**self.environment, **environment},
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.started_processes.append(process)
        return process

    def start_site(self):
        startup_count = self.read_log().count("Press Ctrl-C")
        launcher = self.start_command("up", "--port", self.port)
        wait_until(
            lambda: self.read_log().count("Press Ctrl-C") > startup_count or not is_alive(launcher)
        )
        assert is_alive(launcher), self.read_log()
        return launcher

    def wait_until_healthy(self):
        def is_healthy():
            assert all(map(is_alive, self.started_processes)), self.read_log()
            with suppress(OSError):
                return self.send_request("/healthz")[0] == 200

        wait_until(is_healthy, interval_seconds=0.2)

    def list_processes(self):
        found = []
        for process in self.started_processes:
            with suppress(psutil.NoSuchProcess):
                found += [process, *process.children(recursive=True)]
        return [process for process in found if is_alive(process)]

    def kill_processes(self):
        """Send SIGKILL to every process that this site started, and to their children."""
        processes = self.list_processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self.started_processes:
            process.wait()
        wait_until(lambda: not any(map(is_alive, processes)))
        self.started_processes.clear()

    def read_log(self):
        file = self.directory / "log.txt"
        return file.read_text(encoding="utf-8") if file.exists() else ""

    def add_user(self, role):
        name = f"{role}-{next(self._numbers)}"
        output = self.run_command(
            "adduser", name, "--role", role, "--token", "--password-stdin", input=PASSWORD
        )
        return Account(name, PASSWORD, output.split()[-1])

    def send_request(self, path, data=None, headers=None):
        """Return the status and the body of the response."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(
                urllib.request.Request(self.url + path, data, headers or {}),
                timeout=TIMEOUT_SECONDS,
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    def open_session(self, account):
        """Sign in as ``account``, and return a URL opener with the session's cookies."""
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), cookies := urllib.request.HTTPCookieProcessor()
        )
        browser.cookies = cookies.cookiejar
        browser.open(f"{self.url}/accounts/sign-in/").close()
        self.submit_form(
            browser, "/accounts/sign-in/", username=account.name, password=account.password
        )
        return browser

    def submit_form(self, browser, action, /, **form):
        token = next(cookie.value for cookie in browser.cookies if cookie.name == "csrftoken")
        data = urllib.parse.urlencode({**form, "csrfmiddlewaretoken": token}).encode()
        with browser.open(self.url + action, data) as response:
            assert "/sign-in/" not in response.url

    def call_api(self, account, path, body=None, form=None):
        """GET, or POST a JSON ``body`` or a multipart ``form``, whose paths are sent as files."""
        headers, data = {"Authorization": f"Bearer {account.token}"}, None
        if body is not None:
            headers["Content-Type"], data = "application/json", json.dumps(body).encode()
        if form is not None:
            headers["Content-Type"], data = encode_multipart(form)
        status, content = self.send_request(f"/api/v1/{path}", data, headers)
        assert status < 300, (status, content)
        return json.loads(content)

    def wait_for_result(self, account, path):
        """Wait for the dataset, run or prediction at ``path`` to end, and return it."""

        def get_result():
            row = self.call_api(account, path)
            return row["status"] not in ("queued", "running") and row

        return wait_until(get_result, interval_seconds=0.25)

    def create_and_wait(self, account, collection, body=None, form=None):
        """Create a dataset, run or prediction, and return it once it is done."""
        created = self.call_api(account, collection, body, form)
        row = self.wait_for_result(account, f"{collection}/{created['id']}")
        assert row["status"] == "done", (row, self.read_log())
        return row


def encode_multipart(form):
    boundary, parts = os.urandom(16).hex(), []
    for name, value in form.items():
        is_file = isinstance(value, Path)
        disposition = f'form-data; name="{name}"' + (
            f'; filename="{value.name}"' if is_file else ""
        )
        head = f"--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n"
        parts += [head.encode(), value.read_bytes() if is_file else str(value).encode(), b"\r\n"]
    return f"multipart/form-data; boundary={boundary}", b"".join(
        parts
    ) + f"--{boundary}--\r\n".encode()
