"""A real site erases a patient from a data directory of the first release."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from classifier_core.datasets import PixelStore
from classifier_core.datasets.pixels.packs import iterate_records
from tests.system.sites import Account
from tests.web.datasets.packs import write_foreign_pack

pytestmark = pytest.mark.server

RELEASE = Path(__file__).parent / "releases" / "0.1.0"
PATIENT = "synthetic15"


def contains_patient(data):
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return any(contains_patient(archive.read(name)) for name in archive.namelist())
    return PATIENT.encode() in data


def find_patient(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return [path for path in files if contains_patient(path.read_bytes())]


def test_an_erased_patient_is_in_no_file_and_no_later_backup(new_site, browser):
    shutil.unpack_archive(RELEASE / "data-folder.zip", new_site.data_dir)
    assert find_patient(new_site.data_dir)
    user = Account(**json.loads((RELEASE / "known.json").read_bytes())["account"])
    launcher = new_site.start_site()
    with browser.new_context(base_url=new_site.url) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.goto("/datasets/1/settings/")
        page.get_by_label("Username").fill(user.name)
        page.get_by_label("Password").fill(user.password)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_label("Patient id or file name").fill(PATIENT)
        page.get_by_role("button", name="Erase a patient").click()
        page.get_by_text("These models were trained on this patient").wait_for()
        page.get_by_role("button", name="Erase for good").click()
        page.get_by_text("A patient: erased").wait_for()
    assert new_site.call_api(user, "datasets/1")["classes"]["speckled"] == 4
    launcher.terminate()
    launcher.wait()

    new_site.run_command("backup", new_site.directory / "backup.zip")
    assert find_patient(new_site.directory) == []
    (pack,) = new_site.data_dir.rglob("*.pack")
    assert len(list(iterate_records(pack))) == 28


def test_a_backup_omits_an_orphaned_pack(new_site):
    shutil.unpack_archive(RELEASE / "data-folder.zip", new_site.data_dir)
    new_site.run_command("migrate")
    (pack,) = new_site.data_dir.rglob("*.pack")
    write_foreign_pack(PixelStore(pack.parent))
    new_site.run_command("backup", new_site.directory / "backup.zip")
    with zipfile.ZipFile(new_site.directory / "backup.zip") as archive:
        names = [Path(name).name for name in archive.namelist() if name.endswith(".pack")]
    assert names == [pack.name]
