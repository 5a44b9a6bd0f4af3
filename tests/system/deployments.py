"""Installations whose services are started separately, with the commands of docker-compose.yml."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import yaml

from tests.system.services import Postgres, Redis
from tests.system.sites import Site, is_alive

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text(encoding="utf-8"))["services"]
APPLICATION_SERVICES = ("web", "train", "predict", "supervisor")


class Deployment(Site):
    """On the embedded database and broker, unless ``start_production_deployment`` made it."""

    redis = postgres = None

    def __init__(self, directory, **environment):
        super().__init__(directory, **environment)
        self.service_processes = {}

    def map_to_host(self, text):
        """Replace the containers' addresses and directories in ``text`` with the test's own."""
        substitutions = {"0.0.0.0": "127.0.0.1", "8000": self.port}
        substitutions |= {"/data": self.data_dir, "/secrets": self.directory}
        if self.postgres:
            substitutions["postgres:5432"] = f"127.0.0.1:{self.postgres.port}"
            substitutions["redis:6379"] = f"127.0.0.1:{self.redis.port}"
        pattern = "|".join(re.escape(value) + r"\b" for value in substitutions)
        return re.sub(pattern, lambda match: str(substitutions[match[0]]), text)

    def start_service(self, service, **environment):
        program, *arguments = SERVICES[service]["command"]
        assert program == "patchlens"
        self.service_processes[service] = self.start_command(
            *map(self.map_to_host, arguments), **environment
        )
        return self.service_processes[service]

    def start_missing_services(self):
        self.started_processes = [
            process for process in self.started_processes if is_alive(process)
        ]
        for service in APPLICATION_SERVICES:
            if self.service_processes.get(service) not in self.started_processes:
                self.start_service(service)
        self.wait_until_healthy()

    def run_as_in_container(self, command):
        """Run a service's command or health check, and return its status."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**self.environment, "PATH": path, "no_proxy": "*"}
        return subprocess.call(
            list(map(self.map_to_host, command)), env=environment, cwd=self.directory
        )

    def execute_query(self, sql):
        if not self.postgres:
            with (
                closing(sqlite3.connect(self.data_dir / "patchlens.sqlite3", timeout=2)) as file,
                file,
            ):
                return file.execute(sql).fetchall()
        return self.postgres.execute_query(sql)

    def can_lock_jobs(self):
        if self.postgres:
            free = self.execute_query("SELECT id FROM jobs_job FOR UPDATE SKIP LOCKED")
            return len(free) == len(self.execute_query("SELECT id FROM jobs_job"))
        try:
            self.execute_query("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
        return True


def expand_default(value):
    """Expand ``${NAME:-default}`` as compose does without a .env file."""
    return re.sub(r"\$\{\w+:-(.*)\}", r"\1", value)


@contextmanager
def start_production_deployment(directory, **environment):
    """A deployment with the compose file's settings, on real Redis and PostgreSQL."""
    with ExitStack() as stack:
        site = Deployment(directory)
        assert site.run_as_in_container(SERVICES["secrets"]["command"]) == 0
        database = SERVICES["postgres"]["environment"]
        password = Path(site.map_to_host(database["POSTGRES_PASSWORD_FILE"])).read_text().strip()
        site.redis = stack.enter_context(Redis(SERVICES["redis"]["command"]))
        site.postgres = stack.enter_context(Postgres(database["POSTGRES_USER"], password))
        for name, value in SERVICES["web"]["environment"].items():
            site.environment[name] = site.map_to_host(expand_default(value))
        site.environment.update(environment)
        yield stack.enter_context(site)


DEPLOYMENT_FACTORIES = {"embedded": Deployment, "production": start_production_deployment}
