"""Private Redis and PostgreSQL servers on loopback, from the programs on this machine."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.system.sites import find_free_port, wait_until


def find_program(name, *directories):
    """The path of an installed program; skips the test if there is none."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, directories)])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


class Redis:
    def __init__(self, command=("redis-server", "--save", "")):
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.command = [find_program(command[0]), *command[1:], "--bind", "127.0.0.1"]

    def __enter__(self):
        self.start_server()
        return self

    def __exit__(self, *_):
        self.kill_server()

    def start_server(self):
        command = [*self.command, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))

    def kill_server(self):
        self.process.kill()
        self.process.wait()


class Postgres:
    """A cluster like the official image's: one user with a password, and a database of its name."""

    def __init__(self, user="patchlens", password="for-this-test-only"):
        self.connection = None
        self.driver = pytest.importorskip("psycopg", reason="the postgres extra is not installed")
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = Path(find_program("pg_ctl", *debian)).resolve().parent
        self.user, self.password, self.port = user, password, find_free_port()
        self.url = f"postgres://{user}:{password}@127.0.0.1:{self.port}/{user}"

    def __enter__(self):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's directories.
        self.directory = Path(tempfile.mkdtemp(prefix="patchlens-postgres-"))
        self.system_user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        (self.directory / "password").write_text(self.password)
        if self.system_user:
            shutil.chown(self.directory, self.system_user)
        self._run_program(
            *("initdb", "-D", "cluster", "-U", self.user, "--pwfile", "password"),
            *("--auth", "scram-sha-256", "--encoding", "UTF8", "--no-sync"),
        )
        self.start_server()
        self._run_program(
            "createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", self.user, self.user
        )
        return self

    def __exit__(self, *_):
        with suppress(subprocess.CalledProcessError):
            self.kill_server()
        shutil.rmtree(self.directory)

    def _run_program(self, name, *arguments):
        subprocess.run(
            [self.programs / name, *arguments],
            cwd=self.directory,
            user=self.system_user,
            env={"PGPASSWORD": self.password, "LC_ALL": "C"},
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def start_server(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run_program("pg_ctl", "start", "-D", "cluster", "-l", "log", "-o", options)

    def execute_query(self, sql):
        self.connection = self.connection or self.driver.connect(self.url, autocommit=True)
        return self.connection.execute(sql).fetchall()

    def kill_server(self):
        self.connection = self.connection and self.connection.close()
        self._run_program("pg_ctl", "stop", "-D", "cluster", "-m", "immediate")
