"""Start-up steps that the commands share: migration, waiting and signal handlers."""

import signal
import sys
import tempfile
import threading
import time

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.backups.restore_journal import (
    list_legacy_staging_directories,
    recover_interrupted_restore,
)
from webapp.jobs import broker

_GARBAGE_COLLECTED_DIRECTORIES = ("cases", "datasets", "models", "tmp", "uploads")
_MIGRATION_LOCK = 0x7061_7463_68


def needs_migration() -> bool:
    """Return whether migrations are pending. Raise if the database is from a newer release."""
    executor = MigrationExecutor(connection)
    loader = executor.loader
    unknown = loader.applied_migrations.keys() - loader.disk_migrations.keys()
    if any(app in loader.migrated_apps for app, _ in unknown):
        raise PatchlensError(
            "This database was written by a newer release of Patchlens. Upgrade this "
            "installation, or restore a backup from before the upgrade."
        )
    return bool(executor.migration_plan(loader.graph.leaf_nodes()))


def has_stored_files() -> bool:
    """Return whether the data directory has files that garbage collection could delete."""
    staging_directories = list_legacy_staging_directories()
    return any(
        path not in staging_directories
        for name in _GARBAGE_COLLECTED_DIRECTORIES
        for path in settings.DATA_DIR.glob(f"{name}/*")
    )


def _has_users() -> bool:
    return User._meta.db_table in connection.introspection.table_names() and User.objects.exists()


def prepare_database() -> None:
    """Recover an interrupted restore, check that the files belong to the database, and migrate."""
    recover_interrupted_restore()
    if has_stored_files() and not _has_users():
        # Garbage collection would delete those files as orphans.
        raise PatchlensError(
            f"{settings.DATA_DIR} holds files that this database knows nothing of. Set "
            "DATABASE_URL to the database that belongs with it, or PATCHLENS_DATA_DIR to a new "
            "folder."
        )
    apply_migrations()


def apply_migrations() -> None:
    """Create the broker's tables and apply pending migrations."""
    broker.create_tables()
    if needs_migration():
        if connection.vendor == "postgresql":
            # Several containers may start at once. Closing the connection releases the lock.
            connection.cursor().execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        call_command("migrate", verbosity=0, skip_checks=True)
        connection.close()


def wait_for_database(timeout_seconds: float = 60) -> None:
    """Block until PostgreSQL accepts a connection. Raise after ``timeout_seconds``."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return connection.ensure_connection()
        except OperationalError:
            if connection.vendor == "sqlite" or time.monotonic() > deadline:
                raise
            time.sleep(1)


def wait_for_migration() -> None:
    wait_for_database()
    if needs_migration():
        print("Waiting for `patchlens web` to migrate the database.", flush=True)
        while needs_migration():
            time.sleep(1)


def configure_temporary_directory() -> None:
    """Point ``tempfile`` at the data directory, because buffered uploads hold patient data."""
    directory = settings.DATA_DIR / "tmp"
    directory.mkdir(exist_ok=True)
    tempfile.tempdir = str(directory)


def install_exit_handlers() -> None:
    """Raise SystemExit on SIGTERM and SIGHUP, so that `finally` blocks delete partial output."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # nohup ignores SIGHUP, and that must stay so.
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def create_stop_event() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop_event = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Set from another thread, as the interrupted one may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop_event.set).start())
    return stop_event
