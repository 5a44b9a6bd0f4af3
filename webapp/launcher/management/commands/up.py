from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from django.conf import settings
from django.core.management import BaseCommand

from classifier_core.errors import PatchlensError
from webapp import storage
from webapp.accounts import site_address
from webapp.backups import startup
from webapp.jobs import disk, scrubbing
from webapp.jobs.models import Queue, Worker
from webapp.launcher.consumer import start_supervisor
from webapp.launcher.processes import (
    POLL_INTERVAL_SECONDS,
    ChildProcess,
    OnDemandWorker,
    stop_children,
)


class Command(BaseCommand):
    help = "Start the site, a worker for each queue, and the supervisor. Ctrl-C stops them all."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        site_address.add_address_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        host, port = site_address.resolve_listen_address(options["host"], options["port"])
        with _lock_data_directory():
            self.run_site(host, port)

    def run_site(self, host: str, port: int) -> None:
        site_address.create_listener(host, port).close()
        site_address.record_port(port)
        startup.prepare_database()
        stop_event = startup.create_stop_event()
        children = [ChildProcess("web", "--prepared", "--host", host, "--port", str(port))]
        try:
            children += [
                ChildProcess("worker", Queue.PREDICT),
                OnDemandWorker(Queue.TRAIN, "--compile"),
                OnDemandWorker(Queue.IMPORT),
            ]
            start_supervisor(stop_event)
            while not _is_ready(children, host, port):
                if stop_event.wait(0.1):
                    return
                # A worker can exit as idle while another still starts. Keep it registered.
                for child_process in filter(ChildProcess.is_idle, children):
                    child_process.restart_if_dead()
            for child_process in children:
                child_process.unresponsive_seconds = 0
            if disk.is_full():
                self.stderr.write(
                    f"The disk of {settings.DATA_DIR} is full. New work is refused until you free "
                    "some space."
                )
            print(f"{site_address.format_startup_message()}\n\nPress Ctrl-C to stop.", flush=True)
            while not stop_event.wait(POLL_INTERVAL_SECONDS):
                for child_process in children:
                    child_process.restart_if_dead()
        finally:
            stop_event.set()
            stop_children(children)
            scrubbing.run_pending_scrub()


@contextmanager
def _lock_data_directory() -> Iterator[None]:
    """Hold a lock for the block. Raise if another ``up`` holds it."""
    # Backups omit the cache directory.
    path = settings.DATA_DIR / "cache" / "up.lock"
    path.parent.mkdir(exist_ok=True)
    with storage.acquire_lock(path) as is_acquired:
        if not is_acquired:
            raise PatchlensError(
                f"Patchlens is already running at {site_address.get_origin()}, with the data in "
                f"{settings.DATA_DIR}. Open that address, or stop it first."
            )
        yield


def _is_listening(process_id: int, port: int) -> bool:
    """Ask the process tree for its sockets: a connection could reach any program on ``port``."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process_id)
        return any(
            socket.status == psutil.CONN_LISTEN and socket.laddr.port == port
            for process in (parent, *parent.children(recursive=True))
            for socket in process.net_connections("tcp")
        )
    return False


def _is_ready(children: list[ChildProcess], host: str, port: int) -> bool:
    web_process = children[0].process
    assert web_process is not None
    if web_process.poll() is not None:
        # Raises if another program has taken the port since the first check.
        site_address.create_listener(host, port).close()
    if any(child_process.has_died() for child_process in children):
        raise PatchlensError("A process of the site could not start. Its reason is above.")
    if not _is_listening(web_process.pid, port):
        return False
    workers = [child_process.worker_name for child_process in children if child_process.worker_name]
    # On a full disk a worker cannot write its registration, so the wait would never end.
    return Worker.objects.filter(name__in=workers).count() == len(workers) or disk.is_full()
