"""The backup and restore commands, on a copy of what release 0.1.0 stored."""

import json
import os
import shutil
import signal
import sqlite3
import sys
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.system.deployments import Deployment
from tests.system.services import Postgres

pytestmark = pytest.mark.server

RELEASE = Path(__file__).parent / "releases/0.1.0"
NAME = "zebulon-quux"
#: Runs a command that signals its own process when it calls a function.
INTERRUPTING_SCRIPT = """
import importlib, os, sys, django
from webapp.cli import main
os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
django.setup()
module, _, function = sys.argv[1].rpartition(".")
send_signal = lambda *_: os.kill(os.getpid(), int(sys.argv[2]))
setattr(importlib.import_module(module), function, send_signal)
sys.exit(main(sys.argv[3:]))
"""
#: Events of release 0.1.0, and the detail that each must have after the upgrade.
OLD_EVENTS = [
    ("model.approved", "model version 40", f"{NAME} v1", ""),
    ("case.submitted", "case 50", f"{NAME} v1", "version: model version 40"),
    ("batch.submitted", "batch 60", f"{NAME} v2", ""),
    ("model.target_error_changed", "model version 40", f"{NAME} v1: 5.0%", "target error: 5.0%"),
    ("model.described", "named model 30", f"{NAME} is now {NAME}-2", ""),
    ("token.revoked", "token 1", f"{NAME}, of admin-1", "owner: admin-1"),
    ("model.tested", "model version 40", "dataset 1", "dataset 1"),
]
EVENT_TIME = "2026-01-01 00:00:00+00:00"


@pytest.fixture
def create_site(tmp_path):
    """``create_site(name, database)`` returns an empty, stopped installation."""
    with ExitStack() as stack:

        def create_deployment(name, database="sqlite"):
            site = stack.enter_context(Deployment(tmp_path / name))
            if database == "postgresql":
                site.postgres = stack.enter_context(Postgres())
                site.environment["DATABASE_URL"] = site.postgres.url
            return site

        yield create_deployment


each_database = pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgresql", marks=pytest.mark.services)]
)


def run_interrupted(site, function, signal_number, *arguments):
    command = site.command
    site.command = [sys.executable, "-P", "-c", INTERRUPTING_SCRIPT, function, f"{signal_number:d}"]
    result = site.run_command(*arguments, check=False)
    site.command = command
    assert result.returncode in (-signal_number, 128 + signal_number), result.stderr


def write_old_backup(path, replacements):
    """Copy the released backup, with OLD_EVENTS and `replacements` (None omits a member)."""
    with zipfile.ZipFile(RELEASE / "backup.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for key, (action, subject, detail, _) in enumerate(OLD_EVENTS, 100):
        row = {"id": key, "time": EVENT_TIME, "username": "", "action": action}
        line = json.dumps(["audit.Event", {**row, "subject": subject, "detail": detail}])
        members["database.jsonl"] += f"{line}\n".encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | replacements).items():
            if content is not None:
                archive.writestr(name, content)
    return path


def read_last_id(site, table):
    if site.postgres:
        return site.execute_query(f"SELECT last_value FROM {table}_id_seq")[0][0]
    return site.execute_query(f"SELECT seq FROM sqlite_sequence WHERE name = '{table}'")[0][0]


def assert_old_events_are_redacted(site):
    details = site.execute_query("SELECT detail FROM audit_event WHERE id >= 100 ORDER BY id")
    assert [detail for (detail,) in details[: len(OLD_EVENTS)]] == [row[3] for row in OLD_EVENTS]
    assert not any(NAME.encode() in path.read_bytes() for path in site.data_dir.glob("*sqlite3*"))
    with pytest.raises(Exception, match="append-only"):
        site.execute_query("UPDATE audit_event SET detail = ''")


@each_database
def test_a_restore_reuses_no_id_and_keeps_no_orphan_or_name(create_site, tmp_path, database):
    site = create_site("first", database)
    site.run_command(
        "restore", write_old_backup(tmp_path / "old.zip", {"files/cases/0/70.pixels": b"x"})
    )
    assert not (site.data_dir / "cases/0/70.pixels").exists()
    assert_old_events_are_redacted(site)

    (site.data_dir / "cases/0/65.pixels").write_bytes(b"x")
    site.run_command("backup", tmp_path / "new.zip")
    with zipfile.ZipFile(tmp_path / "new.zip") as archive:
        assert "files/cases/0/65.pixels" not in archive.namelist()
    second_site = create_site("second")
    second_site.run_command("restore", tmp_path / "new.zip")
    expected_ids = {"predictions_case": 70, "predictions_batch": 60, "registry_modelversion": 40}
    for restored_site in (site, second_site):
        assert {table: read_last_id(restored_site, table) for table in expected_ids} == expected_ids


def test_an_upgrade_reuses_no_id_and_keeps_no_name(create_site):
    site = create_site("site")
    shutil.unpack_archive(RELEASE / "data-folder.zip", site.data_dir)
    with closing(sqlite3.connect(site.data_dir / "patchlens.sqlite3")) as database, database:
        database.execute("UPDATE sqlite_sequence SET seq = 500 WHERE name = 'predictions_case'")
        database.executemany(
            "INSERT INTO audit_event (id, time, username, action, subject, detail) "
            "VALUES (?, ?, '', ?, ?, ?)",
            [(key, EVENT_TIME, *row[:3]) for key, row in enumerate(OLD_EVENTS, 100)],
        )
    site.run_command("migrate")
    assert read_last_id(site, "predictions_case") == 500
    assert read_last_id(site, "registry_modelversion") == 40
    assert_old_events_are_redacted(site)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@each_database
