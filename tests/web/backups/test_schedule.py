"""Scheduled backups, rotation, encryption and verification."""

import errno
import io
import zipfile
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pyrage
import pytest
from django.core.management import call_command
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.audit.services import record_event
from webapp.backups import archive_format, encryption, history
from webapp.backups.services import creation
from webapp.integrations import BackupSchedule, read_backup_public_keys
from webapp.launcher import backup_scheduler
from webapp.uploads.models import Upload


@pytest.fixture(autouse=True)
def directory(settings, tmp_path, data_dir, admin, monkeypatch):
    # The test's transaction is the snapshot. tests/system covers the real one.
    monkeypatch.setattr(creation, "_lock_database", nullcontext)
    monkeypatch.setattr(creation, "_start_snapshot", lambda: None)
    monkeypatch.setattr(creation, "closing", nullcontext)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (data_dir / "secret.key").write_text("the-site-secret")
    settings.BACKUP_SCHEDULE = BackupSchedule(tmp_path / "backups", timedelta(hours=24), 2)
    settings.BACKUP_SCHEDULE.directory.mkdir()
    return settings.BACKUP_SCHEDULE.directory


@pytest.fixture(autouse=True)
def advance_clock(monkeypatch):
    times = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: times[-1] + timedelta(minutes=10))
    return lambda **duration: times.append(times[-1] + timedelta(**duration))


def run_backup(*arguments):
    output = io.StringIO()
    call_command("backup", *map(str, arguments), stdout=output)
    return output.getvalue()


def test_rotation_keeps_the_newest_good_backups(directory, admin, client_for, advance_clock):
    names = ["monday.zip", "patchlens-20200101T000000Z.zip", "patchlens-20200102T000000Z.zip.age"]
    for name in names:
        (directory / name).touch()
    upload = Upload.objects.create(owner=admin, size=1, received=1)  # its file is missing
    for _ in range(2):
        advance_clock(seconds=1)
        with pytest.raises(PatchlensError, match="incomplete"):
            run_backup("--scheduled")
    *earlier_paths, incomplete_path = sorted(directory.iterdir())
    assert [path.name for path in earlier_paths] == names
    with pytest.raises(PatchlensError, match=f"{upload.pk.hex} is missing"):
        run_backup(incomplete_path, "--verify")
    assert "incomplete" in admin.notifications.get().text
    assert "no good backup" in client_for(admin).get("/manage/").text

    upload.delete()
    run_backup("--scheduled")
    *earlier_paths, new_path = sorted(directory.iterdir())
    assert [path.name for path in earlier_paths] == [names[0], names[2]]
    assert "is intact" in run_backup(new_path, "--verify")
    assert "Last good backup" in client_for(admin).get("/manage/").text

    new_path.write_bytes(new_path.read_bytes().replace(b"the-site-secret", b"another-content"))
    with pytest.raises(PatchlensError, match=r"secret\.key' fails its checksum"):
        run_backup(new_path, "--verify")


def test_an_encrypted_backup_opens_only_whole_and_with_its_key(settings, directory, tmp_path):
    key_path, other_key_path = tmp_path / "key", tmp_path / "other-key"
    settings.BACKUP_PUBLIC_KEYS = [run_backup(key_path, "--generate-key").split("=")[-1].strip()]
    run_backup(other_key_path, "--generate-key")
    run_backup("--scheduled")
    (path,) = directory.glob("*.zip.age")
    content = path.read_bytes()
    assert b"the-site-secret" not in content
    identity = pyrage.x25519.Identity.from_str(key_path.read_text().split()[-1])
    assert zipfile.ZipFile(io.BytesIO(pyrage.decrypt(content, [identity]))).testzip() is None
    archive_format.extract_backup(path, tmp_path, key_path)
    assert (tmp_path / "files/secret.key").read_text() == "the-site-secret"

    with pytest.raises(PatchlensError, match="is encrypted"):
        run_backup(path, "--verify")
    for key, damaged in [(other_key_path, content), (key_path, content[:-1])]:
        path.write_bytes(damaged)
        with pytest.raises(PatchlensError, match="cannot be decrypted"):
            run_backup(path, "--verify", "--key", key)


@pytest.mark.parametrize("size", [10, 10**6])
def test_a_full_disk_fails_the_encryption(size):
    def write_block(block):
        raise OSError(errno.ENOSPC, "No space left on device")

    file, key = SimpleNamespace(write=write_block), pyrage.x25519.Identity.generate().to_public()
    with (
        pytest.raises(OSError, match="No space left"),
        encryption.open_encrypting_stream(file, [str(key)]) as stream,
    ):
        stream.write(bytes(size))


def test_a_failure_is_reported_and_writes_nothing(settings, directory, admin, client_for):
    settings.BACKUP_PUBLIC_KEYS = ["age1" + "q" * 58]
    with pytest.raises(PatchlensError, match="fails its checksum"):
        run_backup("--scheduled")
    directory.rmdir()
    with pytest.raises(PatchlensError, match="could not be written"):
        run_backup("--scheduled")
    assert admin.notifications.get().text.startswith("A scheduled backup failed.")
    assert "failed. <a" in client_for(admin).get("/manage/").text


def test_a_private_key_is_refused_as_a_setting_without_quoting_it(monkeypatch):
    monkeypatch.setenv("PATCHLENS_BACKUP_PUBLIC_KEYS", str(pyrage.x25519.Identity.generate()))
    with pytest.raises(PatchlensError, match="must hold age public keys") as raised:
        read_backup_public_keys()
    assert "SECRET" not in str(raised.value)


def test_the_scheduler_runs_one_backup_at_a_time_and_retries(admin, monkeypatch, advance_clock):
    process, commands = SimpleNamespace(returncode=None), []
    process.poll = lambda: process.returncode
    monkeypatch.setattr(
        backup_scheduler.child,
        "spawn_command",
        lambda *command: commands.append(command) or process,
    )
    scheduler = backup_scheduler.BackupScheduler()

    def count_starts(**duration):
        advance_clock(**duration)
        commands.clear()
        scheduler.start_if_due()
        return len(commands)

    record_event(admin, "user.created")
    assert [count_starts(), count_starts()] == [1, 0]
    process.returncode = -9
    assert [count_starts(), count_starts(minutes=30), count_starts(minutes=30)] == [0, 0, 1]
    assert "status -9" in admin.notifications.get().text
    record_event(None, history.WRITTEN, scheduled=True)
    process.returncode = 0
    assert [count_starts(hours=20), count_starts(hours=4)] == [0, 1]
