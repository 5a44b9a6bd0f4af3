"""Cases whose image is rotated, or has a border."""

import io

import numpy as np
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from PIL import ExifTags, Image, ImageOps

from classifier_core.inference.model_file import load_model
from tests.web.clinic import build_upload, build_zip, encode_image, list_files
from webapp.predictions.models import Case
from webapp.predictions.services import batches, cases
from webapp.uploads.services import begin_upload


def test_a_rotated_jpeg_is_predicted_upright_and_stored_without_metadata(
    approved, clinician, cell, example_run, run_jobs, data_dir, tmp_path_factory
):
    directory = tmp_path_factory.mktemp("photographs")
    rotated_path, upright_path = directory / "rotated.jpg", directory / "upright.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Artist], exif[ExifTags.Base.Orientation] = "Jane Doe", 6
    with Image.open(cell) as image:
        image.rotate(90, expand=True).save(rotated_path, quality=98, exif=exif, comment="Jane Doe")
    with Image.open(rotated_path) as image:
        ImageOps.exif_transpose(image).save(upright_path)
    model = load_model(example_run.results_directory / "model.zip")
    expected, rotated = model.answer_files([upright_path, rotated_path])
    assert expected.probabilities

    cases.submit_case(clinician, approved, build_upload(rotated_path))
    archive = build_zip({"rotated.jpg": rotated_path.read_bytes()})
    upload = begin_upload(clinician, "images.zip", len(archive))
    upload.path.write_bytes(archive)
    batches.start_batch(clinician, approved, upload)
    run_jobs()

    probabilities = [each.probabilities for each in (rotated, *Case.objects.all())]
    assert probabilities == [pytest.approx(expected.probabilities, abs=1e-5)] * 3
    assert not any(b"Jane Doe" in path.read_bytes() for path in list_files(data_dir))


def test_the_image_beside_the_heat_map_is_trimmed_like_it(
    approved, clinician, cell, run_jobs, client_for
):
    with Image.open(cell) as image:
        size, framed = image.size, ImageOps.expand(image, (40, 12), "white")
    upload = SimpleUploadedFile("framed.png", encode_image(np.asarray(framed)))
    case = cases.submit_case(clinician, approved, upload)
    run_jobs()
    client, url = client_for(clinician), reverse("predictions:classified_image", args=[case.pk])
    assert url in client.get(case.get_absolute_url()).text

    shown = Image.open(io.BytesIO(client.get(url).content))
    heat_map = client.get(reverse("predictions:heat_map", args=[case.pk])).content
    width, height = Image.open(io.BytesIO(heat_map)).size
    assert shown.size == pytest.approx(size, abs=4)
    assert shown.width / shown.height == pytest.approx(width / height, abs=0.01)
