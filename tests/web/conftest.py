"""Django is set up here, not in pyproject.toml, so that the core's tests never load it."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress

import django
import pytest
from django.conf import settings as django_settings

from tests.memoization import memoize_run_functions  # noqa: F401


def set_up_django():
    """Load the settings as a new install would, whatever site this shell is configured for."""
    directory = tempfile.mkdtemp(prefix="patchlens-tests-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PATCHLENS_", "DATABASE_URL", "REDIS_URL")):
                patch.delenv(name)
        patch.setenv("DJANGO_SETTINGS_MODULE", "webapp.settings")
        patch.setenv("PATCHLENS_DATA_DIR", directory)
        patch.setenv("DATABASE_URL", os.environ.get("TEST_DATABASE_URL", ""))
        patch.setenv("REDIS_URL", "memory://")
        django.setup()
    django_settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    django_settings.WHITENOISE_AUTOREFRESH = True  # or each client would scan the static files


set_up_django()


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    """Transactional tests empty every table, which the audit log's trigger forbids on SQLite."""
    from django.core.management.commands import flush
    from django.db import connection

    handle = flush.Command.handle

    def flush_without_trigger(command, **options):
        with connection.cursor() as cursor:
            cursor.execute("SELECT sql FROM sqlite_master WHERE name = 'audit_event_no_delete'")
            (trigger,) = cursor.fetchone()
            cursor.execute("DROP TRIGGER audit_event_no_delete")
            handle(command, **options)
            cursor.execute(trigger)

    with pytest.MonkeyPatch.context() as patch:
        if connection.vendor == "sqlite":
            patch.setattr(flush.Command, "handle", flush_without_trigger)
        yield


@pytest.fixture(autouse=True)
def data_dir(db, settings, tmp_path):
    """Every test has the database, and an empty data directory of its own."""
    settings.DATA_DIR = tmp_path / "data"
    settings.DATA_DIR.mkdir()
    return settings.DATA_DIR


@pytest.fixture
def password():
    return "plum-orbit-lantern"


@pytest.fixture
def researcher(django_user_model, password):
    return django_user_model.objects.create_user("researcher", "researcher", password)


@pytest.fixture
def other_researcher(django_user_model, password):
    return django_user_model.objects.create_user("other-researcher", "researcher", password)


@pytest.fixture
def clinician(django_user_model, password):
    return django_user_model.objects.create_user("clinician", "clinician", password)


@pytest.fixture
def admin(django_user_model, password):
    return django_user_model.objects.create_user("admin", "admin", password)


@pytest.fixture
def client_for():
    """``client_for(user)`` is a test client, signed in."""
    from django.test import Client

    def create_client(user):
        client = Client()
        client.force_login(user)
        return client

    return create_client


@pytest.fixture
def run_jobs(django_capture_on_commit_callbacks, monkeypatch):
    """``run_jobs()`` runs the tasks of ready steps in this process, all or ``limit`` of them.

    A ``PatchlensError`` fails its job, as in a worker. Any other exception fails the test.
    """
    from classifier_core.errors import PatchlensError
    from webapp.celery import app
    from webapp.jobs import dispatch, runner
    from webapp.jobs.kinds import get_job_kinds

    def describe_failure(error, step):
        if isinstance(error, PatchlensError):
            return str(error)
        raise error

    monkeypatch.setattr(runner, "describe_failure", describe_failure)

    def run_steps(limit=None):
        app.loader.import_default_modules()
        count = 0
        while count != limit:
            steps = (dispatch.filter_ready_steps(q).first() for q in ("predict", "import", "train"))
            if (step := next(filter(None, steps), None)) is None:
                break
            task = app.tasks[get_job_kinds()[step.job.kind].get_task_name(step.name)]
            with django_capture_on_commit_callbacks(execute=True), suppress(runner.TaskFailedError):
                task(step_id=step.pk)
            count += 1
        return count

    return run_steps


@pytest.fixture
def dataset(client, run_jobs):
    from tests.web.dataset_helpers import import_dataset

    return import_dataset(client, run_jobs)
