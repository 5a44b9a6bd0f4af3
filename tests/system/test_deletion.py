"""A name that enters a running site by every route is nowhere on disk after deletion."""

import io
import json
import sqlite3
import urllib.parse
import urllib.request
import zipfile
import zlib
from contextlib import closing, suppress

import numpy as np
import pydicom
import pytest
from django.core import signing
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

from tests.system.sites import wait_until

pytestmark = pytest.mark.server

#: Each route adds its own suffix, so that a failure shows which one leaked.
NAME = "zebulon"


def encode_dicom(seed, patient_number):
    pixels = np.random.default_rng(seed).integers(0, 128, (32, 32), dtype=np.uint8)
    pixels[np.arange(32) % 8 < 4] += 100 * (patient_number % 2)
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    file.PatientName, file.PatientID = f"{NAME}-header", f"{NAME}-dicom-{patient_number}"
    file.set_pixel_data(pixels, "MONOCHROME2", 8)
    buffer = io.BytesIO()
    file.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def write_dataset(path, first_seed):
    rows = ["file,label,patient,site"]
    with zipfile.ZipFile(path, "w") as archive:
        for index in range(24):
            patient_number = first_seed + index // 2
            name = f"{NAME}-file-{first_seed + index}.dcm"
            archive.writestr(name, encode_dicom(first_seed + index, patient_number))
            label = ("plain", "striped")[patient_number % 2]
            rows.append(f"{name},{label},{NAME}-id-{patient_number},{NAME}-site-{index // 12}")
        archive.writestr(f"{NAME}-unreadable.png", b"not an image")
        archive.writestr("labels.csv", "\n".join(rows))
    return path


def find_name(content):
    """Return the text around NAME in `content`, or in any member if it is a zip."""
    if (index := content.lower().find(NAME.encode())) >= 0:
        return content[index : index + 30]
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return next(filter(None, map(find_name, map(archive.read, archive.namelist()))), None)
    return None


def find_leaks(site):
    leaks = {}
    for path in [*site.data_dir.rglob("*"), site.directory / "log.txt"]:
        with suppress(FileNotFoundError):
            content = path.read_bytes() if path.is_file() else b""
            leaks[str(path)] = find_name(path.name.encode()) or find_name(content)
    with closing(sqlite3.connect(site.data_dir / "patchlens.sqlite3")) as database:
        for key, data in database.execute("SELECT session_key, session_data FROM django_session"):
            encoded = data.split(":")[0]
            content = signing.b64_decode(encoded.lstrip(".").encode())
            leaks[key] = find_name(zlib.decompress(content) if encoded[0] == "." else content)
    return {location: text for location, text in leaks.items() if text}


def upload_file(site, browser, path):
    token = next(cookie.value for cookie in browser.cookies if cookie.name == "csrftoken")
    headers, content = {"X-CSRFToken": token}, path.read_bytes()
    form = urllib.parse.urlencode({"name": path.name, "size": len(content), "fingerprint": "f"})
    request = urllib.request.Request(f"{site.url}/uploads/", form.encode(), headers)
    with browser.open(request) as response:
        upload = json.load(response)
    headers["Content-Type"] = "application/octet-stream"
    url = f"{site.url}{upload['url']}?offset=0"
    browser.open(urllib.request.Request(url, content, headers, method="PUT")).close()
    return upload["id"]


def wait_for_jobs(site):
    with closing(sqlite3.connect(site.data_dir / "patchlens.sqlite3")) as database:
        query = "SELECT id FROM jobs_job WHERE status IN ('queued', 'running')"
        wait_until(lambda: not database.execute(query).fetchall(), interval_seconds=0.25)


def test_a_deleted_name_is_in_no_file_log_or_backup(new_site, tmp_path):
    site = new_site
    site.start_site()
    admin = site.add_user("admin")
    browser = site.open_session(admin)
    training_archive = write_dataset(tmp_path / f"{NAME}-zip.zip", 0)
    external_archive = write_dataset(tmp_path / f"{NAME}-external.zip", 100)
    (image_path := tmp_path / f"{NAME}-case.dcm").write_bytes(encode_dicom(200, 1))
    with zipfile.ZipFile(failing_archive := tmp_path / f"{NAME}-failed.zip", "w") as archive:
        archive.writestr(f"{NAME}-error.png", b"not an image")

    for path in (training_archive, external_archive):
        site.create_and_wait(admin, "datasets", form={"file": path})
    site.call_api(admin, "datasets", form={"file": failing_archive})
    site.create_and_wait(admin, "runs", {"dataset": 1, "method": "fusion", "folds": 2})
    site.submit_form(browser, "/runs/test-model/1/", dataset=2)
    site.submit_form(browser, "/models/1/approve/")
    site.submit_form(
        browser, "/models/1/describe/", name=f"{NAME}-model", intended_use=f"{NAME}-use"
    )
    form = {"model": 1, "image": image_path, "reference": f"{NAME}-reference"}
    site.create_and_wait(admin, "predictions", form=form)
    upload_id = upload_file(site, browser, external_archive)
    site.submit_form(
        browser, "/cases/batches/", model=1, upload=upload_id, reference=f"{NAME}-batch"
    )
    wait_for_jobs(site)
    for page in ("runs/tests/1/", "cases/1/heat-map/", "cases/batches/1/", "models/1/export/"):
        browser.open(f"{site.url}/{page}").close()
    assert find_leaks(site)

    site.submit_form(browser, "/models/1/retire/")
    dataset_pages = [f"datasets/{key}" for key in (1, 2, 3)]
    for page in (*dataset_pages, "models/1", "cases/batches/1", "cases/1"):
        site.submit_form(browser, f"/{page}/delete/")

    with suppress(AssertionError):
        wait_until(lambda: not find_leaks(site), timeout_seconds=60, interval_seconds=0.5)
    assert find_leaks(site) == {}
    site.run_command("backup", tmp_path / "backup.zip")
    assert find_name((tmp_path / "backup.zip").read_bytes()) is None
