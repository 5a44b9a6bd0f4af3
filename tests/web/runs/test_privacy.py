"""A name planted in headers and in an unused column must be found nowhere afterwards."""

import io
import logging
import zipfile

import numpy as np
import pydicom
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.urls import reverse
from PIL import Image
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

from tests.stripes import encode_png
from tests.web.dataset_helpers import build_zip, get_page, import_dataset, list_files, upload_bytes
from webapp.datasets.services.importing import start_import
from webapp.predictions.models import Case
from webapp.predictions.services import batches, cases
from webapp.uploads.services import claim_upload

NAME = "Zebediah"


def encode_dicom(pixels, patient):
    file = pydicom.Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    file.PatientName, file.PatientID = f"{NAME}^Quill", f"{NAME}-{patient}"
    file.set_pixel_data(pixels, "MONOCHROME2", 8)
    buffer = io.BytesIO()
    file.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def encode_jpeg(pixels):
    exif = Image.Exif()
    exif[0x013B] = NAME  # Artist
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", exif=exif, comment=NAME)
    return buffer.getvalue()


@pytest.fixture
def planted():
    files = {}
    for number in range(24):
        label = ("dark", "light")[number % 2]
        pixels = np.asarray(Image.open(io.BytesIO(encode_png(number, 100 * (number % 2)))))
        if number < 20:
            files[f"{label}/{number}.dcm"] = encode_dicom(pixels, number // 4)
        else:
            files[f"{label}/{number}.jpg"] = encode_jpeg(pixels)
    assert all(NAME.encode() in data for data in files.values())
    rows = [f"{file},{NAME} {number // 4}" for number, file in enumerate(files)]
    files["labels.csv"] = "\n".join(["file,full name", *rows]).encode()
    return files | {"dark/cut.dcm": files["dark/0.dcm"][:-600]}


def contains_name(data):
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return any(contains_name(archive.read(member)) for member in archive.namelist())
    return NAME.lower().encode() in data.lower()


def find_name_locations(data_dir):
    locations = [path for path in list_files(data_dir) if contains_name(path.read_bytes())]
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            locations += [table] * contains_name(repr(cursor.fetchall()).encode())
    return locations


def test_the_name_is_in_no_file_row_log_or_export_once_training_starts(
    client, run_jobs, train, planted, data_dir, caplog
):
    caplog.set_level(logging.INFO)
    dataset = import_dataset(client, run_jobs, planted)
    assert dataset.group_count == 5
    locations = find_name_locations(data_dir)
    assert locations, (
        "the search must be able to find the column that awaits the researcher's choice"
    )
    assert {path.parent for path in locations} == {dataset.revision.directory}

    run = train(dataset)
    for name in ("result.zip", "features.csv"):
        client.post(reverse("runs:prepare", args=[run.pk, name]))
        run_jobs()
        assert not contains_name(get_page(client, "runs:file", run.pk, name).getvalue())
    assert find_name_locations(data_dir) == []
    assert not contains_name(caplog.text.encode())


def test_the_name_is_not_kept_from_images_submitted_for_prediction(
    client, researcher, run, run_jobs, planted, data_dir, caplog
):
    caplog.set_level(logging.INFO)
    for name in ("dark/0.dcm", "dark/20.jpg"):
        cases.submit_case(researcher, run.version, SimpleUploadedFile(name, planted[name]))
    assert find_name_locations(data_dir) == []
    upload = claim_upload(researcher, upload_bytes(client, build_zip(planted)))
    batch = batches.start_batch(researcher, run.version, upload)
    run_jobs()
    assert Case.objects.count() >= 2 + 24
    assert not contains_name(get_page(client, "predictions:batch_csv", batch.pk).getvalue())
    assert find_name_locations(data_dir) == []
    assert not contains_name(caplog.text.encode())


def test_an_import_that_nobody_will_review_never_stores_the_name(
    client, researcher, run_jobs, planted, data_dir
):
    upload = claim_upload(researcher, upload_bytes(client, build_zip(planted)))
    dataset = start_import(researcher, upload, keep_table=False)
    run_jobs()
    dataset.refresh_from_db()
    assert dataset.image_count == 24
    assert find_name_locations(data_dir) == []