def test_a_killed_restore_does_not_block_the_next(create_site, database):
    site = create_site("site", database)
    site.run_command("migrate")
    for function in (
        "webapp.backups.rows.migrate_to",  # extracted
        "webapp.backups.sequences.infer_high_water_marks",  # files moved, rows not committed
        "webapp.backups.startup.apply_migrations",  # committed
    ):
        run_interrupted(site, function, signal.SIGKILL, "restore", RELEASE / "backup.zip")
    assert "Restored" in site.run_command("restore", RELEASE / "backup.zip")
    assert site.execute_query("SELECT id FROM predictions_case") == [(1,)]
    assert not list(site.data_dir.glob("restore-*"))
    assert "not empty" in site.run_command("restore", RELEASE / "backup.zip", check=False).stderr


def test_a_restore_that_is_terminated_before_its_commit_leaves_no_file(create_site):
    site = create_site("site")
    function = "webapp.backups.sequences.infer_high_water_marks"
    run_interrupted(site, function, signal.SIGTERM, "restore", RELEASE / "backup.zip")
    assert [path for path in site.data_dir.iterdir() if path.is_dir()] == []
    assert site.execute_query("SELECT id FROM accounts_user") == []


def test_an_interrupted_backup_leaves_no_file(create_site, tmp_path):
    site, directory = create_site("site"), tmp_path / "backups"
    site.run_command("restore", RELEASE / "backup.zip")
    directory.mkdir()
    arguments = ("backup", directory / "backup.zip")
    run_interrupted(
        site, "webapp.backups.services.integrity.find_problems", signal.SIGTERM, *arguments
    )
    assert [*directory.iterdir(), *site.data_dir.glob("tmp/*")] == []
    try:
        os.close(os.open(directory, os.O_TMPFILE | os.O_RDWR))
    except (AttributeError, OSError):
        return  # only an unnamed file is deleted after SIGKILL
    run_interrupted(
        site, "webapp.backups.services.integrity.find_problems", signal.SIGKILL, *arguments
    )
    assert list(directory.iterdir()) == []


def test_missing_and_corrupt_files_are_named(create_site, tmp_path):
    site = create_site("site")
    incomplete_backup = write_old_backup(tmp_path / "old.zip", {"files/models/1.zip": None})
    result = site.run_command("restore", incomplete_backup, check=False)
    assert (result.returncode, "models/1.zip is missing" in result.stderr) == (1, True)

    expected_lines = {"models/1.zip is missing"}
    for pattern in ("cases/0/1.pixels", "datasets/1/pixels/*.pack", "datasets/1/**/model.zip"):
        (path,) = site.data_dir.glob(pattern)
        content = path.read_bytes()
        path.write_bytes(content[:1000] + bytes(400) + content[1400:])
        expected_lines.add(f"{path.relative_to(site.data_dir).as_posix()} is damaged")
    (path,) = site.data_dir.glob("datasets/1/revisions/*/dataset.json")
    path.unlink()
    expected_lines.add(f"{path.relative_to(site.data_dir).as_posix()} is missing")
    result = site.run_command("backup", tmp_path / "new.zip", check=False)
    assert result.returncode == 1
    assert expected_lines <= {line.strip() for line in result.stderr.splitlines()}
    assert zipfile.is_zipfile(tmp_path / "new.zip")


def test_a_missing_pack_is_reported(create_site, tmp_path):
    pack_name = "files/datasets/1/pixels/1-20270102161828.pack"
    incomplete_backup = write_old_backup(tmp_path / "old.zip", {pack_name: None})
    result = create_site("site").run_command("restore", incomplete_backup, check=False)
    assert (result.returncode, "datasets/1/pixels is damaged" in result.stderr) == (1, True)


def test_a_killed_restore_of_release_0_1_0_does_not_block_the_next(create_site):
    site = create_site("site")
    staging_directory = site.data_dir / "tmp/tmpk3x_9a0q"
    with zipfile.ZipFile(RELEASE / "backup.zip") as archive:
        archive.extractall(staging_directory, ["files/secret.key", "files/models/1.zip"])
    (user_file := site.data_dir / "tmp/notes.txt").touch()
    assert "not empty" in site.run_command("restore", RELEASE / "backup.zip", check=False).stderr
    user_file.unlink()
    assert "Restored" in site.run_command("restore", RELEASE / "backup.zip")
    assert not staging_directory.exists()


def test_disabled_downloads_stay_disabled_after_a_restore(create_site, tmp_path):
    source, target = create_site("source"), create_site("target")
    source_marker, target_marker = (
        Path(site.environment["PATCHLENS_DATA_DIR"], "backbones/downloads-disabled")
        for site in (source, target)
    )
    source.run_command("restore", RELEASE / "backup.zip")
    assert not source_marker.exists()
    source.run_command("backbone", "--no-allow-downloads")
    source.run_command("backup", tmp_path / "backup.zip")
    # Weights that were installed before the restore must not block it.
    installed_directory = target_marker.with_name("0" * 64)
    installed_directory.mkdir(parents=True)
    target.run_command("restore", tmp_path / "backup.zip")
    assert target_marker.exists()
    assert installed_directory.exists()
