import json
import random
import zipfile

import pytest

from classifier_core.errors import PatchlensError
from webapp.backups import archive_format, private_file

MEMBERS = {
    "database.jsonl": b'["accounts.User", {"id": "1"}]\n' * 5,
    "files/secret.key": b"secret",
    "files/cases/0/1.pixels": bytes(range(64)),
    "files/models/1.zip": b"model",
}


def write_backup(path, format_number, replacements=None):
    """Write MEMBERS with `replacements` (None omits a member) under the originals' manifest."""
    with zipfile.ZipFile(path, "w") as archive:
        checksums = {
            name: archive_format.write_member(archive, name, [content])
            for name, content in MEMBERS.items()
        }
    manifest = {"format": format_number, "schema": {}}
    if format_number == 2:
        manifest["checksums"] = checksums
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("patchlens-backup.json", json.dumps(manifest))
        for name, content in (MEMBERS | (replacements or {})).items():
            if content is not None:
                archive.writestr(name, content)
    return path


@pytest.mark.parametrize("format_number", [1, 2])
def test_damage_is_refused_or_changes_nothing(tmp_path, monkeypatch, format_number):
    monkeypatch.setattr(archive_format.os, "fsync", lambda descriptor: None)
    path = write_backup(tmp_path / "backup.zip", format_number)
    content, generator = path.read_bytes(), random.Random(0)
    messages = []
    for offset in range(0, len(content), 3):
        flipped = bytearray(content)
        flipped[offset] ^= 1 << generator.randrange(8)
        zeroed = content[:offset] + bytes(20) + content[offset + 20 :]
        for index, damaged in enumerate([flipped, zeroed, content[:offset]]):
            path.write_bytes(damaged)
            output_directory = tmp_path / f"{offset}-{index}"
            try:
                archive_format.extract_backup(path, output_directory)
            except PatchlensError as error:
                messages.append(str(error))
            else:
                assert {name: (output_directory / name).read_bytes() for name in MEMBERS} == MEMBERS
    assert all("backup.zip is damaged" in message for message in messages)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("files/models/1.zip", None),
        ("files/models/1.zip", b"another model"),
        ("database.jsonl", MEMBERS["database.jsonl"][:31]),
        ("files/models/2.zip", b"unlisted"),
    ],
)
def test_a_valid_zip_with_a_changed_member_is_refused_by_name(tmp_path, name, content):
    path = write_backup(tmp_path / "backup.zip", 2, {name: content})
    with pytest.raises(PatchlensError, match=name):
        archive_format.extract_backup(path, tmp_path / "output")


def test_a_member_outside_the_data_directory_is_refused(tmp_path):
    path = write_backup(tmp_path / "backup.zip", 1, {"files/../../outside": b"content"})
    with pytest.raises(PatchlensError, match="does not belong"):
        archive_format.extract_backup(path, tmp_path / "output")


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_private_file_exists_only_if_it_was_completed(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.delattr(private_file.os, "O_TMPFILE", raising=False)
    directory = tmp_path / "backups"
    directory.mkdir()
    with pytest.raises(SystemExit), private_file.create_private_file(directory / "first.zip"):
        raise SystemExit
    with private_file.create_private_file(directory / "second.zip") as file:
        file.write(b"content")
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == {
        "second.zip": b"content"
    }
