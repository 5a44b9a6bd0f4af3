"""Fixtures for everything that needs a model in the registry. Each conftest imports them."""

import io
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from PIL import Image

from webapp.api.services import issue_token
from webapp.predictions.services import cases
from webapp.registry.services import naming, versions


def build_upload(path):
    return SimpleUploadedFile(path.name, path.read_bytes())


def encode_image(pixels, file_type="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_type, **options)
    return buffer.getvalue()


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def create_api_client(user, **options):
    return Client(headers={"Authorization": f"Bearer {issue_token(user, 'test', **options)}"})


@pytest.fixture
def new_draft(example_run, researcher):
    """``new_draft()`` starts a named model; ``new_draft(model)`` is its next version."""

    def add_draft(model=None):
        return versions.add_version(
            model or naming.create_model("Cells", is_name_generated=False),
            example_run.results_directory / "model.zip",
            example_run.load_report().to_card(),
            owner=researcher,
            origin="Synthetic cells",
        )

    return add_draft


@pytest.fixture
def draft(new_draft):
    return new_draft()


@pytest.fixture
def approved(new_draft, admin):
    version = new_draft()
    versions.approve_version(version, admin)
    return version


@pytest.fixture(scope="session")
def cell(example_directory):
    """A training image, in a directory named after its class."""
    return min(example_directory.rglob("*.png"))


@pytest.fixture
def case(approved, clinician, cell, run_jobs):
    case = cases.submit_case(clinician, approved, build_upload(cell), reference="U-17")
    run_jobs()
    case.refresh_from_db()
    return case


@pytest.fixture
def on_commit(django_capture_on_commit_callbacks):
    """Inside ``with on_commit():``, files are removed as they would be outside a test."""
    return lambda: django_capture_on_commit_callbacks(execute=True)
