"""The wait of `patchlens up` for its processes."""

from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

from django.db.models import F

from webapp.jobs.models import Worker
from webapp.jobs.runner import register_worker
from webapp.launcher import child, processes
from webapp.launcher.management.commands import up


def test_startup_completes_if_a_worker_exits_as_idle_first(monkeypatch, capsys):
    def spawn_command(*arguments):
        if "import" in arguments:
            return Mock(poll=lambda: processes.IDLE_EXIT_STATUS)
        if "--name" in arguments:
            register_worker(arguments[-1], arguments[1])
        return Mock(poll=lambda: None)

    stop_event = SimpleNamespace(wait=Mock(side_effect=[False, True]), set=Mock())
    monkeypatch.setattr(child, "spawn_command", spawn_command)
    monkeypatch.setattr(up, "site_address", Mock())
    monkeypatch.setattr(up, "startup", Mock(create_stop_event=lambda: stop_event))
    for name in ("start_supervisor", "stop_children", "scrubbing", "_is_listening"):
        monkeypatch.setattr(up, name, Mock())
    up.Command().run_site("127.0.0.1", 8000)
    assert "Press Ctrl-C" in capsys.readouterr().out
    assert Worker.objects.filter_alive().count() == 3


def test_a_slowly_starting_worker_stays_registered_until_its_first_heartbeat(monkeypatch):
    clock = SimpleNamespace(monotonic=Mock(return_value=1))
    process = Mock(poll=Mock(return_value=processes.IDLE_EXIT_STATUS))
    register = Mock(wraps=register_worker)
    monkeypatch.setattr(processes, "time", clock)
    monkeypatch.setattr(processes, "has_demand", lambda queue: True)
    monkeypatch.setattr(processes, "register_worker", register)
    monkeypatch.setattr(child, "spawn_command", lambda *arguments: process)
    worker = processes.OnDemandWorker("import")

    def is_registered_by_parent(seconds):
        register.reset_mock()
        clock.monotonic.return_value = seconds
        worker.restart_if_dead()
        return register.called

    assert is_registered_by_parent(2)
    process.poll.return_value = None
    assert is_registered_by_parent(60)
    assert is_registered_by_parent(120)
    Worker.objects.update(heartbeat=F("heartbeat") + timedelta(seconds=1))
    assert not is_registered_by_parent(130)
    assert not is_registered_by_parent(140)
