"""Beat's log while the broker refuses messages."""

from unittest.mock import Mock

from webapp.celery import app
from webapp.launcher import beat_scheduler


def test_each_broker_outage_is_logged_once(monkeypatch):
    app.loader.import_default_modules()
    scheduler = beat_scheduler.QuietScheduler(app)
    entry = scheduler.schedule["erase_deleted_data"]
    send = Mock(side_effect=[OSError, OSError, OSError, None, OSError])
    monkeypatch.setattr(app.tasks[entry.task], "apply_async", send)
    monkeypatch.setattr(beat_scheduler, "logger", logger := Mock())
    warning_counts = []
    for _ in range(5):
        scheduler.apply_entry(entry)
        warning_counts.append(logger.warning.call_count)
    assert warning_counts == [1, 1, 1, 1, 2]
