import json
import zipfile

import pytest

from tests.system.services import Postgres
from tests.system.shared_site import DIRECTORY_NAME
from tests.system.sites import Site

pytestmark = pytest.mark.server


def read_backup(backup):
    with zipfile.ZipFile(backup) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    del files["patchlens-backup.json"]  # it has the checksum of the rows, which gain events
    rows = list(map(json.loads, files.pop("database.jsonl").splitlines()))
    return files, [row for row in rows if not row[1].get("action", "").startswith("backup.")]


@pytest.fixture(scope="module")
def site_backup(site, trained_model, example, tmp_path_factory):
    """A backup of the running site, and the dataset, run, experiment and case that it holds."""
    user, dataset, run = trained_model.user, trained_model.dataset, trained_model.run
    case = site.create_and_wait(
        user, "predictions", form={"model": run["model"], "image": example.image}
    )
    request = {"dataset": dataset["id"], "seeds": 1, "settings": {"folds": 2, "paper_folds": 2}}
    experiment = site.create_and_wait(user, "experiments", request)
    file = tmp_path_factory.mktemp("backup") / "backup.zip"
    site.run_command("backup", file)
    rows = {"datasets": dataset, "runs": run, "experiments": experiment, "predictions": case}
    return file, user, rows


def test_a_restored_site_has_everything_and_keeps_working(site_backup, new_site, example):
    file, user, rows = site_backup
    new_site.run_command("restore", file)
    new_site.start_site()
    for collection, row in rows.items():
        assert new_site.call_api(user, f"{collection}/{row['id']}") == row
    form = {"model": rows["runs"]["model"], "image": example.image}
    repeated_case = new_site.create_and_wait(user, "predictions", form=form)
    assert repeated_case["probabilities"] == rows["predictions"]["probabilities"]
    settings = {"dataset": rows["datasets"]["id"], "folds": 4, "paper_folds": 2}
    rerun = new_site.create_and_wait(user, "runs", settings)
    assert rerun["report"]["validation"] == rows["runs"]["report"]["validation"]

    result = new_site.run_command("restore", file, check=False)
    assert (result.returncode, "not empty" in result.stderr) == (1, True)


@pytest.mark.services
def test_a_backup_moves_from_sqlite_to_postgresql_unchanged(site_backup, tmp_path):
    with Postgres() as postgres, Site(tmp_path, DATABASE_URL=postgres.url) as site:
        site.run_command("restore", site_backup[0])
        site.run_command("backup", tmp_path / "again.zip")
        site.add_user("clinician")  # its id must not collide with a restored one
    assert read_backup(tmp_path / "again.zip") == read_backup(site_backup[0])


def test_a_damaged_backup_is_refused_and_leaves_the_installation_empty(site_backup, tmp_path):
    damaged = bytearray(site_backup[0].read_bytes())
    with zipfile.ZipFile(site_backup[0]) as archive:
        rows = archive.getinfo("database.jsonl")
    damaged[rows.header_offset + rows.compress_size - 20] ^= 0xFF
    (tmp_path / "damaged.zip").write_bytes(damaged)
    with Site(tmp_path / "restored %3F?#;") as site:
        result = site.run_command("restore", tmp_path / "damaged.zip", check=False)
        assert (result.returncode, "is damaged" in result.stderr) == (1, True)
        assert "Restored" in site.run_command("restore", site_backup[0])
    # A path that is parsed as a URL would have created a file with a truncated name.
    assert {path.name for path in tmp_path.iterdir()} == {"damaged.zip", site.directory.name}


def test_a_data_directory_may_contain_url_and_glob_metacharacters(site, site_backup):
    _, user, rows = site_backup
    dataset_id, run_id, case_id = (rows[name]["id"] for name in ("datasets", "runs", "predictions"))
    browser = site.open_session(user)
    for page in (f"datasets/{dataset_id}/images/", f"runs/{run_id}/", f"cases/{case_id}/image/"):
        browser.open(f"{site.url}/{page}").close()
    assert [path.name for path in site.directory.parent.iterdir()] == [DIRECTORY_NAME]
    assert {path.name for path in site.directory.iterdir()} == {"data", "log.txt"}
    assert "WARNING webapp.jobs.dispatch" not in site.read_log()
