import io
import zipfile

import pytest
from django.db import connection
from django.urls import reverse

from classifier_core.datasets.pixels.packs import iterate_records, read_image
from classifier_core.runs import RunSettings
from tests.web.dataset_helpers import (
    client,  # noqa: F401
    list_files,
)
from webapp.runs.services.training import start_run


@pytest.fixture
def train_run(researcher, run_jobs):
    def train_run(dataset):
        dataset.refresh_from_db()
        run = start_run(researcher, dataset, RunSettings(folds=2, paper_folds=2))
        run_jobs()
        run.refresh_from_db()
        assert run.done, run.job.error
        return run

    return train_run


@pytest.fixture
def build_box_file():
    """Return a Pascal VOC file with `boxes`, a mapping from label to (x0, y0, x1, y1)."""

    def build_box_file(image_name, boxes):
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for label, (x0, y0, x1, y1) in boxes.items()
        )
        return f"<annotation><filename>{image_name}</filename>{objects}</annotation>".encode()

    return build_box_file


@pytest.fixture
def confirm_erasure(client):  # noqa: F811
    """Open the confirmation page, press its button, and return the page."""

    def confirm_erasure(dataset, kind, **values):
        url = reverse(f"erasure:{kind}", args=[dataset.pk])
        page = client.post(url, values)
        assert page.status_code == 200
        response = client.post(url, values | {"confirmation": page.context["confirmation"]})
        assert response.status_code == 302
        return page

    return confirm_erasure


@pytest.fixture
def find_text(data_dir):
    """Return the files, archive members and database tables that contain a text."""

    def search_bytes(name, data, text):
        if text.lower().encode() in data.lower() or text.lower() in name.lower():
            yield name
        if zipfile.is_zipfile(io.BytesIO(data)):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                for member in archive.namelist():
                    yield from search_bytes(f"{name}/{member}", archive.read(member), text)

    def find_text(text):
        contents = {str(p.relative_to(data_dir)): p.read_bytes() for p in list_files(data_dir)}
        with connection.cursor() as cursor:
            for table in connection.introspection.table_names():
                cursor.execute(f'SELECT * FROM "{table}"')
                contents[table] = repr(cursor.fetchall()).encode()
        return [hit for name, data in contents.items() for hit in search_bytes(name, data, text)]

    return find_text


@pytest.fixture
def decode_stored_images(data_dir):
    def decode_stored_images():
        packs = data_dir.rglob("*.pack")
        return [read_image(path, record) for path in packs for record in iterate_records(path)]

    return decode_stored_images
